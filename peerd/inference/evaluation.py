"""Score a model on labelled data. A figure that the data does not define is None."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from peerd.data.examples import Examples, Indices
from peerd.errors import DataError
from peerd.inference.inference import run_in_batches
from peerd.task.data import Labelled
from peerd.task.schema import Task
from peerd.training.objective import Tally, score

MAX_RANKED_SCORES = 25_000_000  # samples x classes; beyond it, AUROC is of a random subset
MAX_CONFUSION_CLASSES = 1000


def evaluate(model: nn.Module, task: Task, examples: Examples) -> dict[str, Any]:
    details: Classification | Regression | None = None
    if isinstance(task.data, Labelled):
        names = task.data.class_names
        details = Classification(names, len(examples)) if names else Regression(examples)
    tally = Tally()
    for indices, outputs, targets in run_in_batches(model, task, examples):
        tally.add(Tally.of(score(outputs, targets), len(indices)))
        if details:
            details.add(indices, outputs, targets)
    if not tally.counted:
        raise DataError("The data holds nothing to score; give a file with labelled samples.")
    metrics = tally.metrics(task)
    figures: dict[str, Any] = {"samples": len(examples), "loss": metrics["loss"]}
    figures["accuracy"] = metrics.get("accuracy")
    if details is None:
        return figures | {"tokens": int(tally.counted), "perplexity": metrics["perplexity"]}
    return figures | details.figures()


def auroc(scores: NDArray[Any], positive: NDArray[np.bool_]) -> float | None:
    """The chance that a positive sample outscores a negative one, a tie counting as half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return ratio((below + not_above) / 2, len(positives) * len(negatives))


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


class Classification:
    def __init__(self, names: list[str], samples: int) -> None:
        self.names = names
        classes = len(names)
        self.support, self.guessed, self.correct = np.zeros((3, classes), np.int64)
        small = classes <= MAX_CONFUSION_CLASSES
        self.confusion = np.zeros((classes, classes), np.int64) if small else None
        ranked = min(samples, MAX_RANKED_SCORES // classes)
        self.ranked = np.sort(np.random.default_rng(0).choice(samples, ranked, replace=False))
        self.scores = np.empty((ranked, classes), np.float32)
        self.truths = np.empty(ranked, np.int64)

    def add(self, indices: Indices, outputs: Tensor, targets: Tensor) -> None:
        truths, guesses = targets.numpy(), outputs.numpy().argmax(axis=1)
        np.add.at(self.support, truths, 1)
        np.add.at(self.guessed, guesses, 1)
        np.add.at(self.correct, truths[truths == guesses], 1)
        if self.confusion is not None:
            np.add.at(self.confusion, (truths, guesses), 1)
        kept = slice(*np.searchsorted(self.ranked, (indices[0], indices[-1] + 1)))
        rows = self.ranked[kept] - indices[0]
        # Logarithms keep apart the confident answers whose probabilities all round to 1.
        self.scores[kept] = outputs.double().log_softmax(dim=1).numpy()[rows]
        self.truths[kept] = truths[rows]

    def figures(self) -> dict[str, Any]:
        areas = [auroc(column, self.truths == label) for label, column in enumerate(self.scores.T)]
        defined = [area for area in areas if area is not None]
        return {
            "auroc": sum(defined) / len(areas) if defined == areas else None,
            "auroc_samples": len(self.ranked),
            "classes": [
                {
                    "name": name,
                    "precision": ratio(self.correct[label], self.guessed[label]),
                    "recall": ratio(self.correct[label], self.support[label]),
                    "support": int(self.support[label]),
                    "auroc": areas[label],
                }
                for label, name in enumerate(self.names)
            ],
            "confusion": None if self.confusion is None else self.confusion.tolist(),
        }


class Regression:
    """Errors in the label's own units."""

    def __init__(self, examples: Examples) -> None:
        self.unscale = examples.unscale
        self.origin: float | None = None  # sums are taken about one label, so they do not cancel
        self.count = 0
        self.absolute = self.squared = self.labels = self.label_squares = 0.0

    def add(self, indices: Indices, outputs: Tensor, targets: Tensor) -> None:
        labels = self.unscale(targets.double())
        errors = self.unscale(outputs.double().reshape(targets.shape)) - labels
        if self.origin is None:
            self.origin = labels[0].item()
        self.count += len(indices)
        self.absolute += errors.abs().sum().item()
        self.squared += errors.square().sum().item()
        self.labels += (labels - self.origin).sum().item()
        self.label_squares += (labels - self.origin).square().sum().item()

    def figures(self) -> dict[str, Any]:
        unexplained = ratio(self.squared, self.label_squares - self.labels**2 / self.count)
        return {
            "rmse": math.sqrt(self.squared / self.count),
            "mae": self.absolute / self.count,
            "r2": None if unexplained is None else 1 - unexplained,
        }
