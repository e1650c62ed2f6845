"""What this node adds to the next sum, and the rule that none of it is opened twice."""

from collections.abc import Callable
from dataclasses import dataclass

from peerd.aggregation.codecs.base import Unsent
from peerd.aggregation.codecs.first import Setup
from peerd.aggregation.update import Update
from peerd.membership.keys import sha256
from peerd.protocol.effects import Outbox
from peerd.protocol.events import Order, TimeCalled
from peerd.protocol.fit_roster import FitRoster
from peerd.protocol.head import Certificate, Head, Roster
from peerd.protocol.members import Members
from peerd.protocol.spent import Leftover, Mark, Spent, SpentMarks
from peerd.protocol.storage import TrainerRecord
from peerd.task.linear import LinearModel
from peerd.task.schema import Task
from peerd.weights.values import Weights

REORDER_SECONDS = 1.0  # after an update that could not be used


@dataclass
class Contribution:
    values: Update | Setup
    record: TrainerRecord | None = None
    unsent: Unsent | None = None  # what the last committed round left
    digest: bytes | None = None  # of the update, with the head that it is from
    earlier: Mark | None = None  # it was in this sum, so it may enter only one just like it
    paying: bool = False
    paid: bool = False


class Contributions:
    """Orders updates, and holds the one that is to be summed.

    An order has a fresh salt whenever an update from its head may have been opened, and an update
    that equals an opened one is not taken. It also says what the last opened one left unsent.
    """

    def __init__(
        self,
        task: Task,
        members: Members,
        marks: SpentMarks,
        random: Callable[[int], bytes],
        *,
        resumed: bool,
    ) -> None:
        self._task, self._members, self._marks, self._random = task, members, marks, random
        self.fit = FitRoster(members.me, marks) if isinstance(task.model, LinearModel) else None
        self.setup: Setup | None = None
        self.order: Order | None = None
        self.own: Contribution | None = None
        self.forgotten: int | None = None  # a round that this site was in and has no mark of
        self._unsent: Unsent | None = None
        self._told: Order | None = None
        self._hurried = self._booking = False
        # With the record lost, a name that no trainer knows makes each drop the work that it holds.
        unknown = marks.lost and task.aggregation.carries_work and not marks.carried.snapshot
        self._carried = Leftover(random(16).hex()) if unknown else marks.carried
        # A home that was restored from a backup looks like any other, and would repeat its updates.
        self._may_repeat = resumed or marks.lost
        self._repeated: bytes | None = None
        self._order_at = self._pinned_until = 0.0

    @property
    def pinned(self) -> Roster | None:
        """Sums of the same values over two rosters would differ by one site's."""
        if self.fit:
            return self.fit.pinned
        if self._discloses:
            return self._marks.statistics_roster
        return self.own.earlier.roster if self.own and self.own.earlier else None

    @property
    def withholds_statistics(self) -> bool:
        if self.fit:
            return self.fit.unknown
        return self._discloses and self._marks.statistics_unknown

    def prepare(self, setup: Setup | None) -> None:
        self.setup = setup
        gives = self._members.trains(self._members.me) and not self.withholds_statistics
        self.own = Contribution(setup) if setup and gives else None

    def offer(self, order: Order, update: Update, record: TrainerRecord, now: float) -> bool:
        """Returns false for an update that was opened before.

        Only training with no randomness in it repeats an earlier round's update twice. That update
        may be summed again, with the same members, weights and bounds, and so to the same words.
        """
        digest = update.checksum and sha256(order.head.model_digest, update.checksum)
        mark = self._marks.of_update(digest) if self._task.secure else None
        if mark is not None:
            this_round = (mark.task, mark.round) == (order.head.task, order.head.round + 1)
            available = all(map(self._members.admitted, mark.roster))
            if this_round or digest != self._repeated or not available:
                self._repeated = digest
                self.decline(now)
                return False
            self._pinned_until = now + self._task.aggregation.straggler_seconds
        self.own = Contribution(update, record, self._unsent, digest, mark)
        return True

    def decline(self, now: float) -> None:
        self.order, self.own, self._may_repeat = None, None, True
        self._order_at = now + REORDER_SECONDS

    def step(
        self, head: Head | None, weights: Weights | None, now: float, *, finished: bool
    ) -> None:
        """While the node is in no attempt."""
        if self.order is not None and self.order.finished != finished:
            # Scores that came late ran patience out, or those of the next round renewed it.
            self.order = self.own = None
        if head is None or weights is None:
            if self.own is None:
                self.prepare(self.setup)
        elif self.own is not None and self.own.earlier and now > self._pinned_until:
            self.decline(now)
        elif self.order is None and now >= self._order_at and not self._booking:
            # A task that is published again starts as before, and would repeat opened updates.
            rerun = head.task > 1 and head.round == 0
            again = rerun or self._may_repeat or self._marks.reaches(head.round + 1)
            shared = self._task.scheme != "local"
            salt = int.from_bytes(self._random(7), "little") | 1 if again and shared else 0
            self.order = Order(head, weights, salt, finished, self._carried)

    def direct(self, outbox: Outbox, *, may_start: bool, hurry: bool) -> None:
        """Tell a prepared trainer of each order once, and at most once that time is called."""
        if (order := self.order) is None or self.own is not None:
            return
        if order is not self._told:
            if order.finished or may_start:
                self._told, self._hurried = order, False
                outbox.tell(order)
        elif hurry and not self._hurried:
            self._hurried = True
            outbox.tell(TimeCalled())

    def order_again(self) -> None:
        self._told = None

    def note_spent(self) -> None:
        """No order follows before `note_booked`, since it must say what became of the update."""
        self._booking = self.own is not None
        self.own = self.order = None

    def note_booked(self, spent: Spent | None) -> None:
        """With none, the mark could not be written and the seed stays secret."""
        self._booking, self._carried = False, spent.carried if spent else self._carried

    def note_refused(self) -> None:
        """The rest of a refused mean's update would get the next one refused too."""
        self._carried = Leftover(self._carried.snapshot)

    def note_summed(self, unsent: Unsent | None, *, fresh: bool) -> None:
        """A round with this site in it has committed; `fresh` if with an update of this run."""
        self._unsent = unsent
        self._may_repeat &= not fresh

    def note_committed(self) -> None:
        self.own = self.order = self.setup = self._told = None

    def note_head(self, certificate: Certificate | None) -> None:
        if self.fit and certificate:
            self.fit.note_head(certificate)
        if certificate and self._task.aggregation.carries_work:
            number, roster = certificate.head.round, certificate.outcome.roster
            # The home is from a backup, and the work that it holds has been opened since.
            if self._members.me in roster and self._marks.forgot(number, roster):
                self._carried = Leftover(self._random(16).hex())

    def note_proven(self, number: int, roster: Roster) -> None:
        """A peer has proven a head above ours."""
        if self._members.me in roster and self._marks.forgot(number, roster):
            self.forgotten, self._may_repeat = number, True

    @property
    def _discloses(self) -> bool:
        return self._task.secure and self.setup is not None and self.setup.discloses
