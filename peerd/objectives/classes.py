"""One class for each sample, learned by cross-entropy."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from peerd.api.reports import Metrics
from peerd.data.examples import IGNORED, Examples
from peerd.objectives.class_counts import pooled_shapes
from peerd.objectives.histograms import add_samples
from peerd.objectives.objective import Figures, Loss, Objective, Ranked, Sums, balanced, ratio
from peerd.task.data import Labelled
from peerd.task.schema import Task

MAX_CONFUSION_CLASSES = 1000


class CrossEntropy(Objective):
    """What classes and next tokens share: logits in the last dimension, and a right one each."""

    running = {"correct": ()}  # noqa: RUF012

    def targets(self, labels: Tensor) -> Tensor:
        return labels.long()

    def count(self, targets: Tensor) -> int:
        return int((targets != IGNORED).sum())

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        """In nats, with the label smoothing of Szegedy et al. 2016 (arXiv:1512.00567)."""
        logits, targets = outputs.flatten(0, -2), targets.flatten()  # (N, classes), (N,)
        log_odds = functional.log_softmax(logits, dim=-1, dtype=torch.float32)
        loss = functional.nll_loss(log_odds, targets, ignore_index=IGNORED, reduction="sum")
        if not (smoothing := self.task.training.label_smoothing):
            return Loss(loss, loss)
        uniform = -log_odds.mean(dim=-1)[targets != IGNORED].sum()
        return Loss(loss, (1 - smoothing) * loss + smoothing * uniform)

    def add_running(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        sums["correct"] += int((likeliest(outputs) == targets).sum())

    def metrics(self, sums: Sums) -> Metrics:
        return super().metrics(sums) | {"accuracy": sums["correct"] / sums["counted"]}


class Classification(CrossEntropy):
    expected = "one logit for each class"
    headlines = ("samples", "loss", "accuracy", "auroc")
    compared_by, higher_is_better = "accuracy", True

    def __init__(self, task: Task, examples: Examples) -> None:
        super().__init__(task, examples)
        assert isinstance(task.data, Labelled)
        self._values = task.data.class_values
        self.classes = list(self._values)
        self.shape = each = (len(self.classes),)
        self.details = {"support": each, "guessed": each, "found": each}
        if len(self.classes) <= MAX_CONFUSION_CLASSES:
            self.details = {**self.details, "confusion": (*each, *each)}  # rows are true classes
        if task.study.evaluate:
            pooled = pooled_shapes(len(self.classes))
            self.not_pooled = self.details.keys() - pooled.keys()
            self.details, self.counts = {**self.details, **pooled}, list(pooled)
        if isinstance(given := task.training.class_weights, list):
            self.class_weights = np.array(given)

    @classmethod
    def applies(cls, task: Task) -> bool:
        return isinstance(task.data, Labelled) and task.data.classes is not None

    def class_counts(self, labels: NDArray[Any]) -> list[float]:
        return list(map(float, np.bincount(labels.astype(np.int64), minlength=len(self.classes))))

    def balance(self, counts: Sequence[float]) -> None:
        self.class_weights = balanced(np.array(counts))

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        loss = super().loss(outputs, targets)
        if self.class_weights is None:
            return loss
        smoothing = self.task.training.label_smoothing
        each = functional.cross_entropy(
            outputs.float(), targets, reduction="none", label_smoothing=smoothing
        )
        return Loss(loss.reported, each @ each.new_tensor(self.class_weights)[targets])

    def add_details(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        truths, guesses = targets.cpu().numpy(), likeliest(outputs).cpu().numpy()
        np.add.at(sums["support"], truths, 1)
        np.add.at(sums["guessed"], guesses, 1)
        np.add.at(sums["found"], truths[truths == guesses], 1)
        if "confusion" in self.details:
            np.add.at(sums["confusion"], (truths, guesses), 1)
        if "histograms" in self.details:
            labels = np.arange(len(self.classes))[-len(sums["histograms"]) :]
            odds = log_odds(outputs).cpu().numpy()[:, labels]
            add_samples(sums["histograms"], odds, truths[:, None] == labels)

    def rank_scores(self, outputs: Tensor) -> Tensor:
        # Logarithms keep apart the confident answers whose probabilities all round to 1.
        return outputs.double().log_softmax(dim=1)

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        areas = [
            auroc(ranked.scores[:, label], ranked.targets == label) if ranked else None
            for label in range(len(self.classes))
        ]
        defined = [area for area in areas if area is not None]
        has_confusion = "confusion" in self.details
        return super().finish(sums) | {
            "auroc": sum(defined) / len(areas) if defined == areas else None,
            "auroc_samples": len(ranked.targets) if ranked else 0,
            "classes": [
                {
                    "name": name,
                    "precision": ratio(sums["found"][label], sums["guessed"][label]),
                    "recall": ratio(sums["found"][label], sums["support"][label]),
                    "support": int(sums["support"][label]),
                    "auroc": areas[label],
                }
                for label, name in enumerate(self.classes)
            ],
            "confusion": sums["confusion"].astype(np.int64).tolist() if has_confusion else None,
        }

    def predict(self, outputs: Tensor) -> Iterable[tuple[str | float, Sequence[float]]]:
        names = (self.classes[guess] for guess in likeliest(outputs).tolist())
        return zip(names, outputs.softmax(dim=1).tolist(), strict=True)

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        return {"kind": "logits", "classes": self._values}

    def export_files(self) -> dict[str, Any]:
        return {"labels.json": self.classes}


def likeliest(logits: Tensor) -> Tensor:
    """The place of the largest logit, along the last dimension."""
    if logits.device.type == "cpu" and logits.dtype == torch.float32:
        # Ten times as fast as torch's argmax, which is not vectorised.
        return torch.from_numpy(logits.numpy().argmax(axis=-1))
    return logits.argmax(dim=-1)


def log_odds(logits: Tensor) -> Tensor:
    """Of each class against all the others. (B, classes) to the same."""
    logits = logits.double()
    first = logits.argmax(dim=1, keepdim=True)
    # 1 - p loses the likeliest class's digits, so the others' logits give its odds.
    leading = logits.gather(1, first) - logits.scatter(1, first, -np.inf).logsumexp(1, True)
    logs = logits.log_softmax(dim=1)
    return (logs - (-logs.exp()).log1p()).scatter(1, first, leading)


def auroc(scores: NDArray[Any], positive: NDArray[np.bool_]) -> float | None:
    """The chance that a positive sample outscores a negative one, a tie counting as half.

    That is the area under the ROC curve (Hanley and McNeil 1982).
    """
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return ratio((below + not_above) / 2, len(positives) * len(negatives))
