"""Slices of any size. A member that owns the share f moves 1 + (n-2)f vectors each way."""

from functools import cached_property

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MemberId
from peerd.protocol.sum.topologies.base import Topology


class ByCapacity(Topology):
    def serves(self, ring: Ring) -> bool:
        return self.slices is not None

    def owners(self, block: int) -> tuple[MemberId, ...]:
        return (self._turns[block % len(self._turns)],)

    @cached_property
    def forwarders(self) -> tuple[MemberId, ...]:
        forwarded = self.slices is not None and self.slices.forwarded
        return tuple(member for member, _ in self._shares) if forwarded else ()

    @property
    def _shares(self) -> list[tuple[MemberId, int]]:
        assert self.slices is not None
        pairs = zip(self.roster, self.slices.shares, strict=True)
        return [(member, share) for member, share in pairs if share]

    @cached_property
    def _turns(self) -> list[MemberId]:
        """Each owner's turns are spread evenly, so that all links are busy from the start."""
        turns = [((k + 0.5) / share, m) for m, share in self._shares for k in range(share)]
        return [member for _, member in sorted(turns)]
