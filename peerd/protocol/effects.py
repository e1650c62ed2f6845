"""What the protocol asks of its driver, as plain data, in the manner of etcd raft's `Ready`."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from msgspec import Struct

from peerd.errors import PeerError
from peerd.membership.seats import MemberId

T = TypeVar("T")


class Bulk(IntEnum):
    """What a bulk frame carries."""

    SHARE = 0  # one member's masked block, for the block's owner
    SUM = 1  # the owner's sum of that block
    CHUNK = 2  # part of a file


_BULK_HEADER = struct.Struct("<32sBI")


class BulkHeader(NamedTuple):
    subject: bytes  # an attempt's id or a file's digest
    kind: Bulk
    number: int

    def encode(self) -> bytes:
        return _BULK_HEADER.pack(*self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            subject, kind, number = _BULK_HEADER.unpack(data)
            return cls(subject, Bulk(kind), number)
        except (struct.error, ValueError):
            raise PeerError("it sent a malformed block header") from None


@dataclass(frozen=True, slots=True)
class Send:
    to: tuple[MemberId, ...]
    message: Struct


@dataclass(frozen=True, slots=True)
class SendBulk:
    to: tuple[MemberId, ...]
    header: BulkHeader
    payload: memoryview


@dataclass(frozen=True, slots=True)
class Unsend:
    """Bulk about this attempt need not go out any more."""

    subject: bytes


@dataclass(frozen=True, eq=False)
class Job(Generic[T]):
    """Slow work with a result of type T. The driver runs one at a time, in order, and reports."""

    paced: ClassVar[bool] = False  # it makes bulk, so it is held back until the links have room
    then: Send | None = field(default=None, kw_only=True)  # goes out only if the job succeeds


class Computation(Job[T], ABC):
    """A job that touches no disk."""

    @abstractmethod
    def run(self) -> T: ...


class MachineEvent:
    """Something that the machine tells its node."""


@dataclass
class Effects:
    sends: list[Send | SendBulk | Unsend] = field(default_factory=list)  # at once, in order
    jobs: list[Job[Any]] = field(default_factory=list)
    events: list[MachineEvent] = field(default_factory=list)


class Outbox:
    """Gathers effects until the next step, and knows what is to happen when each job ends."""

    def __init__(self) -> None:
        self._effects = Effects()
        self._running: dict[Job[Any], tuple[Callable[[Any], None], Callable[[], None]]] = {}

    @property
    def has_effects(self) -> bool:
        return bool(self._effects.sends or self._effects.jobs or self._effects.events)

    def take(self) -> Effects:
        effects, self._effects = self._effects, Effects()
        return effects

    def send(self, to: Iterable[MemberId], message: Struct) -> None:
        if members := tuple(to):
            self._effects.sends.append(Send(members, message))

    def send_again(self, member: MemberId, earlier: Iterable[Send]) -> None:
        self._effects.sends += [Send((member,), s.message) for s in earlier if member in s.to]

    def send_bulk(self, to: Iterable[MemberId], header: BulkHeader, payload: memoryview) -> None:
        if members := tuple(to):
            self._effects.sends.append(SendBulk(members, header, payload.cast("B")))

    def unsend(self, subject: bytes) -> None:
        self._effects.sends.append(Unsend(subject))

    def tell(self, event: MachineEvent) -> None:
        self._effects.events.append(event)

    def start(self, job: Job[T], done: Callable[[T], None], failed: Callable[[], None]) -> None:
        self._running[job] = done, failed
        self._effects.jobs.append(job)

    def job_done(self, job: Job[T], result: T) -> None:
        self._running.pop(job)[0](result)

    def job_failed(self, job: Job[Any]) -> None:
        self._running.pop(job)[1]()
