"""A pooled figure's totals: the reals in the wide ring, and then each count as one word."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from peerd.aggregation.codecs.base import Blocks, Codec, Declared, Encoding, Terms
from peerd.aggregation.codecs.wide import Wide
from peerd.aggregation.ring import Ring, Words
from peerd.aggregation.totals import Totals


@dataclass(frozen=True)
class FigureCodec(Codec[Totals, Totals]):
    reals: int
    counts: int

    @property
    def ring(self) -> Ring:
        return Ring(Wide(self.reals).ring.size + self.counts, np.dtype("<u4"))

    def encode(self, values: Totals, terms: Terms) -> Encoding:
        def blocks() -> Iterator[Words]:
            reals = Wide(self.reals).words(values.reals, terms)
            words = np.concatenate([reals, np.array(values.counts, "<u4")])
            yield from (words[block] for block in terms.blocks)

        return Encoding(blocks())

    def decode(self, declared: Declared, blocks: Blocks) -> Totals:
        wide, words = Wide(self.reals), np.concatenate([words for _, words in blocks])
        reals = slice(0, wide.ring.size)
        return Totals(wide.decode(declared, [(reals, words[reals])]), words[reals.stop :].tolist())
