"""What members say to each other about pooled figures, around the messages of a sum."""

from functools import cached_property
from typing import Annotated

from msgspec import Meta, Struct

from peerd.aggregation.totals import MAX_COUNTS, MAX_REALS
from peerd.membership.keys import Bytes32, Signature, sha256, statement
from peerd.membership.seats import MAX_ROSTER, MemberId
from peerd.membership.signed_task import Serial
from peerd.protocol.figures.record import Figure, FigureSubject
from peerd.protocol.head import Head, Roster
from peerd.protocol.sum.messages import AttemptId

Shape = tuple[Annotated[int, Meta(ge=1, le=MAX_REALS)], Annotated[int, Meta(ge=0, le=MAX_COUNTS)]]


class FigureOffer(Struct, frozen=True):
    """A member has its terms of this figure."""

    subject: FigureSubject
    shape: Shape
    holds_out: bool  # whether it has held-out samples


class FigureStatus(Struct, frozen=True, tag=True, kw_only=True):
    """Sent on every change and every beat, like `Status`."""

    task_digest: Bytes32
    serial: tuple[Serial, Serial]  # of the machine, and within it
    described: bool = False
    newest: Head | None = None  # the last whose scores it holds
    fixed: Roster | None = None  # the only roster that it sums with
    trainers: Roster | None = None  # who must be the roster's trainers
    offer: FigureOffer | None = None
    ticket: Bytes32 | None = None  # serves one attempt
    attempt: AttemptId | None = None


class FigureProposal(Struct, frozen=True, tag=True, dict=True):
    subject: FigureSubject
    shape: Shape
    roster: Roster
    holders: Annotated[tuple[MemberId, ...], Meta(max_length=MAX_ROSTER)]  # of held-out samples
    hub: MemberId | None
    tickets: Annotated[dict[MemberId, Bytes32], Meta(max_length=MAX_ROSTER + 1)]

    @cached_property
    def id(self) -> AttemptId:
        members = self.roster, self.holders, self.hub, sorted(self.tickets.items())
        return sha256(statement("figure proposal", (self.subject.plain(), self.shape, members)))

    @property
    def leader(self) -> MemberId:
        return self.hub or self.roster[0]


class FigureVote(Struct, frozen=True, tag=True):
    """A signature on the result, which its receiver has worked out too."""

    attempt: AttemptId
    member: MemberId
    signature: Signature


class HaveFigure(Struct, frozen=True, tag=True):
    figure: Figure


FigureMessage = FigureStatus | FigureProposal | FigureVote | HaveFigure
