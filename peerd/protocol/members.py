"""Who this node is, and who may take part in its task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from peerd.membership.registry import Registry
from peerd.membership.seats import Identity, MemberId, Seat


@dataclass(frozen=True)
class Members:
    """A reading of the registry, which learns of claims and revocations by itself."""

    identity: Identity
    registry: Registry
    hub: str | None  # the name of its seat
    allowed: Callable[[MemberId], bool]  # by this site's own policy

    @property
    def me(self) -> MemberId:
        return self.identity.id

    def is_hub(self, member: MemberId) -> bool:
        return self.hub is not None and self.registry.name(member) == self.hub

    def evaluates(self, member: MemberId) -> bool:
        credential = self.registry.members.get(member)
        return credential is not None and credential.seat.evaluator

    def trains(self, member: MemberId) -> bool:
        return not (self.is_hub(member) or self.evaluates(member))

    def admitted(self, member: MemberId) -> bool:
        return self.registry.admitted(member) and (member == self.me or self.allowed(member))

    def trainers(self) -> set[MemberId]:
        """All whose seats could be in a roster, whatever this site's policy says."""
        return set(filter(self.trains, filter(self.registry.admitted, self.registry.members)))

    def seats(self) -> dict[MemberId, Seat]:
        """Those that are in force, claimed or not, but for the hub's."""
        registry = self.registry
        seats = registry.issued | {member: claim.seat for member, claim in registry.members.items()}
        return {m: s for m, s in seats.items() if m not in registry.revoked and s.name != self.hub}

    def missing(self, names: Iterable[str], roster: Iterable[MemberId]) -> list[str]:
        """Those of the names that no member of the roster bears."""
        return sorted(set(names).difference(map(self.registry.name, roster))) if names else []

    def names(self, members: Iterable[MemberId]) -> str:
        return self.registry.names(members)

    def donor(self, roster: Iterable[MemberId]) -> MemberId:
        """Who gives the first weights: the owner, whose seat expired as it founded the swarm.

        Without it, the seat that expires first. No member can choose that date, as it can its id.
        """
        return min(roster, key=lambda member: (self.registry.members[member].seat.expires, member))
