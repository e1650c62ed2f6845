"""Round 0 as one sum: the first weights from one member, then everyone's table statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from peerd.aggregation.apply import BadMean
from peerd.aggregation.codecs.base import Blocks, Codec, Declared, Encoding, Mean, Terms
from peerd.aggregation.codecs.wide import SCALE, Wide
from peerd.aggregation.ring import Ring, Words
from peerd.membership.seats import MemberId
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Bytes, Weights, tensor_specs


@dataclass(frozen=True)
class Setup:
    """What a member brings to round 0."""

    first: Weights  # canonical
    model_digest: bytes
    statistics: Sequence[float]
    # Set when the owner passed on an earlier task's sums, so that no site adds its own again.
    inherited: bool = False
    attached: frozenset[int] = frozenset()  # the tensors of `first` that came with the task
    added: int = 0  # statistics at the end that the earlier task lacked, and all sites add up

    @property
    def given(self) -> int:
        """How many of the statistics, at the start, came with the task."""
        return len(self.statistics) - self.added if self.inherited else 0

    @property
    def discloses(self) -> bool:
        return len(self.statistics) > self.given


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


@dataclass(frozen=True)
class FirstWeights(Codec[Setup, Mean]):
    """The donor declares the digest of its weights. They travel unless all hold them already."""

    layout: ModelLayout
    donor: MemberId
    own: Setup | None  # a hub has none
    finite: bool  # whether parameters must be
    donates: bool = True
    held: Weights | None = None

    @property
    def ring(self) -> Ring:
        return Ring(self._weight_words + self._statistics.ring.size, np.dtype("<u4"))

    def declare(self, values: Setup) -> bytes:
        return values.model_digest if self.donates else b""

    def encode(self, values: Setup, terms: Terms) -> Encoding:
        def blocks() -> Iterator[Words]:
            words, donates = np.zeros(self.ring.size, np.uint32), terms.me == self.donor
            if donates and self.held is None:
                words.view(np.uint8)[: self.layout.weight_bytes] = values.first.weight_bytes
            own = [
                value * (donates or at >= values.given)
                for at, value in enumerate(values.statistics)
            ]
            words[self._weight_words :] = self._statistics.words(own, terms)
            yield from (words[block] for block in terms.blocks)

        return Encoding(blocks())

    def decode(self, declared: Declared, blocks: Blocks) -> Mean:
        first, rest = self.held.canonical() if self.held else Weights.blank(self.layout), []
        for block, words in blocks:
            if self.held is None:
                unfilled = first.weight_bytes[4 * block.start : 4 * block.stop]
                unfilled[:] = words.view(np.uint8)[: len(unfilled)]
            rest.append((block, words[max(self._weight_words - block.start, 0) :].copy()))
        first.statistics[:] = self._statistics.decode(declared, rest)
        if first.digests()[1] != declared[self.donor]:
            raise BadMean("the first weights are not those that their donor pledged")
        if self.own is not None:
            self._check(self.own, first)
        return Mean(first)

    @property
    def _weight_words(self) -> int:
        return 1 if self.held else -(-self.layout.weight_bytes // 4)  # no sum is empty

    @property
    def _statistics(self) -> Wide:
        return Wide(self.layout.statistics)

    def _check(self, own: Setup, first: Weights) -> None:
        """Before signing: the donor has no say in what the owner attached to the task."""
        for index, spec in enumerate(self.layout.tensors):
            ours, theirs = (each.arrays[index].view(np.uint8) for each in (own.first, first))
            if index in own.attached and not np.array_equal(ours, theirs):
                fault = "is not the one that came with the task"
            elif self.finite and spec.parameter and not np.isfinite(first.read(index)).all():
                fault = "of the first weights is not finite"
            else:
                continue
            raise BadMean(f"tensor '{spec.name}' {fault}", {self.donor})
        if not np.allclose(
            first.statistics[: own.given], own.statistics[: own.given], 0, 1 / SCALE
        ):
            raise BadMean("the table statistics are not those that came with the task")
