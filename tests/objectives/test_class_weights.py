import json

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from peerd.api.trainer_messages import Prepared
from peerd.config.policy import task_refusal
from peerd.config.settings import Policy
from peerd.daemon.handover import read_layout, read_setup
from peerd.models.tensors import write_tensors
from peerd.objectives.choose import objective_for
from peerd.store.checkpoints import standing_statistics
from peerd.task.parse import parse_task
from tests.support.findings import LABELS, findings_task, write_findings
from tests.support.refusals import refusal
from tests.support.sites import trainer_for
from tests.support.trained_homes import trained_home

CLASSES = 'kind = "table"\nlabel = "rare"\nclasses = [0, 1]\nnumeric = ["a", "b"]'
BALANCED = 'class_weights = "balanced"'
PRIVACY = '\n[privacy]\nunit = "site"\nradius = 1\nepsilon = 3'


@pytest.mark.parametrize("data", [CLASSES, LABELS])
def test_given_weights_are_torchs_and_leave_the_reported_loss_alone(data):
    plain, weighted = (
        objective_for(parse_task(findings_task(training=key, data=data), "task"))
        for key in ("", "class_weights = [0.5, 7]")
    )
    outputs, weights = torch.linspace(-2, 3, 12).reshape(6, 2), torch.tensor([0.5, 7])
    if data == CLASSES:
        targets = torch.arange(6) % 2
        expected = functional.cross_entropy(outputs, targets, weights, reduction="sum")
    else:
        targets = (torch.arange(12) % 3 > 0).float().reshape(6, 2)
        expected = functional.binary_cross_entropy_with_logits(
            outputs, targets, pos_weight=weights, reduction="sum"
        )
    loss = weighted.loss(outputs, targets)
    assert loss.minimised.item() == pytest.approx(expected.item())
    assert loss.reported == plain.loss(outputs, targets).reported


@pytest.mark.parametrize("data", [CLASSES, LABELS])
def test_balanced_weights_are_scikit_learns_on_all_sites_training_rows(tmp_path, data):
    sites, labels = [], []
    for seed in (0, 1):
        own = write_findings(path := tmp_path / f"{seed}.csv", seed, rows=100 + 200 * seed)
        sites.append(trainer_for(findings_task(training=BALANCED, data=data), path))
        labels.append(own[sites[-1].indices])
    sites[0].use_statistics(np.add(*(site.statistics for site in sites)).tolist())
    expected = [
        compute_class_weight("balanced", classes=np.arange(2), y=column[column >= 0])
        for column in np.concatenate(labels).T
    ]
    found = sites[0].objective.class_weights
    assert np.allclose(found, expected[0] if data == CLASSES else expected)


def test_a_next_task_sums_only_the_statistics_that_the_last_one_lacked(tmp_path):
    write_findings(data := tmp_path / "rows.csv")
    text = findings_task(training=BALANCED)
    home = trained_home(tmp_path / "home", text, data)
    assert standing_statistics(home, parse_task(text, "task")) == []  # one site's alone

    write_tensors({"weight": torch.zeros(2)}, weights := tmp_path / "weights")
    own = [1.0, 2.0, 3.0, 40.0, 50.0]
    prepared = Prepared(weights=str(weights), parameters=[], statistics=own, counted_classes=2)

    def setup(inherited):
        (file := tmp_path / "statistics").write_text(json.dumps(inherited))
        return read_setup(prepared, read_layout(prepared), {"statistics": file})

    columns, whole = setup([7, 8, 9]), setup([7, 8, 9, 10, 11])
    assert (columns.statistics, columns.given, columns.discloses) == ([7, 8, 9, 40, 50], 3, True)
    assert (whole.statistics, whole.discloses) == ([7, 8, 9, 10, 11], False)


def test_a_site_that_pools_no_figures_refuses_only_balanced_weights():
    def refused(key):
        task = parse_task(findings_task(training=key, top=""), "task")
        return task_refusal(task, Policy(pooled_figures=False))

    assert "counts of its classes" in refused(BALANCED).message
    assert refused("class_weights = [1, 2]") is None


@pytest.mark.parametrize(
    ("training", "data", "said"),
    [
        (BALANCED + PRIVACY, CLASSES, "exact counts that [privacy] does not cover"),
        (BALANCED, CLASSES.replace("classes = [0, 1]", ""), "no effect without data.classes"),
        ("class_weights = [1, 2, 3]", CLASSES, "needs 2 numbers; give one for each class"),
        ("class_weights = [1]", LABELS, "needs 2 numbers; give one for each label"),
        ("class_weights = [1, nan]", CLASSES, "class_weights"),
        ('class_weights = "balance"', CLASSES, '"balanced"'),
    ],
)
def test_refusals(training, data, said):
    assert said in refusal(findings_task(training=training, data=data, top=""))
