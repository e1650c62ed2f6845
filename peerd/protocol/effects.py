"""What the round machine asks of its shell, and what it tells it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from peerd.errors import PeerdError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.head import Certificate, Head
from peerd.protocol.messages import BulkHeader, Message
from peerd.protocol.spent import Spent
from peerd.weights.values import Weights

# What a job may raise without it being a bug: a full disk, no memory, a spent budget.
JOB_ERRORS = (OSError, MemoryError, PeerdError)


@dataclass(frozen=True, slots=True)
class Send:
    to: tuple[MemberId, ...]
    message: Message


@dataclass(frozen=True, slots=True)
class SendBulk:
    to: tuple[MemberId, ...]
    header: BulkHeader
    payload: memoryview


@dataclass(frozen=True, slots=True)
class Unsend:
    """Bulk about this attempt need not go out any more."""

    subject: bytes


@dataclass(frozen=True, slots=True)
class Job:
    """Slow work. The shell runs `work` elsewhere, one job at a time, then calls back."""

    work: Callable[[], Any]
    done: Callable[[Any], None]
    failed: Callable[[Exception], None]
    paced: bool = False  # it makes bulk, so hold it back until the links have room


@dataclass(frozen=True, slots=True)
class Opened:
    """This node holds a round's result, which is not stored or committed yet."""

    round: int
    state: Weights


@dataclass(frozen=True, slots=True)
class Committed:
    certificate: Certificate
    share: float | None  # this site's part of the weight, if it opened the round itself
    idle: tuple[MemberId, ...] = ()  # those of the roster that trained nothing, if it knows


@dataclass(frozen=True, slots=True)
class AttemptFailed:
    round: int
    reason: str
    mean_refused: bool = False


Notice = Opened | Committed | AttemptFailed
Effect = Send | SendBulk | Unsend | Job | Notice


class RoundStore(Protocol):
    """The node's storage. The machine calls it only inside jobs.

    `baggage` is whatever the shell handed in with an update, such as its optimizer state.
    """

    def charge(self, baggage: object) -> None:
        """Book an update's privacy cost, before anything of it can be read."""

    def spend(self, spent: Spent) -> None: ...

    def store(self, head: Head, state: Weights, baggage: object) -> None: ...

    def commit(self, certificate: Certificate, state: Weights) -> None: ...

    def load(self, head: Head) -> Weights | None:
        """The head's state, if it is whole among the stored or the downloaded."""

    def keep(self, file: FileRef) -> bool:
        """Whether a task's file is whole among the stored or the downloaded."""

    def resume(self, file: FileRef, chunk_bytes: int) -> int:
        """How many chunks an earlier download left. A complete one is damaged, and is dropped."""

    def append(self, digest: bytes, data: bytes) -> None: ...

    def read(self, digest: bytes, offset: int, size: int) -> bytes | None: ...
