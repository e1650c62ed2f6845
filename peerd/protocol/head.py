"""Heads, and the signatures that commit one."""

from typing import Annotated

from msgspec import Meta, Struct, field

from peerd.membership.keys import Bytes32, Plain, Signature
from peerd.membership.seats import MAX_ROSTER, MemberId
from peerd.membership.signed_task import FileRef, Serial

Roster = Annotated[tuple[MemberId, ...], Meta(min_length=1, max_length=MAX_ROSTER)]


class Head(Struct, frozen=True, order=True):
    """One state of the shared model. Heads rank by their fields, in this order."""

    task: Serial  # the task's version
    round: Serial  # round 0 holds the first weights and the table statistics
    digest: Bytes32  # of the state's file
    model_digest: Bytes32  # of the weights in it

    def outranks(self, other: "Head | None") -> bool:
        return other is None or self > other

    def plain(self) -> Plain:
        return {
            "task": self.task,
            "round": self.round,
            "digest": self.digest,
            "model_digest": self.model_digest,
        }


class Outcome(Struct, frozen=True):
    """What a member signs once it has stored a round's result."""

    task_digest: Bytes32 = field(name="charter")
    head: Head
    file: FileRef
    roster: Roster

    def plain(self) -> Plain:
        return {
            "charter": self.task_digest,
            "head": self.head.plain(),
            "file": self.file.plain(),
            "roster": self.roster,
        }


class Certificate(Struct, frozen=True):
    """An outcome with its signatures. With `min_peers` of them, the round is committed."""

    outcome: Outcome
    votes: Annotated[dict[MemberId, Signature], Meta(max_length=MAX_ROSTER)]

    @property
    def head(self) -> Head:
        return self.outcome.head
