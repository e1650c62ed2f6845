"""Counts and sums, exactly, at a fixed scale in a wide ring, so that no bound is declared.

They are masked in that ring before they are cut into limbs: sums of bare limbs would show carries.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from peerd.aggregation.codecs.base import Blocks, Codec, Declared, Encoding, Terms
from peerd.aggregation.ring import Ring, Words

LIMBS = 20  # of 16 bits, each in a 32-bit word, so that their sums cannot wrap
MAX_VALUE = 2.0**180
SCALE = 1 << 128
_MODULUS = 1 << 16 * LIMBS


@dataclass(frozen=True)
class Wide(Codec[Sequence[float], list[float]]):
    count: int

    @property
    def ring(self) -> Ring:
        return Ring(LIMBS * self.count, np.dtype("<u4"))

    def encode(self, values: Sequence[float], terms: Terms) -> Encoding:
        def blocks() -> Iterator[Words]:
            words = self.words(values, terms)
            yield from (words[block] for block in terms.blocks)

        return Encoding(blocks())

    def words(self, values: Sequence[float], terms: Terms) -> Words:
        masked = zip(values, terms.shares_of_zero(2 * LIMBS), strict=False)
        numbers = ((round(Fraction(value) * SCALE) + mask) % _MODULUS for value, mask in masked)
        limbs = b"".join(number.to_bytes(2 * LIMBS, "little") for number in numbers)
        return np.frombuffer(limbs, "<u2").astype("<u4")

    def decode(self, declared: Declared, blocks: Blocks) -> list[float]:
        rows = np.concatenate([words for _, words in blocks]).reshape(-1, LIMBS).tolist()
        numbers = (sum(limb << 16 * place for place, limb in enumerate(row)) for row in rows)
        return [((number + _MODULUS // 2) % _MODULUS - _MODULUS // 2) / SCALE for number in numbers]
