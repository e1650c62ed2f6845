"""What linked members have told this node: their statuses and their models."""

from collections import Counter
from collections.abc import Mapping

from peerd.membership.seats import MemberId
from peerd.protocol.messages import Status
from peerd.weights.layout import ModelLayout


class Peers:
    """Only the round machine writes here. All that a member said is forgotten with its link."""

    def __init__(self, task_digest: bytes) -> None:
        self._task_digest = task_digest
        self.linked: frozenset[MemberId] = frozenset()
        self.heard: dict[MemberId, Status] = {}  # whatever task they run
        self.statuses: dict[MemberId, Status] = {}  # of those that run this task
        self.relayed: Mapping[MemberId, Status] = {}  # by the hub
        self.layouts: dict[MemberId, ModelLayout] = {}

    def link_up(self, member: MemberId) -> None:
        self.linked |= {member}

    def link_down(self, member: MemberId) -> None:
        self.linked -= {member}
        for table in (self.heard, self.statuses, self.layouts):
            table.pop(member, None)

    def note(self, member: MemberId, status: Status) -> None:
        self.heard[member] = self.statuses[member] = status
        if status.task_digest != self._task_digest:
            del self.statuses[member]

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
