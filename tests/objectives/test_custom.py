import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import peerd as package
from peerd.config.policy import task_refusal
from peerd.config.settings import Policy
from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.objectives.choose import objective_for
from peerd.study.scores import pooled_scores, score_terms
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.refusals import refusal
from tests.support.sites import table_task, trainer_for, write_table

EXAMPLES = Path(__file__).parents[2] / "examples"


class Focal(package.CustomObjective):
    def __init__(self, fault=""):
        self.fault = fault

    def loss(self, outputs, targets):
        logs = outputs.log_softmax(dim=1).gather(1, targets[:, None])[:, 0]
        losses = -logs * (1 - logs.exp()) ** 2
        faults = {"mean": losses.mean, "detach": losses.detach, "raise": losses.item}
        return faults.get(self.fault, losses.clone)()

    def scores(self, outputs, targets):
        return {"margin": outputs.diff().abs()[:, 0], "seldom": torch.arange(len(targets)) == 3}


FOCAL = f"{__name__}:Focal"


def focal_task(more="", training="", top=None):
    return table_task(f'{training}\n[objective]\nfactory = "{FOCAL}"\n{more}', top=top)


def test_the_example_trains_a_swarm_and_its_export_predicts_without_any_code(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{EXAMPLES}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    paths, swarm = [tmp_path / f"{name}.csv" for name in "abc"], tmp_path / "swarm"
    for seed, path in enumerate(paths):
        severity, noise = np.random.default_rng(seed).normal(size=(2, 600))
        rows = np.column_stack([severity, 6 + severity + noise])
        np.savetxt(path, rows, "%.3f", ",", header="severity,days", comments="")
    command = ("simulate", EXAMPLES / "own_objective.toml", *(f"--data={p}" for p in paths))
    assert "--allow own_objective:Interval" in peerd(*command, code=78).stderr
    peerd(*command, "--keep", swarm, "--allow", "own_objective:Interval")
    scores = json.loads(peerd("report", "--home", swarm, "--json").stdout)["scores"]
    assert scores["coverage"] == pytest.approx(0.8, abs=0.06)
    assert scores["width"] == pytest.approx(2.56, abs=0.3)  # of a normal distribution

    peerd("export", folder := tmp_path / "export", "--home", swarm)
    using = ("--model", folder, "--data", paths[0])
    header, *rows = csv.reader(peerd("predict", *using).stdout.splitlines())
    alone = subprocess.check_output([sys.executable, folder / "predict.py", paths[0]], text=True)
    same, *again = csv.reader(alone.splitlines())
    assert header == same == ["sample", "low", "high"]
    assert np.allclose(np.array(rows, float), np.array(again, float), atol=1e-4)
    assert "--allow own_objective:Interval" in peerd("evaluate", *using, code=78).stderr
    assert "own_objective" not in sys.modules
    monkeypatch.syspath_prepend(EXAMPLES)
    assert "\ncoverage " in peerd("evaluate", *using, "--allow", "own_objective:Interval").stdout


def test_another_loss_for_classes_keeps_their_pooled_figures_and_adds_its_own():
    more = 'scores = ["margin", "seldom"]\n[study]\nevaluate = true'
    objective = objective_for(task := parse_task(focal_task(more, top=""), "task"))
    objective.load_code([FOCAL])
    outputs, targets = torch.tensor([[1.0, -1], [-1, 1]] * 10), torch.tensor([0, 1] * 10)
    objective.score(sums := objective.sums(detailed=True), outputs, targets, 20)
    objective.add_details(sums, outputs, targets)
    scores = pooled_scores(task, score_terms(objective, sums))
    assert scores["loss"] == pytest.approx(Focal().loss(outputs, targets).mean().item())
    assert [scores[key] for key in ("accuracy", "auroc", "margin", "seldom")] == [1, 1, 2, None]


def test_no_code_is_imported_unless_the_site_lists_it(tmp_path):
    text = focal_task().replace(FOCAL, "absent.module:Loss")
    held = task_refusal(parse_task(text, "task"), Policy())
    assert 'add "absent.module:Loss" and "mlp" to policy.allowed_models' in held.remedy
    data = write_table(tmp_path / "rows.csv")
    with pytest.raises(ConfigError, match="does not allow"):
        trainer_for(text, data, site=Site(allowed_models=["mlp"]))
    with pytest.raises(ConfigError, match="cannot be imported"):
        trainer_for(text, data, site=Site(allowed_models=["mlp", "absent.module:Loss"]))


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ('arguments = { fault = "mean" }', r"the shape \[\] as its loss; give one value for each"),
        ('arguments = { fault = "detach" }', "without a gradient"),
        ('arguments = { fault = "raise" }', r"raised RuntimeError: .*test_custom.py, line \d+"),
        ("arguments = { gamma = 2 }", "does not fit objective.arguments"),
        ('scores = ["other"]', "no tensor as its score other"),
    ],
)
def test_a_fault_in_the_sites_code_is_named(tmp_path, more, said):
    site, data = Site(allowed_models=["mlp", FOCAL]), write_table(tmp_path / "rows.csv")
    with pytest.raises(ConfigError, match=said):
        list(trainer_for(focal_task(more), data, site=site).train_alone())


def test_refusals():
    assert "peerd uses itself" in refusal(focal_task('scores = ["loss"]'))
    assert "training.class_weights" in refusal(focal_task(training="class_weights = [1, 2]"))
