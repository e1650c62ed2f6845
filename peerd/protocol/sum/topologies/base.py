"""What every topology says."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MAX_ROSTER, MemberId

WHOLE_SHARES = 4 * MAX_ROSTER
REPEAT_FANOUT = 8


class Slices(Struct, frozen=True):
    """How many of every `WHOLE_SHARES` blocks each member owns, in roster order."""

    shares: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(max_length=MAX_ROSTER)]
    forwarded: bool = False  # members with no slice talk to the owners only

    def fits(self, roster: tuple[MemberId, ...]) -> bool:
        return len(self.shares) == len(roster) and sum(self.shares) == WHOLE_SHARES


@dataclass(frozen=True)
class Topology(ABC):
    """Every member derives the same from the same roster."""

    roster: tuple[MemberId, ...]
    hub: MemberId | None  # outside the roster, and with nothing to add
    slices: Slices | None = None

    gathers: ClassVar[bool] = True  # whether an owner sends each block's sum to the others

    @abstractmethod
    def serves(self, ring: Ring) -> bool: ...

    @abstractmethod
    def owners(self, block: int) -> tuple[MemberId, ...]:
        """Who gets everyone's share of this block."""

    @property
    def forwarders(self) -> tuple[MemberId, ...]:
        """If there are any, the others talk only to them."""
        return ()

    @property
    def relay(self) -> MemberId | None:
        """The forwarder that passes small messages on between those who are none."""
        return self.forwarders[0] if self.forwarders else None

    def neighbours(self, me: MemberId) -> tuple[MemberId, ...]:
        if self.forwarders and me not in self.forwarders:
            return self.forwarders
        return tuple(member for member in self.roster if member != me)

    def some_neighbours(self, me: MemberId, turn: int) -> tuple[MemberId, ...]:
        """For what all hold and repeat: if all told all, that would grow as the roster's cube."""
        neighbours = self.neighbours(me)
        if len(neighbours) <= REPEAT_FANOUT or me == self.relay:
            return neighbours
        start = self.roster.index(me) + turn * REPEAT_FANOUT
        return tuple(neighbours[(start + k) % len(neighbours)] for k in range(REPEAT_FANOUT))

    def next_hop(self, me: MemberId, to: MemberId) -> MemberId:
        direct = not self.forwarders or me in self.forwarders or to in self.forwarders
        return to if direct else self.forwarders[0]

    def onward(self, me: MemberId, sender: MemberId) -> tuple[MemberId, ...]:
        """Whom `me` passes a message on to."""
        if me != self.relay or sender in self.forwarders:
            return ()
        return tuple(m for m in self.roster if m != sender and m not in self.forwarders)

    def speaks_for(self, sender: MemberId, member: MemberId) -> bool:
        relayed = sender == self.relay and member not in self.forwarders
        return member in self.roster and (sender == member or relayed)
