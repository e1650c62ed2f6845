"""The one roster over which all rounds of a linear model are summed."""

from peerd.membership.seats import MemberId
from peerd.protocol.head import Certificate, Roster
from peerd.protocol.spent import SpentMarks


class FitRoster:
    """A site's derivatives hardly change from step to step, so two rosters would give them away.

    The roster is that of the first sum of the task for which this site revealed its seed. Others
    can sign a head that names any roster, so a head stands in for a lost mark only if this site
    signed it too.
    """

    def __init__(self, me: MemberId, marks: SpentMarks) -> None:
        self._me, self._marks = me, marks
        self._head: Certificate | None = None

    def note_head(self, certificate: Certificate) -> None:
        self._head = certificate

    @property
    def pinned(self) -> Roster | None:
        signed = self._head.outcome.roster if self._head and self._me in self._head.votes else None
        return self._marks.first_roster or signed

    @property
    def excluded(self) -> bool:
        """Whether the fit began without this site."""
        roster = self._head.outcome.roster if self._head else None
        return roster is not None and (self._me not in roster or self.pinned not in (None, roster))

    @property
    def unknown(self) -> bool:
        """Whether this site may have been in a sum, and nothing says with whom."""
        may_have = self._marks.lost if self._head is None else not self.excluded
        return may_have and self.pinned is None
