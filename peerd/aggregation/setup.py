"""Round 0 as one sum: the first weights from one member, and everyone's table statistics.

Statistics are the same on every try, so they get a fixed scale in a wide ring and reveal no bound.
They are masked in that ring before they are cut into limbs: sums of bare limbs would show carries.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from peerd.aggregation.fixed_point import BadFirstWeights, BadMean
from peerd.aggregation.masks import Pairs, Stream, Words
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Bytes, Weights, tensor_specs

LIMBS = 20  # of 16 bits, each in a 32-bit word, so that their sums cannot wrap
MAX_STATISTIC = 2.0**180
_RING, _SCALE = 1 << 16 * LIMBS, 1 << 128


@dataclass(frozen=True)
class Setup:
    """What a member brings to round 0."""

    first: Weights  # canonical
    model_digest: bytes
    statistics: Sequence[float]
    # Set when the owner passed on an earlier task's sums, so that no site adds its own again.
    inherited: bool = False
    attached: frozenset[int] = frozenset()  # the tensors of `first` that came with the task

    @property
    def discloses(self) -> bool:
        return bool(self.statistics) and not self.inherited


def setup_size(layout: ModelLayout) -> int:
    return _weight_words(layout) + LIMBS * layout.statistics


def encode_setup(setup: Setup, pairs: Pairs, context: bytes, *, donor: bool) -> Words:
    layout = setup.first.layout
    words = np.zeros(setup_size(layout), np.uint32)
    if donor:
        words.view(np.uint8)[: layout.weight_bytes] = setup.first.weight_bytes
    streams = [(1, Stream(secret, context, b"statistics")) for secret in pairs.added]
    streams += [(-1, Stream(secret, context, b"statistics")) for secret in pairs.subtracted]
    limbs = words[_weight_words(layout) :].reshape(-1, LIMBS)
    for row, value in zip(limbs, setup.statistics, strict=True):
        number = round(Fraction(value) * _SCALE) if donor or not setup.inherited else 0
        number += sum(sign * int.from_bytes(s.read(2 * LIMBS), "little") for sign, s in streams)
        row[:] = np.frombuffer((number % _RING).to_bytes(2 * LIMBS, "little"), "<u2")
    return words


def decode_setup(layout: ModelLayout, blocks: Iterable[Words]) -> Weights:
    state = Weights.blank(layout)
    unfilled, rest = state.weight_bytes, bytearray()
    for block in blocks:
        taken = min(len(unfilled), block.nbytes)
        unfilled[:taken] = block.view(np.uint8)[:taken]
        unfilled = unfilled[taken:]
        rest += block.view(np.uint8)[taken:].tobytes()
    limbs = np.frombuffer(rest[-layout.weight_bytes % 4 :], "<u4").reshape(-1, LIMBS)
    for index, row in enumerate(limbs):
        number = sum(int(limb) << 16 * place for place, limb in enumerate(row))
        state.statistics[index] = ((number + _RING // 2) % _RING - _RING // 2) / _SCALE
    return state


def check_first(own: Setup, opened: Weights, *, finite: bool) -> None:
    """Before signing: the donor has no say in what the owner attached to the task."""
    for index, spec in enumerate(opened.layout.tensors):
        ours, theirs = (state.arrays[index].view(np.uint8) for state in (own.first, opened))
        if index in own.attached and not np.array_equal(ours, theirs):
            raise BadFirstWeights(f"tensor '{spec.name}' is not the one that came with the task")
        if finite and spec.parameter and not np.isfinite(opened.read(index)).all():
            raise BadFirstWeights(f"tensor '{spec.name}' of the first weights is not finite")
    if own.inherited and not np.allclose(opened.statistics, own.statistics, 0, 1 / _SCALE):
        raise BadMean("the table statistics are not those that came with the task")


def take_attached(first: Weights, file: Bytes) -> frozenset[int]:
    """Put the task's own weights into `first`, in its types. Returns the tensors covered."""
    stored = tensor_specs(file)
    covered = {i: stored[t.name] for i, t in enumerate(first.layout.tensors) if t.name in stored}
    if not any(given.size for given in covered.values()):
        return frozenset()
    attached = Weights(file, ModelLayout(tuple(covered.values())))
    for source, (index, given) in enumerate(covered.items()):
        if given.shape != (spec := first.layout.tensors[index]).shape:
            raise ValueError(f"the task's weights give '{spec.name}' the shape {list(given.shape)}")
        if given.dtype == spec.dtype:
            first.arrays[index][:] = attached.arrays[source]
        else:
            first.write(index, slice(None), attached.read(source))
    return frozenset(covered)


def _weight_words(layout: ModelLayout) -> int:
    return -(-layout.weight_bytes // 4)
