"""An objective defined outside peerd trains a swarm, and is scored, used and exported."""

import csv
import json
import os
import subprocess

import numpy as np
import pytest

from peerd.local import process_group
from peerd.local.swarm import LocalSwarm
from tests.support.forked_command import write_commands
from tests.support.forking import Forker

# The only code that the new kind needs. Workers and commands import it before they start.
UPPER_QUANTILE = '''
from peerd.objectives.choose import OBJECTIVES
from peerd.objectives.objective import Loss, Objective


class UpperQuantile(Objective):
    """The value that nine labels in ten stay under, learned by the pinball loss."""

    running = {"covered": ()}
    headlines = ("samples", "loss", "coverage")

    @classmethod
    def applies(cls, task):
        return task.name == "upper-quantile"

    def targets(self, labels):
        return labels.float()

    def loss(self, outputs, targets):
        errors = targets - outputs.float()
        loss = (0.9 * errors).maximum(-0.1 * errors).sum()
        return Loss(loss, loss)

    def add_running(self, sums, outputs, targets):
        sums["covered"] += int((targets <= outputs).sum())

    def metrics(self, sums):
        return super().metrics(sums) | {"coverage": sums["covered"] / sums["counted"]}

    def finish(self, sums, ranked=None):
        return super().finish(sums) | {"coverage": self.metrics(sums)["coverage"]}

    def describe_output(self, scales):
        return {"kind": "quantile", "level": 0.9}


OBJECTIVES.insert(0, UpperQuantile)
'''
TASK = """
name = "upper-quantile"
[data]
kind = "table"
label = "y"
numeric = ["x"]
[model]
kind = "mlp"
hidden = [8]
[training]
rounds = 3
round_steps = 100
batch_size = 64
learning_rate = 0.02
min_learning_rate = 0.001
"""


def write_rows(path, seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
    rows = zip(x.round(4), labels := (x + noise).round(4), strict=True)
    path.write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    return labels


@pytest.fixture
def with_the_objective(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    (code / "upper_quantile.py").write_text(UPPER_QUANTILE)
    monkeypatch.setenv("PYTHONPATH", str(code), prepend=os.pathsep)
    with Forker(worker_imports=["upper_quantile"]) as forker:
        monkeypatch.setattr(process_group, "subprocess", forker)
        monkeypatch.setenv("PATH", write_commands(tmp_path / "bin", forker))
        yield


@pytest.mark.usefixtures("with_the_objective")
def test_a_swarm_trains_on_an_objective_that_peerd_does_not_have(tmp_path):
    sites = {name: tmp_path / f"{name}.csv" for name in "abc"}
    for seed, path in enumerate(sites.values()):
        write_rows(path, seed)
    labels = write_rows(held_out := tmp_path / "held-out.csv", 3)

    with LocalSwarm(tmp_path / "swarm", TASK, sites) as swarm:
        swarm.start()
        swarm.wait_finished()
        last = swarm.rounds("b")[-1]
    assert sorted(last["participants"]) == ["a", "b", "c"]
    assert last["metrics"]["coverage"] == pytest.approx(0.9, abs=0.05)

    def peerd(*arguments):
        command = ["peerd", *arguments, "--home", swarm.home("b").path]
        return subprocess.check_output(command, text=True)

    rows = csv.DictReader(peerd("predict", "--data", held_out).splitlines())
    covered = np.mean(labels <= [float(row["prediction"]) for row in rows])
    assert covered == pytest.approx(0.9, abs=0.05)  # the squared error would cover a half
    (line,) = (
        line for line in peerd("evaluate", "--data", held_out).splitlines() if "coverage" in line
    )
    assert f"{covered:.4f}" in line
    peerd("export", tmp_path / "export")
    described = json.loads((tmp_path / "export/preprocessing.json").read_text())
    assert described["output"] == {"kind": "quantile", "level": 0.9}
