"""Topologies: who sums which block, and who forwards. A new kind is a file, listed here."""

from peerd.aggregation.ring import Ring
from peerd.membership.seats import MemberId
from peerd.protocol.sum.topologies.base import Slices, Topology
from peerd.protocol.sum.topologies.by_capacity import ByCapacity
from peerd.protocol.sum.topologies.even_slices import EvenSlices
from peerd.protocol.sum.topologies.everyone import Everyone
from peerd.protocol.sum.topologies.hub import Hub

TOPOLOGIES: list[type[Topology]] = [Hub, Everyone, ByCapacity, EvenSlices]  # the first that serves


def choose_topology(
    roster: tuple[MemberId, ...], hub: MemberId | None, ring: Ring, slices: Slices | None = None
) -> Topology:
    return next(each for kind in TOPOLOGIES if (each := kind(roster, hub, slices)).serves(ring))
