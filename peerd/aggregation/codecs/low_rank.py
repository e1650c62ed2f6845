"""Matrices as their product with a basis that the head holds. The rest stays at the site.

The opened sum gives the next round's basis, for the matrix's other side. So the rounds are the
power iteration of PowerSGD (Vogels and others 2019), with half a step in each round.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from peerd.aggregation.bases import MAX_LENGTH, UNIT, orthonormal
from peerd.aggregation.codecs.base import Blocks, Declared, Mean
from peerd.aggregation.codecs.packed import Change, Numbers, Packed, Whole, is_compressed
from peerd.aggregation.ring import BLOCK_VALUES, parts_of
from peerd.task.schema import Task
from peerd.weights.layout import TensorSpec
from peerd.weights.values import Floats

BASES = "peerd.bases"  # in the head: each projected matrix's total, end to end


@dataclass(frozen=True)
class Projected(Whole):
    """The numbers are `rank` vectors along one side of the matrix, and the basis on the other."""

    rows: int
    columns: int
    rank: int
    by_rows: bool  # whether each row is projected, rather than each column
    label: bytes
    directions: Floats  # the last round's sum, from the head; empty at first

    @property
    def length(self) -> int:
        """Of a basis vector."""
        return self.columns if self.by_rows else self.rows

    @property
    def reach(self) -> float:
        """It must not follow from the numbers: a liar can aim the basis at one row of a site's.

        The root of the length is never passed. At 8 bits, finer steps gain more than cutting loses.
        """
        return math.sqrt(self.length / (self.rank if self.bits == 8 else 1))

    def basis(self) -> Floats:
        """Made orthonormal here, since with any other a part of what is sent would stay."""
        given = np.zeros(self.rank * self.length)
        if len(self.directions) == len(given):
            given[:] = np.rint(np.nan_to_num(self.directions))
        return orthonormal(given.reshape(self.rank, self.length), self.label)

    def is_finer(self, step: float, bound: float) -> bool:
        return step <= bound or step * float(np.abs(self.basis()).max()) <= bound * UNIT

    def reduce(self, change: Change) -> Iterator[Floats]:
        basis, numbers = self.basis() / UNIT, np.zeros((self.rank, self.count // self.rank))
        for rows, columns, part in self._tiles():
            tile = change(part).reshape(rows.stop - rows.start, -1)
            if self.by_rows:
                numbers[:, rows] += basis[:, columns] @ tile.T
            else:
                numbers[:, columns] += basis[:, rows] @ tile
        return (numbers.ravel()[part] for part in parts_of(self.count))

    def expand(self, numbers: Numbers, step: float) -> Iterator[tuple[slice, Floats]]:
        """The product is exact, and so the same on every CPU: 31 + 14 bits, and 8 for the rank."""
        sent, basis = numbers.astype(np.float64).reshape(self.rank, -1), self.basis()
        left, right = (sent, basis) if self.by_rows else (basis, sent)
        for rows, columns, part in self._tiles():
            tile = (left[:, rows].T @ right[:, columns]).ravel()
            tile += 0.0  # the sign of a zero does depend on the order
            tile *= step / UNIT
            yield part, tile

    def _tiles(self) -> Iterator[tuple[slice, slice, slice]]:
        """Whole rows, or parts of a long one: the rows, the columns and the part of the tensor."""
        width = self.columns
        for rows in parts_of(self.rows, max(1, BLOCK_VALUES // width)):
            for columns in parts_of(width):
                last = (rows.stop - 1) * width + columns.stop
                yield rows, columns, slice(rows.start * width + columns.start, last)


class LowRank(Packed):
    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.aggregation.rank is not None

    @cached_property
    def forms(self) -> list[Whole]:
        rank, number = self.task.aggregation.rank or 0, self.occasion.round
        forms, stored, by_rows = [], self.head.kept.get(BASES, np.empty(0)), number % 2 == 1
        for index, spec in enumerate(self.head.layout.tensors):
            form = self.form(spec)
            if shape := as_matrix(spec, rank):
                sent, kept = shape if by_rows else shape[::-1]
                label = b"%d %d" % (number, index)
                directions, stored = stored[: rank * kept], stored[rank * kept :]
                form = Projected(rank * sent, form.bits, *shape, rank, by_rows, label, directions)
            forms.append(form)
        return forms

    def kept(self) -> Mapping[str, Floats]:
        size = sum(form.count for form in self.forms if isinstance(form, Projected))
        return {BASES: np.zeros(size)}

    def decode(self, declared: Declared, blocks: Blocks) -> Mean:
        self._totals: list[Numbers] = []
        mean = super().decode(declared, blocks)
        if self._totals:
            np.concatenate(self._totals, out=mean.weights.kept[BASES])
        return mean

    def opened(self, index: int, total: Numbers, step: float) -> Iterator[tuple[slice, Floats]]:
        if isinstance(self.forms[index], Projected):
            self._totals.append(total)
        return super().opened(index, total, step)


def as_matrix(spec: TensorSpec, rank: int) -> tuple[int, int] | None:
    """The squarest way to fold a parameter, if that rank at least halves its numbers."""
    if not is_compressed(spec) or len(spec.shape) < 2 or not spec.size:
        return None
    heights = accumulate(spec.shape[:-1], lambda height, extent: height * extent)
    rows, columns = min(((height, spec.size // height) for height in heights), key=sum)
    saves = rank * (rows + columns) <= spec.size
    return (rows, columns) if saves and max(rows, columns) <= MAX_LENGTH else None
