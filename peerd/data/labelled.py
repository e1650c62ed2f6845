"""What tables and images share: a class or a number for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from peerd.data.examples import IGNORED, Examples, Indices
from peerd.data.scaling import Scaling
from peerd.task.data import Labelled


class LabelledExamples(Examples):
    def __init__(
        self, data: Labelled, labels: NDArray[Any] | None, numeric: Sequence[NDArray[Any]] = ()
    ) -> None:
        self.labels = labels  # none where they were not asked for
        self.scaling = Scaling(data)
        self._numeric = numeric

    def statistics(self, indices: Indices) -> list[float]:
        labels = np.broadcast_to(np.nan, len(self)) if self.labels is None else self.labels
        return self.scaling.terms([*self._numeric, labels], indices)

    def use_statistics(self, totals: Sequence[float]) -> None:
        self.scaling.use(totals)

    @property
    def label_scale(self) -> tuple[float, float]:
        return float(self.scaling.centres[-1]), float(self.scaling.spreads[-1])

    def batch_labels(self, indices: Indices) -> Tensor:
        if self.labels is None:
            return torch.full((len(indices),), IGNORED)
        return torch.from_numpy(self.labels[indices])
