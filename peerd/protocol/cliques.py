"""The largest set of members that can all reach each other."""

from collections.abc import Iterator, Mapping, Set
from itertools import islice

from peerd.membership.seats import MemberId

MAX_CLIQUES = 256  # each missing link can double their number


def largest_clique(
    members: Set[MemberId], links: Mapping[MemberId, Set[MemberId]]
) -> tuple[MemberId, ...]:
    """Ties go to the lowest ids, so members that see the same links choose the same."""
    if all(len(links[member] & members) == len(members) - 1 for member in members):
        return tuple(sorted(members))
    mutual = {a: {b for b in links[a] & members if a in links[b] and a != b} for a in members}

    def extend(  # Bron and Kerbosch's search, with a pivot
        chosen: tuple[MemberId, ...], open_: set[MemberId], closed: set[MemberId]
    ) -> Iterator[tuple[MemberId, ...]]:
        if not open_ and not closed:
            yield tuple(sorted(chosen))
            return
        pivot = max(sorted(open_ | closed), key=lambda member: len(mutual[member] & open_))
        for member in sorted(open_ - mutual[pivot]):
            yield from extend((*chosen, member), open_ & mutual[member], closed & mutual[member])
            open_.remove(member)
            closed.add(member)

    cliques = islice(extend((), set(members), set()), MAX_CLIQUES)
    return min(cliques, key=lambda clique: (-len(clique), clique))
