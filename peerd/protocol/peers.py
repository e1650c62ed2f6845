"""What linked members have told this node: their statuses and their models."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from peerd.membership.keys import sha256
from peerd.membership.seats import MemberId
from peerd.protocol.messages import Status
from peerd.weights.layout import ModelLayout

CIRCLE_BYTES = 12
REMEMBERED_CIRCLES = 32


class Peers:
    """Only the round machine writes here. All that a member said is forgotten with its link."""

    def __init__(self, task_digest: bytes, me: MemberId) -> None:
        self._task_digest, self._me = task_digest, me
        self._circle: bytes | None = None
        self._circles: dict[bytes, frozenset[MemberId]] = {}  # our own, newest last
        self.linked: frozenset[MemberId] = frozenset()
        self.heard: dict[MemberId, Status] = {}  # whatever task they run
        self.statuses: dict[MemberId, Status] = {}  # of those that run this task
        self.relayed: Mapping[MemberId, Status] = {}  # by the hub
        self.layouts: dict[MemberId, ModelLayout] = {}

    @property
    def circle(self) -> bytes:
        """Names this node and its links together. It is the same at all members of a full mesh."""
        if self._circle is None:
            members = self.linked | {self._me}
            self._circle = sha256("".join(sorted(members)).encode())[:CIRCLE_BYTES]
            self._circles.pop(self._circle, None)
            self._circles[self._circle] = members
            if len(self._circles) > REMEMBERED_CIRCLES:
                del self._circles[next(iter(self._circles))]
        return self._circle

    def link_up(self, member: MemberId) -> None:
        self.linked, self._circle = self.linked | {member}, None

    def link_down(self, member: MemberId) -> None:
        self.linked, self._circle = self.linked - {member}, None
        for table in (self.heard, self.statuses, self.layouts):
            table.pop(member, None)

    def note(self, member: MemberId, status: Status) -> None:
        if not status.links:
            status = replace(status, links=self._links_of(member, status.circle))
        self.heard[member] = self.statuses[member] = status
        if status.task_digest != self._task_digest:
            del self.statuses[member]

    def _links_of(self, member: MemberId, circle: bytes) -> frozenset[MemberId]:
        """If they are not known, the member will tell them once it hears our own circle."""
        old = self.heard.get(member)
        if circle in self._circles and not (old and old.circle == circle and old.links):
            return self._circles[circle] - {member}
        return old.links if old else frozenset()

    def differing(self, own: ModelLayout | None) -> dict[MemberId, ModelLayout]:
        """The members whose model is known, and is not `own`."""
        return {
            member: theirs
            for member, status in self.statuses.items()
            if (theirs := self.layouts.get(member)) is not None
            and theirs.digest == status.layout != (own and own.digest)
        }

    def unknown(self, own: ModelLayout | None) -> list[MemberId]:
        """The members whose model is not `own`, and has yet to be asked for."""
        known = self.differing(own)
        usual = None, own and own.digest
        return [m for m, s in self.statuses.items() if s.layout not in usual and m not in known]

    def most_common(self) -> ModelLayout | None:
        """A hub has no model of its own, and goes with the largest group of members."""
        layouts = list(self.differing(None).values())
        counts = Counter(layout.digest for layout in layouts)
        return max(layouts, key=lambda each: (counts[each.digest], each.digest), default=None)

    def outvoting(self, own: ModelLayout, votes: list[bytes | None]) -> ModelLayout | None:
        """A model that more members have than `own`, by these digests."""
        counts, rivals = Counter(votes), self.differing(own).values()
        return next((r for r in rivals if counts[r.digest] > max(1, counts[own.digest])), None)
