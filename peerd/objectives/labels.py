"""Several yes-or-no labels for each sample, learned by binary cross-entropy."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from peerd.api.reports import Metrics
from peerd.data.examples import Examples
from peerd.objectives.classes import auroc
from peerd.objectives.histograms import add_samples, histograms_shape
from peerd.objectives.objective import Figures, Loss, Objective, Ranked, Sums, balanced, ratio
from peerd.task.data import Labelled
from peerd.task.schema import Task

SEPARATOR = "|"  # between the labels of one prediction


class SeveralLabels(Objective):
    """Targets are (B, labels): 1, 0, or -1 where unknown. Only known ones count."""

    expected = "one logit for each label"
    running = {"correct": ()}  # noqa: RUF012
    headlines = ("samples", "loss", "accuracy", "auroc")
    listed = {"labels": "label"}  # noqa: RUF012
    not_pooled = ("answers",)
    compared_by, higher_is_better = "auroc", True

    def __init__(self, task: Task, examples: Examples) -> None:
        super().__init__(task, examples)
        assert isinstance(task.data, Labelled) and task.data.labels
        self.classes, count = task.data.labels, len(task.data.labels)
        self.shape = (count,)
        self.details = {"answers": (count, 2, 2)}  # by label, truth and guess
        if task.study.evaluate:
            self.details = {**self.details, "histograms": histograms_shape(count)}
            self.counts = ["histograms"]
        if isinstance(given := task.training.class_weights, list):
            self.class_weights = np.column_stack([np.ones(count), given])

    @classmethod
    def applies(cls, task: Task) -> bool:
        return isinstance(task.data, Labelled) and task.data.predicts("flag")

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float().reshape(len(labels), -1)

    def count(self, targets: Tensor) -> int:
        return int((targets >= 0).sum())

    def class_counts(self, labels: NDArray[Any]) -> list[float]:
        answers = labels.reshape(len(labels), -1, 1) == (0, 1)
        return list(map(float, answers.sum(axis=0).ravel()))

    def balance(self, counts: Sequence[float]) -> None:
        self.class_weights = balanced(np.reshape(counts, (-1, 2)))

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        truths = targets.clamp(min=0)
        each = functional.binary_cross_entropy_with_logits(
            outputs.float(), truths, (targets >= 0).float(), reduction="none"
        )
        if self.class_weights is None:
            return Loss(each.sum(), each.sum())
        of_no, of_yes = each.new_tensor(self.class_weights).T
        return Loss(each.sum(), (each * of_no.lerp(of_yes, truths)).sum())

    def add_running(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        sums["correct"] += int(((outputs > 0).float() == targets).sum())

    def add_details(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        logits, truths = outputs.double().cpu().numpy(), targets.cpu().numpy()
        cells = np.arange(len(self.classes)), (truths > 0).astype(int), (logits > 0).astype(int)
        np.add.at(sums["answers"], cells, truths >= 0)
        if "histograms" in self.details:
            add_samples(sums["histograms"], logits, truths > 0, truths >= 0)

    def rank_scores(self, outputs: Tensor) -> Tensor:
        return outputs

    def metrics(self, sums: Sums) -> Metrics:
        return super().metrics(sums) | {"accuracy": sums["correct"] / sums["counted"]}

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        """The AUROC is the mean over the labels that have both answers."""

        def area(label: int) -> float | None:
            if ranked is None:
                return None
            known = ranked.targets[:, label] >= 0
            return auroc(ranked.scores[known, label], ranked.targets[known, label] > 0)

        labels = [
            {
                "name": name,
                "auroc": area(label),
                "precision": ratio(answers[1, 1], answers[:, 1].sum()),
                "recall": ratio(answers[1, 1], answers[1].sum()),
                "positives": int(answers[1].sum()),
                "known": int(answers.sum()),
            }
            for label, (name, answers) in enumerate(zip(self.classes, sums["answers"], strict=True))
        ]
        areas: list[Any] = [entry["auroc"] for entry in labels if entry["auroc"] is not None]
        return super().finish(sums) | {
            "auroc": ratio(sum(areas), len(areas)),
            "auroc_samples": len(ranked.targets) if ranked else 0,
            "labels": labels,
        }

    def predict(self, outputs: Tensor) -> Iterable[tuple[str | float, Sequence[float]]]:
        for logits, chances in zip(outputs.tolist(), outputs.sigmoid().tolist(), strict=True):
            found = (name for name, logit in zip(self.classes, logits, strict=True) if logit > 0)
            yield SEPARATOR.join(found), chances

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        return {"kind": "labels", "labels": self.classes, "probability": "1 / (1 + exp(-output))"}

    def export_files(self) -> dict[str, Any]:
        return {"labels.json": self.classes}
