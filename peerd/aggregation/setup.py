"""Round 0 as one sum: the first weights from one member, and everyone's table statistics.

Statistics are the same on every try, so they get a fixed scale in a wide ring and reveal no bound.
They are masked in that ring before they are cut into limbs: sums of bare limbs would show carries.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from peerd.aggregation.blueprint import Blueprint
from peerd.aggregation.fixed_point import BadMean
from peerd.aggregation.masks import Pairs, Stream, Words
from peerd.aggregation.state import State

LIMBS = 20  # of 16 bits, each in a 32-bit word, so that their sums cannot wrap
MAX_STATISTIC = 2.0**180
_RING, _SCALE = 1 << 16 * LIMBS, 1 << 128


@dataclass(frozen=True)
class Setup:
    """What a member brings to round 0."""

    first: State  # canonical
    model_digest: bytes
    statistics: Sequence[float]
    # Set when the owner passed on an earlier task's sums, so that no site adds its own again.
    inherited: bool = False

    @property
    def discloses(self) -> bool:
        return bool(self.statistics) and not self.inherited


def setup_size(blueprint: Blueprint) -> int:
    return _weight_words(blueprint) + LIMBS * blueprint.statistics


def encode_setup(setup: Setup, pairs: Pairs, context: bytes, *, donor: bool) -> Words:
    blueprint = setup.first.blueprint
    words = np.zeros(setup_size(blueprint), np.uint32)
    if donor:
        words.view(np.uint8)[: blueprint.weight_bytes] = setup.first.weight_bytes
    streams = [(1, Stream(secret, context, b"statistics")) for secret in pairs.added]
    streams += [(-1, Stream(secret, context, b"statistics")) for secret in pairs.subtracted]
    limbs = words[_weight_words(blueprint) :].reshape(-1, LIMBS)
    for row, value in zip(limbs, setup.statistics, strict=True):
        number = round(Fraction(value) * _SCALE) if donor or not setup.inherited else 0
        number += sum(sign * int.from_bytes(s.read(2 * LIMBS), "little") for sign, s in streams)
        row[:] = np.frombuffer((number % _RING).to_bytes(2 * LIMBS, "little"), "<u2")
    return words


def decode_setup(blueprint: Blueprint, blocks: Iterable[Words]) -> State:
    state = State.blank(blueprint)
    unfilled, rest = state.weight_bytes, bytearray()
    for block in blocks:
        taken = min(len(unfilled), block.nbytes)
        unfilled[:taken] = block.view(np.uint8)[:taken]
        unfilled = unfilled[taken:]
        rest += block.view(np.uint8)[taken:].tobytes()
    limbs = np.frombuffer(rest[-blueprint.weight_bytes % 4 :], "<u4").reshape(-1, LIMBS)
    for index, row in enumerate(limbs):
        number = sum(int(limb) << 16 * place for place, limb in enumerate(row))
        state.statistics[index] = ((number + _RING // 2) % _RING - _RING // 2) / _SCALE
    return state


def check_finite(first: State) -> None:
    for index, spec in enumerate(first.blueprint.tensors):
        if spec.parameter and not np.isfinite(first.read(index)).all():
            raise BadMean(f"tensor '{spec.name}' of the first weights is not finite")


def _weight_words(blueprint: Blueprint) -> int:
    return -(-blueprint.weight_bytes // 4)
