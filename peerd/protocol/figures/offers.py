"""This site's terms of pooled figures, and the rule that each is summed in one way only."""

from dataclasses import dataclass

from peerd.aggregation.totals import Totals
from peerd.protocol.figures.history import FigureHistory
from peerd.protocol.figures.messages import FigureOffer
from peerd.protocol.figures.record import FigureMark
from peerd.protocol.figures.storage import RestoredFigures
from peerd.protocol.head import Head, Roster
from peerd.task.study import Study


@dataclass(frozen=True)
class OwnTerms:
    head: Head | None  # none for the cohort
    totals: Totals
    holds_out: bool


class Offers:
    """Terms that were marked are never replaced, even if the trainer now gives others."""

    def __init__(self, study: Study, history: FigureHistory, restored: RestoredFigures) -> None:
        self._study, self._history, self._lost = study, history, restored.marks_lost
        self.marked: Roster | None = None
        self._terms: dict[bool, OwnTerms] = {}  # by whether they are scores
        self._marked_heads: dict[bool, Head | None] = {}
        for mark in restored.marks:
            self.note_mark(mark)

    @property
    def fixed(self) -> Roster | None:
        return self.marked or self._history.roster

    @property
    def withholds(self) -> bool:
        """Whether terms may have been summed, and nothing says with whom.

        Others can sign a figure that names any roster, so only one that this site signed says so.
        """
        return self._lost and self.marked is None and not self._history.signed_here

    def add(self, terms: OwnTerms) -> None:
        scores = terms.head is not None
        if (scores, terms.head) not in self._marked_heads.items():
            self._terms[scores] = terms

    def note_mark(self, mark: FigureMark) -> None:
        scores = mark.head is not None
        if (scores, mark.head) in self._marked_heads.items():
            return  # its sum may linger while the terms of the next head come
        self.marked, self._marked_heads[scores] = mark.roster, mark.head
        self._terms[scores] = OwnTerms(mark.head, mark.own, mark.holds_out)

    def due(self, head: Head) -> list[Head | None]:
        """What is still to be summed at this head, the cohort first."""
        wanted = [None] * self._study.describe + [head] * self._study.evaluate
        return [each for each in wanted if self._history.lacks(each)]

    def has(self, head: Head) -> bool:
        return self._next(head) is not None

    def offer(self, head: Head) -> FigureOffer | None:
        if (terms := self._next(head)) is None or self._history.storing:
            return None
        return FigureOffer(self._history.subject(terms.head), terms.totals.shape, terms.holds_out)

    def totals(self, offer: FigureOffer) -> Totals:
        return self._terms[offer.subject.head is not None].totals

    def _next(self, head: Head) -> OwnTerms | None:
        for due in self.due(head)[:1]:
            if (terms := self._terms.get(due is not None)) and terms.head == due:
                return terms
        return None
