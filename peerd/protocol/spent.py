"""What this site has revealed its seed for, so that none of it enters another sum."""

from msgspec import Struct

from peerd.membership.keys import Bytes32
from peerd.membership.signed_task import SignedTask
from peerd.protocol.head import Roster
from peerd.protocol.messages import Proposal
from peerd.protocol.sum.messages import Pledge

NEWEST_MARKS = 128
FIRST_ROUND_MARKS = 32  # kept for longer, since a task that is published again starts there


class Mark(Struct, frozen=True):
    """One sum that this site let be opened."""

    task: int  # the task's version
    round: int
    roster: Roster
    update: bytes | None = None  # its digest; none for round 0, or an update of zero
    terms: bytes | None = None  # a digest of all weights and bounds, which decide the rounding


class Leftover(Struct, frozen=True):
    """What this site's last revealed update left behind, for a trainer that goes on from it."""

    snapshot: str = ""  # the trainer's name for that update
    rest: str | None = None  # the name of the stored part that was not sent


class Spent(Struct, frozen=True):
    """Stored before a seed is revealed. It bars the update, and lets a restart finish the round."""

    proposal: Proposal
    pledges: tuple[Pledge, ...]  # in roster order
    digest: Bytes32  # what every member confirmed
    seed: Bytes32
    marks: tuple[Mark, ...] = ()  # of this sum and earlier ones; the first release kept none
    carried: Leftover = Leftover()


class SpentMarks:
    """The sums that this site let be opened, in this task and earlier ones.

    `lost` says that the stored marks were damaged during this task.
    """

    def __init__(self, task: SignedTask, spent: Spent | None, *, lost: bool) -> None:
        self._task, self.marks, self.lost = task.version, spent.marks if spent else (), lost
        self.carried = Leftover()
        if spent and spent.proposal.task_digest == task.digest:
            self.carried = spent.carried
            if not spent.marks:
                self.add(spent.proposal)

    def add(
        self, proposal: Proposal, update: bytes | None = None, terms: bytes | None = None
    ) -> None:
        marks = (*self.marks, Mark(self._task, proposal.round, proposal.roster, update, terms))
        early = [mark for mark in marks[:-NEWEST_MARKS] if mark.round <= 1]
        self.marks = (*early[-FIRST_ROUND_MARKS:], *marks[-NEWEST_MARKS:])

    def of_update(self, digest: bytes | None) -> Mark | None:
        return next((m for m in reversed(self.marks) if digest and m.update == digest), None)

    def reaches(self, round: int) -> bool:
        return any(mark.round >= round for mark in self._of_task())

    def forgot(self, round: int, roster: Roster) -> bool:
        """For a sum that this site is known to have been in."""
        return not self.lost and (round, roster) not in {
            (mark.round, mark.roster) for mark in self._of_task()
        }

    @property
    def statistics_roster(self) -> Roster | None:
        return next((mark.roster for mark in self._of_task() if mark.round == 0), None)

    @property
    def first_roster(self) -> Roster | None:
        return next((mark.roster for mark in self._of_task()), None)

    @property
    def statistics_unknown(self) -> bool:
        """Whether the statistics may have been summed, and nothing says with whom."""
        return self.statistics_roster is None and (self.lost or self.reaches(1))

    def _of_task(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.task == self._task]
