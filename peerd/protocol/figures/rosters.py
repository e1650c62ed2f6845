"""The one roster of a task's pooled figures: how it is chosen, and what each member checks.

Two sums of the same data over different rosters would differ by one site's figures.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

from peerd.membership.seats import MAX_ROSTER, MemberId
from peerd.protocol.figures.messages import FigureProposal, FigureStatus
from peerd.protocol.head import Roster
from peerd.protocol.members import Members
from peerd.task.schema import Task

Statuses = Mapping[MemberId, FigureStatus]


class FigureRosters:
    def __init__(self, members: Members, task: Task) -> None:
        self._members, self._task = members, task

    def choose(self, own: FigureStatus, offering: Statuses, *, patient: bool) -> Roster | None:
        """`offering` have their terms of one figure. Some of the roster may not be among them.

        While `patient`, there is none until every seat that could be in it has an offer.
        """
        members = self._members
        concerning = (s.fixed for s in offering.values() if self._concerns(s.fixed))
        if fixed := own.fixed or _commonest(concerning):
            return fixed
        free = {member for member, status in offering.items() if status.fixed is None}
        trainers = own.trainers or _commonest(status.trainers for status in offering.values())
        seats = members.seats() if self._task.scheme != "local" else {}
        if trainers:
            free = {*trainers, *filter(members.evaluates, free)}
            seats = {member: seat for member, seat in seats.items() if seat.evaluator}
        if patient and seats.keys() - free:
            return None
        return tuple(sorted(free))[:MAX_ROSTER] or None

    def shortfall(self, roster: Roster, holders: Set[MemberId], *, scores: bool) -> str | None:
        """Why these members are too few to hide each other."""
        members, needed = self._members, self._task.min_peers
        if absent := set(self._task.aggregation.required) - set(map(members.registry.name, roster)):
            return f"the task requires {', '.join(sorted(absent))}"
        if sum(map(members.trains, roster)) < needed:
            return f"fewer than {needed} training sites take part"
        # The cohort, less the statistics of the training rows, describes the held-out rows.
        if len(holders) < needed and (scores or holders):
            return f"fewer than {needed} sites hold samples out"
        return None

    def objection(self, proposal: FigureProposal, own: FigureStatus) -> str | None:
        members, roster, hub, offer = self._members, proposal.roster, proposal.hub, own.offer
        holders, me = set(proposal.holders), members.me
        if offer is None or (proposal.subject, proposal.shape) != (offer.subject, offer.shape):
            return "the proposal is for another figure"
        if (
            list(roster) != sorted(set(roster))
            or me not in roster
            or proposal.tickets.keys() != {*roster, hub} - {None}
            or not holders <= set(roster)
            or (me in holders) != offer.holds_out
        ):
            return "the roster is malformed"
        if any(not members.admitted(member) or members.is_hub(member) for member in roster):
            return "the roster holds a seat that is not admitted here"
        if not (members.is_hub(hub) if hub else members.hub is None):
            return "only the task's hub may propose"
        if own.fixed not in (None, roster):
            return "this task's figures were already summed with another roster"
        if own.trainers not in (None, tuple(filter(members.trains, roster))):
            return "this task's statistics were summed with another roster"
        return self.shortfall(roster, holders, scores=offer.subject.head is not None)

    def _concerns(self, roster: Roster | None) -> bool:
        me = self._members.me
        return roster is not None and (me in roster or self._members.is_hub(me))


def _commonest(rosters: Iterable[Roster | None]) -> Roster | None:
    counts = Counter(filter(None, rosters))
    return max(counts, key=lambda roster: (counts[roster], roster), default=None)
