"""The one evaluator: run a model over samples, a batch at a time, and add up its scores."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from peerd.api.reports import Metrics, finite
from peerd.data.examples import Batch, Examples, Indices
from peerd.errors import DataError, PeerdError
from peerd.objectives.objective import Figures, Objective, Ranked, Sums
from peerd.task.data import TableData

TABLE_BATCH_ROWS = 512
MAX_RANKED_SCORES = 25_000_000  # samples x outputs; beyond it, a random subset is ranked
MAX_VALIDATION_CLASSES = 100  # a larger confusion matrix would swamp the status


class Validation(NamedTuple):
    metrics: Metrics
    confusion: list[list[int]] | None = None  # rows are true classes
    sums: Sums | None = None  # none once abandoned


class Evaluator:
    """Scores one model on one site's examples, for the trainer, `evaluate` and `predict`.

    With `as_trained`, the model runs as it does in training: in the task's precision and batch
    size, and with no complaint about values that are not finite.
    """

    def __init__(
        self,
        objective: Objective,
        model: nn.Module,
        examples: Examples | None = None,
        *,
        as_trained: bool = False,
    ) -> None:
        self.objective, self.model, self._as_trained = objective, model, as_trained
        self.examples = objective.examples if examples is None else examples
        # Any other batch is as large as in training, which is known to fit in memory.
        data = objective.task.data
        small = isinstance(data, TableData) and data.text is None and not as_trained
        self._size = TABLE_BATCH_ROWS if small else objective.task.training.batch_size

    def batches(self, indices: Indices) -> Iterator[tuple[Indices, Batch]]:
        self.model.eval()
        return self.examples.scored_batches(indices, self._size)

    @torch.no_grad()
    def outputs(self, part: Indices, inputs: Tensor) -> Tensor:
        """Finite, in float32 and on the CPU."""
        outputs = self.objective.outputs(self.model, inputs).float().cpu()
        # A class can be ruled out with a logit of -inf, so only the largest must be finite.
        if not outputs.reshape(len(part), -1).amax(dim=1).isfinite().all():
            raise PeerdError(
                "The model gives NaN or infinity at or after sample "
                f"{self.examples.name(int(part[0]))}; "
                "look there for extreme values, or use an earlier round."
            )
        return outputs

    @torch.no_grad()
    def add_up(
        self, indices: Indices, ranked: Indices, abandoned: Callable[[], bool] = lambda: False
    ) -> tuple[Sums, Ranked | None]:
        """The sums over `indices`, and the samples `ranked` of them. Once abandoned, zeros."""
        objective, sums = self.objective, self.objective.sums(detailed=True)
        kept: list[tuple[NDArray[Any], NDArray[Any]]] = []
        waiting: list[tuple[Tensor, Tensor]] = []
        for part, (inputs, labels) in self.batches(indices):
            if abandoned():
                return objective.sums(detailed=True), None
            targets = objective.targets(labels)
            if self._as_trained:
                outputs, targets = objective.forward(self.model, inputs, targets)
            else:
                outputs = self.outputs(part, inputs)
            if objective.compares_samples:
                waiting.append((outputs, targets))
                if part[-1] != indices[-1]:
                    continue
                part, (outputs, targets) = indices, map(torch.cat, zip(*waiting, strict=True))
            objective.score(sums, outputs, targets, len(part))
            objective.add_details(sums, outputs, targets)
            if len(ranked) and (scores := objective.rank_scores(outputs)) is not None:
                first, last = np.searchsorted(ranked, (part[0], part[-1] + 1))
                rows = np.searchsorted(part, ranked[first:last])
                kept.append((scores.float().cpu().numpy()[rows], targets.cpu().numpy()[rows]))
        return sums, Ranked(*map(np.concatenate, zip(*kept, strict=True))) if kept else None

    def validate(self, held_out: Indices, abandoned: Callable[[], bool]) -> Validation:
        """What a round reports. Without samples, or once abandoned, there is no figure."""
        sums, _ = self.add_up(held_out, held_out[:0], abandoned)
        if not sums["counted"]:
            return Validation({}, sums=None if len(held_out) else sums)
        metrics = self.objective.metrics(sums)
        metrics = finite({f"validation_{name}": value for name, value in metrics.items()})
        shape = self.objective.details.get("confusion")
        if shape is None or shape[0] > MAX_VALIDATION_CLASSES:
            return Validation(metrics, sums=sums)
        return Validation(metrics, sums["confusion"].astype(np.int64).tolist(), sums)

    def evaluate(self) -> Figures:
        """All of the objective's figures, over all of the examples."""
        samples = len(self.examples)
        room = min(samples, MAX_RANKED_SCORES // math.prod(self.objective.shape))
        chosen = np.sort(np.random.default_rng(0).choice(samples, room, replace=False))
        sums, ranked = self.add_up(np.arange(samples), chosen)
        if not sums["counted"]:
            raise DataError("The data holds nothing to score; give a file with labelled samples.")
        return self.objective.finish(sums, ranked)
