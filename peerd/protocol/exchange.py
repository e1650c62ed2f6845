"""Scatter and gather: each block has an owner, who sums it from everyone and sends the sum back."""

from dataclasses import dataclass

import numpy as np

from peerd.aggregation.masks import Words
from peerd.aggregation.robust import trimmed_mean
from peerd.aggregation.setup import setup_size
from peerd.aggregation.update import BLOCK_VALUES
from peerd.buffers import zero_bytes
from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.protocol.messages import Proposal
from peerd.task.aggregation import Aggregation
from peerd.weights.layout import ModelLayout


@dataclass(frozen=True)
class Plan:
    """How an attempt's vector is cut up. Every member derives the same from the proposal."""

    proposal: Proposal
    size: int
    dtype: np.dtype
    trim: float | None  # set for the trimmed mean

    @classmethod
    def of(cls, proposal: Proposal, layout: ModelLayout, settings: Aggregation) -> "Plan":
        if proposal.base is None:
            return cls(proposal, setup_size(layout), np.dtype("<u4"), None)
        if settings.kind == "robust":
            return cls(proposal, layout.size, np.dtype("<f4"), settings.trim)
        return cls(proposal, layout.size, np.dtype(f"<u{settings.bits // 8}"), None)

    @property
    def block_size(self) -> int:
        return min(BLOCK_VALUES, -(-self.size // len(self.proposal.roster)))

    @property
    def blocks(self) -> int:
        return -(-self.size // self.block_size)

    @property
    def gathers(self) -> bool:
        # An owner could put anything into its slice, so under trimming each computes all of it.
        return self.trim is None or self.proposal.hub is not None

    def block(self, number: int) -> slice:
        size = self.block_size
        return slice(number * size, min((number + 1) * size, self.size))

    def owners(self, number: int) -> tuple[MemberId, ...]:
        """Slices interleave, so that all links are busy from the first blocks on."""
        roster, hub = self.proposal.roster, self.proposal.hub
        if hub is not None:
            return (hub,)
        return (roster[number % len(roster)],) if self.gathers else roster

    def words(self, number: int, payload: memoryview) -> Words:
        """A peer's block, once its number and length are checked."""
        part = self.block(number)
        if number >= self.blocks or len(payload) != (part.stop - part.start) * self.dtype.itemsize:
            raise PeerError("it sent a block of the wrong number or size")
        return np.frombuffer(payload, self.dtype)


class Exchange:
    """The masked sum, as it fills. A repeated block changes nothing."""

    def __init__(self, plan: Plan, me: MemberId) -> None:
        self.plan = plan
        self.total: Words = zero_bytes(plan.size * plan.dtype.itemsize).view(plan.dtype)
        self.progress = 0
        self._me = me
        self._open = set(range(plan.blocks))
        self._senders: dict[int, set[MemberId]] = {}
        self._held: dict[int, list[Words]] = {}

    @property
    def complete(self) -> bool:
        return not self._open

    def add_share(self, sender: MemberId, number: int, words: Words) -> bool:
        """Returns whether this completed the block."""
        roster = self.plan.proposal.roster
        if sender not in roster or self._me not in self.plan.owners(number):
            raise PeerError("it sent a share to a member that does not own the block")
        if number not in self._open or sender in self._senders.setdefault(number, set()):
            return False
        self._senders[number].add(sender)
        self.progress += 1
        block = self.total[self.plan.block(number)]
        if self.plan.trim is None:
            block += words
        else:
            self._held.setdefault(number, []).append(words.copy())
        if len(self._senders[number]) < len(roster):
            return False
        if self.plan.trim is not None:
            block[:] = trimmed_mean(self._held.pop(number), self.plan.trim)
        del self._senders[number]
        self._open.remove(number)
        return True

    def set_sum(self, number: int, words: Words) -> None:
        if number in self._open:
            self._open.remove(number)
            self.total[self.plan.block(number)] = words
            self.progress += 1

    def awaited(self) -> set[MemberId]:
        """Who holds us up. An owner is not blamed while shares are missing here too."""
        roster = set(self.plan.proposal.roster)
        own = [number for number in self._open if self._me in self.plan.owners(number)]
        if own:
            return roster - self._senders.get(min(own), set())
        return {owner for number in self._open for owner in self.plan.owners(number)}


def payload_of(words: Words) -> memoryview:
    return words.view(np.uint8).data
