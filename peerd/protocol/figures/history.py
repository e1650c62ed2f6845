"""The pooled figures that a node holds, and passing them on to members that lack them."""

from collections.abc import Iterable, Iterator

from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import SignedTask
from peerd.protocol.effects import Outbox
from peerd.protocol.events import FigurePooled
from peerd.protocol.figures.messages import FigureStatus
from peerd.protocol.figures.record import Best, Figure, FigureSubject
from peerd.protocol.figures.storage import StoreFigure
from peerd.protocol.head import Head, Roster
from peerd.protocol.members import Members


class FigureHistory:
    """The cohort, the best scores and the newest. A figure counts here only once it is on disk."""

    def __init__(
        self,
        members: Members,
        signed_task: SignedTask,
        needed: int,
        outbox: Outbox,
        stored: Iterable[Figure],
    ) -> None:
        self._members, self._needed, self._outbox = members, needed, outbox
        self._version, self._digest = signed_task.version, signed_task.digest
        self.cohort: Figure | None = None
        self.newest: Figure | None = None
        self._best: Figure | None = None
        self.storing: set[Head | None] = set()
        self.signed_here = False  # whether this site's own signature is on one of them
        for figure in stored:
            if figure.subject.task_digest == self._digest:
                self._hold(figure)

    @property
    def roster(self) -> Roster | None:
        figure = self.cohort or self.newest
        return figure.roster if figure else None

    @property
    def scored(self) -> Head | None:
        return self.newest.subject.head if self.newest else None

    @property
    def best(self) -> Best | None:
        return self.newest.best if self.newest else None

    def lacks(self, head: Head | None) -> bool:
        """The cohort, for no head; or else scores as new as the head."""
        return self.cohort is None if head is None else head.outranks(self.scored)

    def subject(self, head: Head | None) -> FigureSubject:
        return (
            FigureSubject(self._digest, head, self.scored, self.best)
            if head
            else FigureSubject(self._digest)
        )

    def lacking_at(self, status: FigureStatus) -> Iterator[Figure]:
        """What a member has yet to get, the oldest first."""
        if self.cohort and not status.described:
            yield self.cohort
        for figure in (self._best if self._best is not self.newest else None, self.newest):
            if figure and figure.subject.head and figure.subject.head.outranks(status.newest):
                yield figure

    def receive(self, figure: Figure, marked: Roster | None) -> None:
        """`marked` is the roster that this site has revealed a seed for."""
        subject, roster = figure.subject, figure.roster
        if subject.task_digest != self._digest or not self._is_news(figure):
            return
        if self._members.me in roster and marked not in (None, roster):
            return
        if not figure.is_well_formed:
            raise PeerError("it sent a pooled figure that contradicts itself")
        digest = figure.digest()
        if self.suffice([m for m, vote in figure.votes.items() if self.signed(m, vote, digest)]):
            self.add(figure)

    def signed(self, member: MemberId, signature: bytes, digest: bytes) -> bool:
        registry = self._members.registry
        return registry.was_admitted(member, self._version) and registry.signed(
            member, signature, "figure", digest
        )

    def suffice(self, voters: Iterable[MemberId]) -> bool:
        """As many as commit a head, since a figure can end the task."""
        trainers = list(filter(self._members.trains, voters))
        return len(trainers) >= self._needed and any(map(self._members.admitted, trainers))

    def add(self, figure: Figure) -> None:
        head = figure.subject.head

        def stored(_: None) -> None:
            self.storing.remove(head)
            self._hold(figure)
            self._outbox.tell(FigurePooled(figure))

        if self._is_news(figure):
            self.storing.add(head)
            self._outbox.start(StoreFigure(figure), stored, lambda: self.storing.remove(head))

    def _is_news(self, figure: Figure) -> bool:
        head = figure.subject.head
        return (
            self.lacks(head) and head not in self.storing and self.roster in (None, figure.roster)
        )

    def _hold(self, figure: Figure) -> None:
        if not self.signed_here and (vote := figure.votes.get(self._members.me)):
            self.signed_here = self.signed(self._members.me, vote, figure.digest())
        if (head := figure.subject.head) is None:
            self.cohort = figure
        elif self.lacks(head):
            self.newest = figure
            if (best := figure.best) and best.head == head:
                self._best = figure
