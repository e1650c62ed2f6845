"""A hub sums every block, and members need a link to it alone."""

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MemberId
from peerd.protocol.sum.topologies.base import Topology


class Hub(Topology):
    def serves(self, ring: Ring) -> bool:
        return self.hub is not None

    def owners(self, block: int) -> tuple[MemberId, ...]:
        return self.forwarders

    @property
    def forwarders(self) -> tuple[MemberId, ...]:
        return (self.hub,) if self.hub else ()
