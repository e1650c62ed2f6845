"""Which columns a cohort has, and where each one's sums lie in a `Totals`."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.totals import MAX_COUNTS, MAX_REALS, Totals
from peerd.errors import PeerdError
from peerd.privacy.small_cells import Counts
from peerd.task.cells import text_of
from peerd.task.data import Labelled, TableData
from peerd.task.schema import Task

Floats = NDArray[np.float64]

MAX_CLASSES = 10  # with more, columns are described only overall
MAX_BINS, MIN_BINS_BY_CLASS = 1001, 201
# Bins are even in asinh(z), for z in pooled deviations from the pooled centre. Most lie within 16
# deviations, and the rest reach to millions. A bin is then never wider than 1% of the range.
BIN_SHARES, BIN_REACHES = (0, 0.125, 0.875, 1), (-16, -3.5, 3.5, 16)
SHORTEST_TIME, LONGEST_TIME = 0.01, 1e5  # with a quantile; such bins grow by a fixed factor


@dataclass(frozen=True)
class NumberSums:
    centre: float
    spread: float  # 0 for a time, which has no pooled scale
    moments: Floats  # (groups, 2): the sum of the distances from the centre, and of their squares
    table: Counts  # (bins + 1, groups): a histogram, and then the missing

    @property
    def edges(self) -> Floats:
        return bin_edges(self.centre, self.spread, len(self.table) - 1)


@dataclass(frozen=True)
class CohortSums:
    """The groups are the classes, or all samples as one."""

    samples: int
    numbers: dict[str, NumberSums]
    categories: dict[str, Counts]  # (values + 1, groups): the missing come last


@dataclass(frozen=True)
class CohortLayout:
    """It depends on the task alone, so all sites' terms have one length."""

    numeric: list[str]
    categorical: dict[str, list[str]]
    label: str | None  # the categorical column that holds the class
    groups: int
    bins: int

    @classmethod
    def of(cls, task: Task) -> Self:
        data = task.data
        assert isinstance(data, Labelled)
        listed = data.categorical if isinstance(data, TableData) else {}
        categorical = {name: list(map(text_of, values)) for name, values in listed.items()}
        label, numeric = None, list(data.scaled)
        for target in data.targets:
            if target.kind == "class":
                label, categorical[target.column] = target.column, data.class_names
            elif target.kind == "time":
                numeric.append(target.column)
            elif target.kind != "number":
                categorical[target.column] = ["no", "yes"]
        cells = sum(len(values) + 1 for values in categorical.values())

        def bins(groups: int) -> int:
            room = (MAX_COUNTS // groups - cells) // max(len(numeric), 1) - 2
            return min(room | 1, MAX_BINS)  # odd, so that the centre is inside a bin

        classes = len(data.class_names) if label else 0
        fits = 0 < classes <= MAX_CLASSES and len(numeric) * (2 + 2 * classes) < MAX_REALS
        groups = classes if fits and bins(classes) >= MIN_BINS_BY_CLASS else 1
        return cls(numeric, categorical, label, groups, bins(groups))

    def pack(self, sums: CohortSums) -> Totals:
        """The scales are the same at all sites. They go along so that the sum can be read alone."""
        reals = [float(sums.samples)]
        for column in sums.numbers.values():
            reals += [sums.samples * column.centre, sums.samples * column.spread]
            reals += column.moments.ravel().tolist()
        tables = [*(column.table for column in sums.numbers.values()), *sums.categories.values()]
        return Totals(reals, [count for table in tables for count in table.ravel().tolist()])

    def unpack(self, totals: Totals) -> CohortSums:
        rows = [self.bins + 1] * len(self.numeric) + [len(v) + 1 for v in self.categorical.values()]
        width, samples = 2 + 2 * self.groups, totals.samples
        if totals.shape != (1 + width * len(self.numeric), sum(rows) * self.groups):
            raise PeerdError("The pooled cohort does not fit the task; use the sites' own peerd.")
        counts = np.array(totals.counts, np.int64).reshape(-1, self.groups)
        tables = np.split(counts, np.cumsum(rows)[:-1])
        reals, weight = np.reshape(totals.reals[1:], (-1, width)), max(samples, 1)
        numbers = {
            name: NumberSums(row[0] / weight, row[1] / weight, row[2:].reshape(-1, 2), table)
            for name, row, table in zip(self.numeric, reals, tables, strict=False)
        }
        categories = zip(self.categorical, tables[len(self.numeric) :], strict=False)
        return CohortSums(samples, numbers, dict(categories))


def bin_edges(centre: float, spread: float, bins: int) -> Floats:
    """A bin holds its upper edge. The first and the last have no outer one."""
    if spread:
        reaches = np.interp(np.arange(1, bins) / bins, BIN_SHARES, BIN_REACHES)
        inner = centre + spread * np.sinh(reaches)
    else:
        inner = np.append(-SHORTEST_TIME, np.geomspace(SHORTEST_TIME, LONGEST_TIME, bins - 2))
    return np.concatenate([[-math.inf], inner, [math.inf]])
