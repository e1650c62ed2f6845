"""Updates as 32-bit fixed point, scaled for each tensor by the largest declared bound."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from peerd.aggregation.apply import BadMean
from peerd.aggregation.codecs.base import Blocks, Declarations, Encoding, Terms, UpdateCodec
from peerd.aggregation.dither import LARGEST_GROWTH, Dither
from peerd.aggregation.ring import Ring, Words
from peerd.aggregation.update import Update, change
from peerd.task.schema import Task
from peerd.weights.values import Floats

ROUNDING_MARGIN = 512  # for all members' rounding together

Rounding = Callable[
    [Floats, float, slice], Floats
]  # values, their scale, their place in the vector


class FixedPoint32(UpdateCodec):
    """Each tensor's largest bound maps to a quarter of the ring; half of it would wrap."""

    bits = 32

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.aggregation.bits == cls.bits

    @property
    def ring(self) -> Ring:
        return Ring(self.head.layout.size, np.dtype(f"<u{self.bits // 8}"))

    def encode(self, values: Update, terms: Terms) -> Encoding:
        return Encoding(self.rounded(values, terms, lambda exact, *_: np.rint(exact, out=exact)))

    def rounded(self, update: Update, terms: Terms, rounding: Rounding) -> Iterator[Words]:
        head, roster = self.head, Declarations.read(terms.declared)
        share, scales, unsigned = roster.shares()[terms.me], self._scales(roster), self.ring.dtype
        dither = Dither(terms.secret, self.task.aggregation.max_update)
        for block in terms.blocks:
            words = np.empty(block.stop - block.start, f"<i{unsigned.itemsize}")
            for index, part, place in head.layout.segments(block.start, block.stop):
                if self.task.secure:
                    exact = dither.change(head, update, index, part)
                else:
                    exact = change(head, update.local, index, part, index in update.irregular)
                exact *= share * scales[index]
                whole = slice(block.start + place.start, block.start + place.stop)
                words[place] = rounding(exact, scales[index], whole)
            yield words.view(unsigned)

    def means(self, roster: Declarations, blocks: Blocks) -> Iterator[tuple[int, slice, Floats]]:
        layout, scales = self.head.layout, self._scales(roster)
        limit = LARGEST_GROWTH * 2 ** (self.bits - 2) + ROUNDING_MARGIN
        for block, words in blocks:
            for index, part, place in layout.segments(block.start, block.stop):
                signed = words[place].view(f"<i{words.itemsize}")
                if signed.max() > limit or signed.min() < -limit:
                    name = layout.tensors[index].name
                    raise BadMean(
                        f"tensor '{name}' is outside the bounds that the members declared"
                    )
                mean = signed.astype(np.float64)
                mean *= 1.0 / scales[index]
                yield index, part, mean

    def _scales(self, roster: Declarations) -> list[float]:
        return [math.ldexp(1.0, self.bits - 2 - bound) for bound in roster.largest_bounds()]
