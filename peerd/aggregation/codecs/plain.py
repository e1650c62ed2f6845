"""Updates as plain float32, for the trimmed mean. It needs each in the clear, so it is not private.

Yin and others (2018), "Byzantine-robust distributed learning: towards optimal statistical rates".
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from peerd.aggregation.codecs.base import Blocks, Declarations, Encoding, Terms, UpdateCodec
from peerd.aggregation.ring import Ring, Words
from peerd.aggregation.update import Update, change
from peerd.task.schema import Task
from peerd.weights.values import Floats


class Plain(UpdateCodec):
    """Floats, because one member's huge bound would ruin everyone's fixed point."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.aggregation.kind == "robust"

    @property
    def ring(self) -> Ring:
        combine = partial(trimmed_mean, trim=self.task.aggregation.trim)
        return Ring(self.head.layout.size, np.dtype("<f4"), combine)

    def encode(self, values: Update, terms: Terms) -> Encoding:
        return Encoding(self._words(values, block) for block in terms.blocks)

    def means(self, roster: Declarations, blocks: Blocks) -> Iterator[tuple[int, slice, Floats]]:
        for block, words in blocks:
            for index, part, place in self.head.layout.segments(block.start, block.stop):
                yield index, part, words[place].astype(np.float64)

    def _words(self, update: Update, block: slice) -> Words:
        words = np.empty(block.stop - block.start, np.float32)
        for index, part, place in self.head.layout.segments(block.start, block.stop):
            with np.errstate(over="ignore"):
                words[place] = change(self.head, update.local, index, part)
        return words


def trimmed_mean(blocks: Sequence[Words], trim: float) -> Words:
    """Per entry, drop the share `trim` of values at each end, at least one. NaN sorts last."""
    dropped = min(max(1, int(trim * len(blocks) + 1e-9)), (len(blocks) - 1) // 2)
    kept = np.sort(np.stack(blocks), axis=0)[dropped : len(blocks) - dropped]
    total = np.zeros(kept.shape[1])
    with np.errstate(invalid="ignore", over="ignore"):
        for row in kept:  # one by one, so that every CPU adds in the same order
            total += row
        return (total / len(kept)).astype(np.float32)
