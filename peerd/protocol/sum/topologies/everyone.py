"""Every member gets every block. For the trimmed mean, where an owner could falsify its slice."""

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MemberId
from peerd.protocol.sum.topologies.base import Topology


class Everyone(Topology):
    gathers = False

    def serves(self, ring: Ring) -> bool:
        return ring.combine is not None

    def owners(self, block: int) -> tuple[MemberId, ...]:
        return self.roster
