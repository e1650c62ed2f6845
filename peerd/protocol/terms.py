"""An attempt's terms, once every pledge is in, and the arithmetic that follows from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation import masks
from peerd.aggregation.apply import Successor
from peerd.aggregation.dither import LARGEST_GROWTH, Dither
from peerd.aggregation.fixed_point import BadFirstWeights, BadMean, FixedPoint, Rounding, TooLarge
from peerd.aggregation.masks import Masks, Pairs, Words
from peerd.aggregation.robust import decode_plain, encode_plain
from peerd.aggregation.setup import Setup, check_first, decode_setup, encode_setup
from peerd.aggregation.update import Update, is_idle
from peerd.membership.keys import sha256, statement
from peerd.membership.seats import MemberId
from peerd.protocol.exchange import Plan, payload_of
from peerd.protocol.messages import Pledge
from peerd.protocol.spent import Mark
from peerd.task.model import ExternalModel
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

Carry = NDArray[np.float32]


@dataclass
class Contribution:
    """What this node has to add to the next sum."""

    content: Update | Setup
    baggage: object = None
    carried: Carry | None = None  # 16 bits: the rounding error of earlier rounds
    digest: bytes | None = None  # of the update, with the head that it is from
    earlier: Mark | None = None  # it was in this sum, so it may enter only one just like it
    charged: bool = False


@dataclass(frozen=True)
class Terms:
    task: Task
    plan: Plan
    layout: ModelLayout
    head: Weights | None
    pledges: Mapping[MemberId, Pledge]  # in roster order
    donor: MemberId  # of the first weights

    @cached_property
    def context(self) -> bytes:
        """Every mask and confirmation is bound to this."""
        pledges = [pledge.plain() for pledge in self.pledges.values()]
        return sha256(statement("terms", (self.plan.proposal.id, pledges)))

    @property
    def declared(self) -> bytes:
        return sha256(statement("declared", [(p.weight, p.bounds) for p in self.pledges.values()]))

    def share(self, member: MemberId) -> float:
        return self.pledges[member].weight / sum(p.weight for p in self.pledges.values())

    def idle(self) -> tuple[MemberId, ...]:
        pledges = self.pledges.items()
        return tuple(m for m, p in pledges if p.bounds and is_idle(self.layout, p.bounds))

    def culprits(self, refusal: BadMean) -> set[MemberId]:
        """Those whose own pledge shows that they caused it."""
        if isinstance(refusal, BadFirstWeights):
            return {self.donor}
        if not isinstance(refusal, TooLarge):
            return set()
        bounds = {member: pledge.bounds[refusal.tensor] for member, pledge in self.pledges.items()}
        largest = {member for member, bound in bounds.items() if bound == max(bounds.values())}
        explains = LARGEST_GROWTH * 2.0 ** max(bounds.values()) > refusal.change
        return largest if explains and len(largest) < len(bounds) else set()

    def digest_of(self, total: Words) -> bytes:
        return sha256(self.context, payload_of(total))

    def rounding(self, carried: Carry | None, entropy: bytes) -> Rounding | None:
        if self.plan.dtype.itemsize != 2:
            return None
        generator = np.random.default_rng(int.from_bytes(entropy, "little"))
        left = np.zeros(self.plan.size, np.float32)
        return Rounding(generator, left.copy() if carried is None else carried, left)

    def masked_blocks(
        self,
        me: MemberId,
        content: Update | Setup,
        seed: bytes,
        pairs: Pairs,
        rounding: Rounding | None,
        dither_secret: bytes,
    ) -> Iterator[Words]:
        """Lazily, so that masking, sending and summing overlap."""
        mask = masks.masking(seed, pairs, self.context) if self.task.secure else Masks()
        blocks = map(self.plan.block, range(self.plan.blocks))
        if isinstance(content, Setup):
            words = encode_setup(content, pairs, self.context, donor=me == self.donor)
            yield from (mask.apply(words[block]) for block in blocks)
            return
        assert self.head is not None
        if self.plan.trim is not None:
            yield from (encode_plain(self.head, content, block) for block in blocks)
            return
        codec, share = self._fixed_point(), self.share(me)
        limit = self.task.aggregation.max_update
        dither = Dither(dither_secret, limit) if self.task.secure else None
        for block in blocks:
            yield mask.apply(codec.encode(self.head, content, share, block, rounding, dither))

    def open(self, total: Words, seeds: Mapping[MemberId, bytes], own: Setup | None) -> Weights:
        """The next state. `total` is left masked, for a member that has to finish from it."""
        mask = masks.unmasking(seeds.values(), self.context) if self.task.secure else Masks()
        blocks = map(self.plan.block, range(self.plan.blocks))
        if self.head is None:
            state = decode_setup(self.layout, (mask.apply(total[b].copy()) for b in blocks))
            if state.digests()[1] != self.pledges[self.donor].first_weights:
                raise BadMean("the first weights are not those that their donor pledged")
            if own is not None:  # a script may mean its infinities
                check_first(own, state, finite=not isinstance(self.task.model, ExternalModel))
            return state
        decode = decode_plain if self.plan.trim is not None else self._fixed_point().decode
        successor = Successor(self.head, self.task.aggregation)
        for block in blocks:
            words = mask.apply(total[block].copy())
            for index, part, place in self.layout.segments(block.start, block.stop):
                successor.move(index, part, decode(index, words[place]))
        return successor.state

    def _fixed_point(self) -> FixedPoint:
        declared = zip(*(pledge.bounds for pledge in self.pledges.values()), strict=True)
        return FixedPoint(self.layout, list(map(max, declared)), 8 * self.plan.dtype.itemsize)
