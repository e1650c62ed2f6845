import contextlib
import csv
import json
import math
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save

from peerd.config.home import Home
from peerd.inference.loading import load_export
from peerd.store import admin
from tests.support.commands import peerd
from tests.support.trained_homes import (
    IMAGES,
    TABLE,
    commit,
    task_text,
    trained_home,
    write_images,
    write_table,
)

OWN_MODEL = """from torch import nn
def make():
    return nn.Sequential(nn.Linear(5, 16).requires_grad_(False), nn.ReLU(), nn.Linear(16, 3))
"""


def run_onnx(folder, inputs):
    runtime = pytest.importorskip("onnxruntime")
    runtime.disable_telemetry_events()
    session = runtime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    return session.run(None, {"inputs": inputs})[0]


def feature(described, row):
    cell = row[described["column"]]
    if described["kind"] == "scaled":
        return (float(cell) - described["centre"]) / described["spread"] if cell else 0
    return cell == described.get("value", "")


def test_onnx_and_the_json_files_alone_reproduce_the_figures(home, held_out, tmp_path):
    pytest.importorskip("onnxscript")
    figures = json.loads(peerd("evaluate", "--data", held_out, "--json").stdout)
    peerd("export", folder := tmp_path / "export", "--onnx")
    shutil.rmtree(home.path)
    assert load_export(folder).evaluate(held_out) == figures
    features = json.loads((folder / "preprocessing.json").read_text())["features"]
    labels = json.loads((folder / "labels.json").read_text())
    rows = list(csv.DictReader(held_out.read_text().splitlines()))
    logits = run_onnx(folder, np.float32([[feature(f, row) for f in features] for row in rows]))
    truths = torch.tensor([labels.index(row["outcome"]) for row in rows])
    loss = torch.nn.functional.cross_entropy(torch.from_numpy(logits), truths).item()
    assert loss == pytest.approx(figures["loss"], rel=1e-5)
    assert (logits.argmax(1) == truths.numpy()).mean() == figures["accuracy"]


def test_an_image_model_runs_in_onnx_at_any_batch_size(tmp_path):
    pytest.importorskip("onnxscript")
    images = write_images(tmp_path / "images")
    home = trained_home(
        tmp_path / "home", task_text(IMAGES, 'kind = "cnn"\nnorm = "group"'), images
    )
    peerd("export", folder := tmp_path / "export", "--onnx", "--home", home.path)
    exported = load_export(folder)
    for count in (1, 20):
        inputs = exported.examples(images).batch(np.arange(count)).inputs
        expected = exported.model(inputs).detach().numpy()
        np.testing.assert_allclose(run_onnx(folder, inputs.numpy()), expected, atol=1e-4)
    shutil.copyfile(images / "dark/0.png", folder / "picture.png")
    with contextlib.chdir(folder):
        exec((folder / "README.md").read_text().split("```python")[1].split("```")[0], card := {})
    np.testing.assert_allclose(card["outputs"], expected[:1], atol=1e-4)


def test_a_language_model_is_scored_over_every_token_and_exports(tmp_path):
    pytest.importorskip("onnxscript")
    (text := tmp_path / "text.txt").write_text("to be or not to be " * 50)
    data, model = 'kind = "text"\ncontext_length = 16', 'kind = "gpt"\nlayers = 1'
    home = trained_home(tmp_path / "home", task_text(data, model), text)
    figures = json.loads(peerd("evaluate", "--data", text, "--json", "--home", home.path).stdout)
    assert 949 <= figures["tokens"] <= 951
    assert figures["perplexity"] == pytest.approx(math.exp(figures["loss"]))
    peerd("export", folder := tmp_path / "export", "--onnx", "--home", home.path)
    exported = load_export(folder)
    assert exported.evaluate(text) == figures
    tokens = torch.arange(5)[None]
    expected = exported.model(tokens).detach().numpy()
    np.testing.assert_allclose(run_onnx(folder, tokens.numpy()), expected, atol=1e-4)
    assert "peerd generate" in peerd("predict", "--data", text, "--model", folder, code=1).stderr


def test_an_export_holds_frozen_weights_and_imports_code_only_if_allowed(
    tmp_path, held_out, monkeypatch
):
    (tmp_path / "exported_models.py").write_text(OWN_MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    name, frozen = "exported_models:make", torch.rand(16, 5)
    text = task_text(TABLE, f'kind = "custom"\nfactory = "{name}"')
    data, files = write_table(tmp_path / "train.csv", 0), {"weights": save({"0.weight": frozen})}
    home = trained_home(tmp_path / "home", text, data, [name], files)
    peerd("export", folder := tmp_path / "export", "--home", home.path)
    assert torch.equal(load_file(folder / "model.safetensors")["0.weight"], frozen)
    at_home = peerd("predict", "--data", held_out, "--home", home.path).stdout
    del sys.modules["exported_models"]
    command = ("predict", "--data", held_out, "--model", folder)
    assert "--allow" in peerd(*command, code=78).stderr
    assert "exported_models" not in sys.modules
    assert peerd(*command, "--allow", name).stdout == at_home


def test_an_external_model_exports_its_weights(tmp_path):
    home, model = Home(tmp_path / "home"), torch.nn.Linear(2, 1)
    text = 'name = "own"\nscheme = "local"\n[model]\nkind = "external"\n[training]\nrounds = 1\n'
    admin.create(home, text, "task.toml", signaling=None, data=None)
    commit(home, model, [], 1)
    peerd("export", tmp_path / "export", "--home", home.path)
    torch.testing.assert_close(load_file(tmp_path / "export/model.safetensors"), model.state_dict())


def test_the_card_has_the_record_and_keeps_foreign_text_inert(home, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    peerd("export", folder)
    card = (folder / "README.md").read_text()
    assert card.startswith("# \\<script\\> \\| \\[link\\](x)\n")
    assert load_export(folder).version.stored.model_digest in card
    assert "| 3 of 3 |" in card and "owner (3)" in card


def test_an_export_overwrites_nothing_and_a_changed_one_is_refused(home, held_out, tmp_path):
    peerd("export", folder := tmp_path / "export")
    assert "not an empty folder" in peerd("export", folder, code=1).stderr
    command = ("evaluate", "--data", held_out, "--model")
    assert "holds no peerd.json" in peerd(*command, tmp_path, code=1).stderr
    assert "neither" in peerd(*command, "absent", code=1).stderr
    manifest = folder / "peerd.json"
    manifest.write_text(manifest.read_text().replace('"model.safetensors"', '"../elsewhere"'))
    assert "damaged" in peerd(*command, folder, code=1).stderr
