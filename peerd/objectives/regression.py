"""One number for each sample, learned by the squared error of the scaled label."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from peerd.objectives.objective import Figures, Loss, Objective, Ranked, Sums
from peerd.task.data import Labelled
from peerd.task.schema import Task

# Labels that vary by less than this share of their sum of squares differ only by rounding.
LEAST_VARIATION = 1e-13


class Regression(Objective):
    """The loss is of scaled labels. Predictions and all other figures are in the label's units."""

    details = dict.fromkeys(("absolute", "squared", "labels", "label_squares"), ())
    headlines = ("samples", "loss", "rmse", "mae", "r2")
    compared_by = "rmse"

    @classmethod
    def applies(cls, task: Task) -> bool:
        return isinstance(task.data, Labelled) and task.data.predicts("number")

    def targets(self, labels: Tensor) -> Tensor:
        centre, spread = self.examples.label_scale
        return ((labels.double() - centre) / spread).float()

    def unscale(self, values: Tensor) -> Tensor:
        centre, spread = self.examples.label_scale
        return values.double() * spread + centre

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        loss = (outputs.float().reshape(targets.shape) - targets).square().sum()
        return Loss(loss, loss)

    def add_details(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        labels = self.unscale(targets)
        errors = self.unscale(outputs) - labels
        sums["absolute"] += errors.abs().sum().item()
        sums["squared"] += errors.square().sum().item()
        # About the centre, which all sites share, so that the sums add up and do not cancel.
        centred = labels - self.examples.label_scale[0]
        sums["labels"] += centred.sum().item()
        sums["label_squares"] += centred.square().sum().item()

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        count, squares = sums["counted"], sums["label_squares"]
        variation = squares - sums["labels"] ** 2 / count
        varies = variation > LEAST_VARIATION * squares
        return super().finish(sums) | {
            "rmse": math.sqrt(sums["squared"] / count),
            "mae": sums["absolute"] / count,
            "r2": 1 - sums["squared"] / variation if varies else None,
        }

    def predict(self, outputs: Tensor) -> Iterable[tuple[str | float, Sequence[float]]]:
        return super().predict(self.unscale(outputs))

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        *_, label = scales.values()
        return {"kind": "scaled", **label}
