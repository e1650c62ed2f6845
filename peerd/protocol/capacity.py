"""Who can be in a roster with whom, and how large a slice each of them should own."""

import heapq
import statistics
from collections.abc import Mapping, Sequence, Set

from peerd.membership.seats import MemberId
from peerd.protocol.cliques import largest_clique
from peerd.protocol.messages import Status
from peerd.protocol.sum.topologies.base import WHOLE_SHARES, Slices

MEMBERS_PER_OWNER = 8  # at most, where links are missing; or one member could slow all the others
WORTHWHILE = 0.8  # of the time with even slices; a smaller gain may be noise in the rates
SLACK = 0.75  # of the slowest member's time, below which slices are spread evenly

Links = Mapping[MemberId, Set[MemberId]]


def widest_roster(
    pool: Set[MemberId], links: Links, limits: Mapping[MemberId, int]
) -> tuple[MemberId, ...]:
    """The largest linked group, and with it those who are linked to enough willing owners."""
    roster = list(largest_clique(pool, links))
    owners = set(roster)
    for member in sorted(pool - owners, key=lambda m: (-len(links[m] & pool), m)):
        reached = {owner for owner in owners & links[member] if member in links[owner]}
        willing = sum(limits[owner] for owner in reached) >= WHOLE_SHARES
        if willing and len(roster) < MEMBERS_PER_OWNER * len(reached):
            roster.append(member)
            owners = reached
    return tuple(sorted(roster))


def plan_slices(roster: Sequence[MemberId], statuses: Mapping[MemberId, Status]) -> Slices | None:
    """None where even slices do as well. A member that has no rate yet is taken to be usual."""
    size, own = len(roster), [statuses[member] for member in roster]
    cut_off = {m for a in roster for b in set(roster) - statuses[a].links - {a} for m in (a, b)}
    limits = {k: own[k].max_slice for k, member in enumerate(roster) if member not in cut_off}
    if not limits:
        return None
    usual = statistics.median([status.rate for status in own if status.rate] or [1])
    rates = [status.rate or usual for status in own]
    shares = water_fill(rates, limits)
    may_be_even = not cut_off and min(limits.values()) * size >= WHOLE_SHARES
    even = seconds_per_byte(WHOLE_SHARES / size, min(rates), size)
    uneven = max(
        seconds_per_byte(share, rate, size) for share, rate in zip(shares, rates, strict=True)
    )
    return None if may_be_even and uneven > WORTHWHILE * even else Slices(shares, bool(cut_off))


def water_fill(rates: Sequence[float], limits: Mapping[int, int]) -> tuple[int, ...]:
    """Each share goes to the member that it delays least, of those that `limits` names.

    Limits give way only if they do not add up to a whole.
    """
    shares, floor = [0] * len(rates), SLACK / min(rates)

    def rank(index: int) -> tuple[bool, float, int, int]:
        share = shares[index] + 1
        seconds = max(seconds_per_byte(share, rates[index], len(rates)), floor)
        return share > limits[index], seconds, share, index

    queue = sorted(map(rank, limits))
    for _ in range(WHOLE_SHARES):
        index = queue[0][-1]
        shares[index] += 1
        heapq.heapreplace(queue, rank(index))
    return tuple(shares)


def seconds_per_byte(share: float, rate: float, members: int) -> float:
    """Of the vector, at a member with this share and rate."""
    return (1 + (members - 2) * share / WHOLE_SHARES) / rate
