"""The largest set of members that can all reach each other."""

from collections.abc import Mapping, Set
from functools import lru_cache

from peerd.membership.seats import MemberId

# The search runs between two messages. Random losses of links among 64 members need a few
# thousand steps; past this limit, the largest set found so far is taken.
MAX_SEARCH_STEPS = 50_000


def largest_clique(
    members: Set[MemberId], links: Mapping[MemberId, Set[MemberId]]
) -> tuple[MemberId, ...]:
    """Members that see the same links choose the same."""
    if all(len(links[member] & members) == len(members) - 1 for member in members):
        return tuple(sorted(members))
    mutual = {a: {b for b in links[a] & members if a in links[b] and a != b} for a in members}
    order = sorted(members, key=lambda member: (len(mutual[member]), member), reverse=True)
    bit = {member: 1 << place for place, member in enumerate(order)}
    best = _search(tuple(sum(bit[other] for other in mutual[member]) for member in order))
    return tuple(sorted(member for member in order if best & bit[member]))


@lru_cache(maxsize=256)
def _search(neighbours: tuple[int, ...]) -> int:
    """Branch and bound over sets held as bits, with a colouring as the bound (Tomita and Seki)."""
    best = steps = 0

    def extend(chosen: int, candidates: int) -> None:
        nonlocal best, steps
        steps += 1
        if chosen.bit_count() > best.bit_count():
            best = chosen
        for place, colour in reversed(_coloured(candidates, neighbours)):
            if chosen.bit_count() + colour <= best.bit_count() or steps > MAX_SEARCH_STEPS:
                return
            extend(chosen | 1 << place, candidates & neighbours[place])
            candidates ^= 1 << place

    extend(0, (1 << len(neighbours)) - 1)
    return best


def _coloured(candidates: int, neighbours: tuple[int, ...]) -> list[tuple[int, int]]:
    """Linked members get different colours, so a clique holds at most one of each."""
    coloured, colour = [], 0
    while free := candidates:
        colour += 1
        while free:
            place = (free & -free).bit_length() - 1
            coloured.append((place, colour))
            candidates ^= 1 << place
            free &= ~(neighbours[place] | 1 << place)
    return coloured
