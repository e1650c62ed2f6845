"""Centre and scale columns alike at every site, by the task's figures or the swarm's sums."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from peerd.errors import DataError
from peerd.task.data import Labelled

# The sums come back as float64, so a spread below this share of the centre is lost in rounding.
RESOLUTION = 1e-7
MIN_SPREAD = 1e-12


class Scaling:
    """One centre and spread for each of `data.scaled`. Until the sums are known, 0 and 1."""

    def __init__(self, data: Labelled) -> None:
        fixed = [data.scaling.get(column, (0.0, 1.0)) for column in data.scaled]
        self.centres = np.array([centre for centre, _ in fixed])
        self.spreads = np.array([spread for _, spread in fixed])
        self._summed = [at for at, column in enumerate(data.scaled) if column not in data.scaling]

    def terms(self, columns: Sequence[NDArray[np.float64]], rows: NDArray[np.int64]) -> list[float]:
        """Count, sum and sum of squares of each column that the task does not fix."""
        return [term for at in self._summed for term in _moments(columns[at][rows])]

    def use(self, totals: Sequence[float]) -> None:
        if len(totals) != 3 * len(self._summed) or not all(map(math.isfinite, totals)):
            raise DataError(
                "The model's statistics do not fit the task's numeric columns; "
                "use a model that was trained on this task."
            )
        for number, at in enumerate(self._summed):
            self.centres[at], self.spreads[at] = _scale(*totals[3 * number : 3 * number + 3])


def _moments(values: NDArray[np.float64]) -> Iterable[float]:
    present = values[~np.isnan(values)]
    if not len(present):
        return 0.0, 0.0, 0.0
    # Summing about the mean keeps the digits that tell large, close values apart.
    count, mean = float(len(present)), float(present.mean())
    return count, count * mean, count * mean**2 + float(np.square(present - mean).sum())


def _scale(count: float, total: float, squares: float) -> tuple[float, float]:
    if count < 1:
        return 0.0, 1.0
    centre = total / count
    spread = math.sqrt(max(squares / count - centre * centre, 0.0))
    noise = RESOLUTION * abs(centre)
    # A constant column must not turn a different value, met later, into a huge input.
    return centre, spread if spread > max(noise, MIN_SPREAD) else max(noise, 1.0)
