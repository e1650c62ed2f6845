"""What every topology says."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MemberId


@dataclass(frozen=True)
class Topology(ABC):
    """Every member derives the same from the same roster."""

    roster: tuple[MemberId, ...]
    hub: MemberId | None  # outside the roster, and with nothing to add

    gathers: ClassVar[bool] = True  # whether an owner sends each block's sum to the others

    @abstractmethod
    def serves(self, ring: Ring) -> bool: ...

    @abstractmethod
    def owners(self, block: int) -> tuple[MemberId, ...]:
        """Who gets everyone's share of this block."""

    @property
    def forwarders(self) -> tuple[MemberId, ...]:
        """If there are any, the others talk only to them, and they pass small messages on."""
        return ()

    def neighbours(self, me: MemberId) -> tuple[MemberId, ...]:
        if self.forwarders and me not in self.forwarders:
            return self.forwarders
        return tuple(member for member in self.roster if member != me)

    def next_hop(self, me: MemberId, to: MemberId) -> MemberId:
        return to if to in self.neighbours(me) else self.forwarders[0]

    def onward(self, me: MemberId, sender: MemberId) -> tuple[MemberId, ...]:
        """Whom `me` passes a message on to."""
        return tuple(m for m in self.neighbours(me) if m != sender and me in self.forwarders)

    def speaks_for(self, sender: MemberId, member: MemberId) -> bool:
        return member in self.roster and (sender == member or sender in self.forwarders)
