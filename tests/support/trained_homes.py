"""Homes that hold a trained model, made in this process to spare each test a daemon."""

import numpy as np
import pytest
from PIL import Image

from peerd.api.reports import RoundReport
from peerd.config.home import Home
from peerd.data.examples import Site
from peerd.membership.signed_task import FileRef
from peerd.models.tensors import parameter_names, shared_tensors, write_tensors
from peerd.protocol.head import Certificate, Head, Outcome
from peerd.store import admin, checkpoints, statements
from peerd.store.files import write_atomically, write_record
from peerd.store.round_log import append_round
from peerd.training.newton import trainer_for
from peerd.weights.values import Weights, describe

TABLE = """kind = "table"
label = "outcome"
classes = ["no", "yes", "=never()"]
numeric = ["dose"]
categorical = { ward = ["a", "b"] }"""
REGRESSION = 'kind = "table"\nlabel = "level"\nnumeric = ["dose"]'
IMAGES = 'kind = "image"\nsize = [8, 12]\nclasses = ["dark", "light"]'


def task_text(data, model='kind = "mlp"', title="A task"):
    return (
        f'name = "trial"\ntitle = "{title}"\nscheme = "local"\n[data]\n{data}\n[model]\n{model}\n'
        "[training]\nrounds = 3\nround_steps = 15\nbatch_size = 8\nlearning_rate = 0.01\n"
    )


def write_table(path, seed, rows=120):
    random = np.random.default_rng(seed)
    lines = ["dose,ward,level,outcome"]
    for row, dose in enumerate(random.normal(500, 100, rows)):
        outcome = "yes" if dose + random.normal(0, 40) > 500 else "no"
        shown = "" if row == 5 else f"{dose:.2f}"
        lines.append(f"{shown},{['a', 'b', ''][row % 3]},{3 * dose + 1e6:.1f},{outcome}")
    path.write_text("\n".join(lines) + "\n")
    return path


def write_images(folder):
    random = np.random.default_rng(0)
    for name, low in (("dark", 0), ("light", 128)):
        (folder / name).mkdir(parents=True)
        for number in range(10):
            pixels = random.integers(low, low + 128, (10, 10, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def trained_home(folder, text, data, allowed=None, files=None):
    home = Home(folder)
    if allowed:
        write_atomically(home.config, f"[policy]\nallowed_models = {allowed}\n".encode())
    admin.create(home, text, "task.toml", signaling=None, data=data, files=files or {})
    signed_task = statements.load_signed_task(home)
    site = Site(statements.attached_files(home, signed_task), allowed_models=allowed)
    task = statements.task_of(signed_task)
    trainer = trainer_for(task)(task, site, data, "owner")
    for event in trainer.train_alone():
        if event.kind == "round":
            checkpoint = commit(home, trainer.model, trainer.statistics, event.round)
            trainer.save(checkpoint.folder / checkpoints.LOCAL)
    return home


def commit(home, model, statistics, number):
    scratch = home.path / "scratch"
    write_tensors(shared_tensors(model), scratch)
    raw = np.fromfile(scratch, np.uint8)
    layout = describe(raw, parameter_names(model), {}, len(statistics))
    stored = Weights(raw, layout).canonical()
    stored.statistics[:] = statistics
    head = Head(1, number, *stored.digests())
    checkpoint = checkpoints.checkpoint_of(home, head)
    write_atomically(checkpoint.weights, stored.data.data)
    roster = (statements.load_credential(home).id,)
    outcome = Outcome(bytes(32), head, FileRef(head.digest, len(stored.data)), roster)
    write_record(checkpoint.folder / checkpoints.CERTIFICATE, Certificate(outcome, {}))
    digest = head.model_digest.hex()
    facts = {"participants": ["owner"], "model_digest": digest, "metrics": {"loss": 0.5}}
    append_round(home, RoundReport(task_version=1, round=number, time=0.0, **facts))
    return checkpoint


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A trained table classifier, in the home that commands use by default."""
    text = task_text(TABLE, title="<script> | [link](x)")
    home = trained_home(tmp_path / "home", text, write_table(tmp_path / "train.csv", 0))
    monkeypatch.setenv("PEERD_HOME", str(home.path))
    return home


@pytest.fixture
def held_out(tmp_path):
    return write_table(tmp_path / "held-out.csv", 1, rows=700)
