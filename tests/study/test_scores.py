"""Pooled scores against scikit-learn and the objectives' own figures, and what they hide."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from peerd.objectives.choose import objective_for
from peerd.study.headlines import headline_scores
from peerd.study.scores import pooled_scores, score_terms
from peerd.task.parse import parse_task
from tests.support.cohorts import added, study_task

metrics = pytest.importorskip("sklearn.metrics")


def pooled(data, outputs, labels, min_cell=1):
    """The scores of three sites that share the samples out, and the figures of one with all."""
    task = study_task(f'numeric = ["x"]\n{data}', f"min_cell = {min_cell}")
    objective, outputs, labels = objective_for(task), torch.tensor(outputs), torch.tensor(labels)

    def sums(rows):
        found, targets = objective.sums(detailed=True), objective.targets(labels[rows])
        objective.score(found, outputs[rows], targets, len(targets))
        objective.add_details(found, outputs[rows], targets)
        return found

    totals = added(score_terms(objective, sums(slice(site, None, 3))) for site in range(3))
    scores = pooled_scores(task, totals)
    assert headline_scores(task, totals).items() <= scores.items()
    return scores, objective.finish(sums(slice(None)))


def classify(logits, labels, min_cell=1):
    data = f'label = "y"\nclasses = {list(range(logits.shape[1]))}'
    return pooled(data, logits, labels, min_cell)


def draw(classes, rows, seed=0, scale=1.0):
    random = np.random.default_rng(seed)
    logits = random.normal(size=(rows, classes)) * 1.5
    return logits * scale, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.01, 0), (8, 0), (0.1, -4)])
def test_two_classes_agree_with_scikit_learn(scale, shift):
    logits, labels = draw(2, 230, scale=scale)
    logits[:, 1] += shift
    (scores, whole), odds = classify(logits, labels), logits[:, 1] - logits[:, 0]
    assert scores["auroc"] == pytest.approx(metrics.roc_auc_score(labels, odds), abs=0.001)
    precision = metrics.average_precision_score(labels, odds)
    assert scores["auprc"] == pytest.approx(precision, abs=0.005)
    assert (scores["confusion"], scores["accuracy"]) == (whole["confusion"], whole["accuracy"])
    assert scores["loss"] == pytest.approx(whole["loss"], rel=1e-5) and scores["thresholds"]
    chances = 1 / (1 + np.exp(-odds))
    for point in scores["thresholds"]:
        called = chances > point["threshold"]
        assert point["sensitivity"] == pytest.approx(called[labels == 1].mean())
        assert point["specificity"] == pytest.approx((~called)[labels == 0].mean())
    start = 0
    for group in scores["calibration"]:
        rows = np.argsort(odds)[start : (start := start + group["samples"])]
        assert group["observed"] == pytest.approx(labels[rows].mean())
        assert group["predicted"] == pytest.approx(chances[rows].mean(), abs=0.001)
    assert start == 230


def test_the_interval_covers_the_true_area_about_95_times_in_100():
    logits, labels = draw(2, 400_000)
    truth = metrics.roc_auc_score(labels, logits[:, 1] - logits[:, 0])
    intervals = [classify(*draw(2, 150, seed))[0]["auroc_interval"] for seed in range(1, 101)]
    assert 90 <= sum(low < truth < high for low, high in intervals) <= 99


def test_many_classes_agree_with_scikit_learn():
    logits, labels = draw(10, 2000, scale=5)
    scores, whole = classify(logits, labels)
    chances = torch.tensor(logits).softmax(dim=1)
    expected = metrics.roc_auc_score(labels, chances, multi_class="ovr")
    assert scores["auroc"] == pytest.approx(expected, abs=0.0005)
    assert scores["auroc_interval"][0] < expected < scores["auroc_interval"][1]
    for ours, theirs in zip(scores["classes"], whole["classes"], strict=True):
        assert all(ours[key] == theirs[key] for key in ("precision", "recall", "support"))


def test_very_many_classes_pool_only_the_loss_and_the_accuracy():
    scores, whole = classify(*draw(1200, 300))
    assert scores == pytest.approx({key: whole[key] for key in ("samples", "loss", "accuracy")})


@pytest.mark.parametrize("seed", range(12))
def test_no_two_points_of_the_curves_differ_by_a_small_count(seed):
    logits, labels = draw(2, 30 + 15 * seed, seed)
    scores, _ = classify(logits, labels, min_cell=5)
    negatives, positives = np.bincount(labels)
    below = [(0, 0)] + [
        (point["specificity"] * negatives, (1 - point["sensitivity"]) * positives)
        for point in scores["thresholds"]
    ]
    sizes = [(1 - g["observed"], g["observed"], g["samples"]) for g in scores["calibration"]]
    below += np.cumsum([(a * n, b * n) for a, b, n in sizes], axis=0).tolist()
    if None not in (predicted_negative := [row[0] for row in scores["confusion"]]):
        below.append(predicted_negative)
    points = np.round(below)
    assert not np.isin(np.abs(points[:, None] - points), [1, 2, 3, 4]).any()


def test_a_few_errors_a_rare_class_and_a_few_samples_are_hidden():
    labels = np.arange(100) % 2
    logits = np.eye(2)[np.where(np.arange(100) < 3, 1 - labels, labels)]
    scores, _ = classify(logits, labels, min_cell=5)
    assert scores["confusion"] == [[None, None]] * 2 and scores["accuracy"] is None
    for entry in scores["classes"]:
        assert (entry["recall"], entry["precision"], entry["support"]) == (None, None, 50)
    rare, _ = classify(logits, (np.arange(100) < 2).astype(int), min_cell=5)
    assert rare["auroc"] is rare["classes"][0]["support"] is None and not rare["thresholds"]
    assert classify(logits[:4], labels[:4], min_cell=5)[0] == {"samples": None, "loss": None}


def test_other_objectives_give_their_own_headlines():
    random = np.random.default_rng(0)
    scores, whole = pooled('label = "y"', *random.normal(size=(2, 90)))
    assert scores == pytest.approx({k: whole[k] for k in ("samples", "loss", "rmse", "mae", "r2")})
    outcomes = np.column_stack([random.random(90), np.arange(90) < 3])
    scores, _ = pooled('time = "t"\nevent = "e"', random.normal(size=90), outcomes, min_cell=5)
    assert scores["events"] is None and 0 < scores["concordance"] < 1


def scores_of(data, model, **given):
    text = f'name = "t"\n[data]\n{data}\n[model]\nkind = "{model}"\n[training]\nrounds = 1\n'
    task = parse_task(text + "[study]\nevaluate = true", "the task")
    sums = (objective := objective_for(task)).sums(detailed=True)
    for name, value in given.items():
        sums[name] = value
    return pooled_scores(task, added([score_terms(objective, sums)] * 2))


def test_tokens_beyond_32_bits_and_structures_are_pooled():
    scores = scores_of('kind = "text"', "gpt", samples=9, counted=2**33, loss=2**34, correct=2**32)
    assert (scores["tokens"], scores["loss"], scores["accuracy"]) == (2**34, 2, 0.5)
    data = 'kind = "segmentation"\nstructures = ["liver", "cyst"]\npatch = [32, 32]'
    scores = scores_of(data, "unet", samples=10, counted=10, dice=[8, 1], dice_scans=[10, 2])
    assert [structure["dice"] for structure in scores["structures"]] == [0.8, None]


def test_the_figures_are_finished_without_torch():
    code = "import sys, peerd.cli.report.gather; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
