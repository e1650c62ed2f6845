"""Each objective's loss, and that its figures follow from sums that add up."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from peerd.data.examples import IGNORED
from peerd.objectives.choose import objective_for
from peerd.objectives.classes import auroc
from peerd.task.parse import parse_task
from tests.support.sites import table_task, text_task

REGRESSION = table_task().replace("classes = [0, 1]\n", "")


def objective_of(text):
    return objective_for(parse_task(text, "task"))


def sums_of(objective, outputs, targets):
    sums = objective.sums(detailed=True)
    objective.score(sums, outputs, targets, len(targets))
    objective.add_details(sums, outputs, targets)
    return sums


def test_ignored_targets_count_nowhere():
    objective = objective_of(text_task("label_smoothing = 0.2"))
    logits, targets = torch.randn(2, 5, 7), torch.randint(7, (2, 5))
    targets[0, :3] = IGNORED
    kept = targets != IGNORED
    for value, smoothing in zip(objective.loss(logits, targets), (0.0, 0.2), strict=True):
        expected = functional.cross_entropy(
            logits[kept], targets[kept], reduction="sum", label_smoothing=smoothing
        )
        torch.testing.assert_close(value, expected)
    sums = sums_of(objective, logits, targets)
    assert (sums["correct"], sums["counted"]) == ((logits.argmax(-1) == targets)[kept].sum(), 7)


def test_regression_does_not_broadcast():
    loss = objective_of(REGRESSION).loss(torch.tensor([[1.0], [3.0]]), torch.tensor([0.0, 1.0]))
    assert loss.reported == 5


def test_auroc_counts_a_tie_as_half():
    positive = np.array([False, True, False, True])
    assert auroc(np.array([0.1, 0.5, 0.5, 0.9]), positive) == 0.875


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_equal_labels_define_no_r2(count):
    objective = objective_of(REGRESSION)
    sums = sums_of(objective, torch.zeros(count), torch.full((count,), 1234.567))
    assert objective.finish(sums)["r2"] is None


@pytest.mark.parametrize(
    ("text", "shape", "draw"),
    [
        (table_task(), (30, 2), lambda: torch.randint(2, (30,))),
        (REGRESSION, (30,), lambda: torch.randn(30) + 5),
        (text_task(), (30, 4, 9), lambda: torch.randint(9, (30, 4))),
    ],
    ids=["classes", "regression", "next token"],
)
def test_the_sites_vectors_add_up_to_the_figures_of_the_pooled_samples(text, shape, draw):
    torch.manual_seed(0)
    objective, outputs, targets = objective_of(text), torch.randn(shape), draw()
    total = objective.sums(detailed=True)
    for site in (slice(0, 1), slice(1, 12), slice(12, 30)):
        total.vector += sums_of(objective_of(text), outputs[site], targets[site]).vector
    pooled = objective.finish(sums_of(objective, outputs, targets))
    assert pooled["samples"] == 30
    for name, figure in objective.finish(total).items():
        assert figure == (pytest.approx(pooled[name]) if type(figure) is float else pooled[name])
