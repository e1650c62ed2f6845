"""A pooled figure, and the signatures that let it be passed on."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from peerd.aggregation.totals import MAX_POOLED_REAL, Totals
from peerd.membership.keys import Bytes32, Plain, Signature, sha256, statement
from peerd.membership.seats import MAX_ROSTER, MemberId
from peerd.protocol.head import Head, Roster

Kind = Literal["describe", "scores"]


class Best(Struct, frozen=True):
    """The trained head with the lowest pooled loss so far."""

    head: Head
    loss: Annotated[float, Meta(ge=-1e300, le=1e300)]

    def plain(self) -> Plain:
        return self.head.plain(), self.loss.hex()


class FigureSubject(Struct, frozen=True):
    """What is summed. Scores name what came before, so all who sum them share one history."""

    task_digest: Bytes32
    head: Head | None = None  # the one that is scored; none for the cohort
    previous: Head | None = None  # the last that was scored
    best: Best | None = None  # of those before

    @property
    def kind(self) -> Kind:
        return "describe" if self.head is None else "scores"

    def plain(self) -> Plain:
        parts = self.head, self.previous, self.best
        return self.task_digest, *(part.plain() if part else None for part in parts)


class Figure(Struct, frozen=True):
    """The newest scores alone say which round is the best, and whether patience has run out."""

    subject: FigureSubject
    roster: Roster
    totals: Totals  # scores start with the samples, the targets counted, and their loss
    votes: Annotated[dict[MemberId, Signature], Meta(max_length=MAX_ROSTER)] = {}

    @property
    def is_well_formed(self) -> bool:
        has_loss = self.subject.head is None or len(self.totals.reals) > 2
        in_roster = self.votes.keys() <= set(self.roster)
        return has_loss and in_roster and self.totals.is_within(MAX_POOLED_REAL)

    @property
    def loss(self) -> float | None:
        reals = self.totals.reals
        is_scored = self.subject.head is not None and len(reals) > 2 and reals[1] >= 1
        return reals[2] / reals[1] if is_scored else None

    @property
    def best(self) -> Best | None:
        head, before, loss = self.subject.head, self.subject.best, self.loss
        if head is None or head.round == 0 or loss is None or (before and before.loss <= loss):
            return before
        return Best(head, loss)

    def exhausts(self, patience: int | None) -> bool:
        head, best = self.subject.head, self.best
        return bool(patience and head and best and head.round - best.head.round >= patience)

    def digest(self) -> bytes:
        totals = [value.hex() for value in self.totals.reals], self.totals.counts
        return sha256(statement("figure", (self.subject.plain(), self.roster, totals)))


class FigureMark(Struct, frozen=True):
    """Stored before a seed is revealed. Another try must sum these terms over this roster."""

    head: Head | None
    roster: Roster
    own: Totals
    holds_out: bool
