"""A class for each pixel or voxel, learned by cross-entropy and soft Dice.

Soft Dice is that of Milletari et al. 2016 (arXiv:1606.04797). Every scan weighs alike.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from peerd.api.reports import Metrics
from peerd.data.examples import Examples, Indices
from peerd.data.scans.grid import likeliest_on, nearest, sliding_windows
from peerd.data.scans.scan import Values
from peerd.data.segmentation.examples import SegmentationExamples
from peerd.objectives.objective import Figures, Loss, Objective, Ranked, Sums, ratio
from peerd.privacy.small_cells import is_small
from peerd.task.schema import Task
from peerd.task.segmentation import SegmentationData

SMOOTHING_VOXELS = 1.0  # so that soft Dice is defined where a structure is absent


class Segmentation(Objective):
    """Outputs are (B, classes, *sides). A whole scan's targets may be on another grid."""

    expected = "one logit for the background and each structure, at each place of the patch"
    headlines = ("samples", "loss", "dice")
    listed = {"structures": "structure"}  # noqa: RUF012
    compared_by, higher_is_better = "dice", True
    prediction_folder = "predicted-masks"

    def __init__(self, task: Task, examples: Examples) -> None:
        super().__init__(task, examples)
        assert isinstance(task.data, SegmentationData)
        self._data = task.data
        self.shape = (len(task.data.class_names), *task.data.patch)
        # For each structure: the sum of the scans' Dice, and the scans in which it is defined.
        self.running = dict.fromkeys(("dice", "dice_scans"), (len(task.data.structures),))

    @classmethod
    def applies(cls, task: Task) -> bool:
        return isinstance(task.data, SegmentationData)

    def targets(self, labels: Tensor) -> Tensor:
        return labels

    def outputs(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Of patches, or of one whole scan, whose logits are gathered on the CPU."""
        if inputs.shape[2:] == self.shape[1:]:
            return super().outputs(model, inputs)

        def run(patches: Values) -> Values:
            return self.outputs(model, torch.from_numpy(patches)).float().cpu().numpy()

        (scan,), size = inputs.numpy(), self.task.training.batch_size
        return torch.from_numpy(sliding_windows(run, scan, self._data.patch, size))[None]

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        if targets.shape[1:] != outputs.shape[2:]:
            targets = torch.from_numpy(nearest(targets.cpu().numpy(), outputs.shape[2:]))
        truths = targets.to(outputs.device).flatten(1).long()  # (B, voxels)
        log_odds = functional.log_softmax(outputs.flatten(2).float().contiguous(), dim=1)
        right = log_odds.gather(1, truths[:, None])[:, 0]  # (B, voxels)
        zeros = right.new_zeros(log_odds.shape[:2])  # (B, classes)
        both = zeros.scatter_add(1, truths, right.exp())
        either = zeros.scatter_add(1, truths, torch.ones_like(right)) + log_odds.exp().sum(dim=2)
        dice = (2 * both + SMOOTHING_VOXELS) / (either + SMOOTHING_VOXELS)
        loss = (1 - dice[:, 1:].mean(dim=1) - right.mean(dim=1)).sum()
        return Loss(loss, loss)

    def add_running(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        def voxels(classes: Values) -> Values:
            return np.bincount(classes[classes > 0], minlength=self.shape[0])[1:]

        for logits, truth in zip(outputs.float().cpu().numpy(), targets.cpu().numpy(), strict=True):
            guess = likeliest_on(logits, truth.shape)
            either = voxels(guess) + voxels(truth)
            sums["dice"] += 2 * voxels(truth[guess == truth]) / np.maximum(either, 1)
            sums["dice_scans"] += either > 0

    def _dice(self, sums: Sums) -> tuple[list[float | None], float | None]:
        """Of each structure, and the mean of those that are defined."""
        each = list(map(ratio, sums["dice"], sums["dice_scans"]))
        defined = [dice for dice in each if dice is not None]
        return each, ratio(sum(defined), len(defined))

    def metrics(self, sums: Sums) -> Metrics:
        _, mean = self._dice(sums)
        return super().metrics(sums) | ({} if mean is None else {"dice": mean})

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        each, mean = self._dice(sums)
        rows = zip(self._data.structures, each, sums["dice_scans"], strict=True)
        structures = [{"name": name, "dice": dice, "scans": round(n)} for name, dice, n in rows]
        return super().finish(sums) | {"dice": mean, "structures": structures}

    def finish_pooled(self, sums: Sums, min_cell: int) -> Figures:
        """A structure that few scans have is left out, also of the mean, which would reveal it."""
        shown = self.sums(detailed=True)
        shown.vector[:] = sums.vector
        shown["dice_scans"] = np.rint(sums["dice_scans"])
        shown["dice_scans"] *= ~is_small(shown["dice_scans"], min_cell)
        figures = self.finish(shown)
        structures = [{"name": one["name"], "dice": one["dice"]} for one in figures["structures"]]
        return super().finish_pooled(shown, min_cell) | {"structures": structures}

    def predict_files(
        self, outputs: Tensor, part: Indices, folder: Path
    ) -> Iterable[tuple[str | float, Sequence[float]]]:
        assert isinstance(self.examples, SegmentationExamples)
        for logits, index in zip(outputs.numpy(), part.tolist(), strict=True):
            yield str(self.examples.write_mask(index, logits, folder)), ()

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        return {"kind": "logits", "structures": self._data.structure_values}

    def export_files(self) -> dict[str, Any]:
        return {"labels.json": self._data.class_names}
