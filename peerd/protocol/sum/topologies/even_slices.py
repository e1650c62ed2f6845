"""An all-reduce: each member sums every n-th block, and sends 2(n-1)/n vectors in all."""

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MemberId
from peerd.protocol.sum.topologies.base import Topology


class EvenSlices(Topology):
    def serves(self, ring: Ring) -> bool:
        return True

    def owners(self, block: int) -> tuple[MemberId, ...]:
        """Slices interleave, so that all links are busy from the first blocks on."""
        return (self.roster[block % len(self.roster)],)
