"""The node's storage as the round machine sees it, and the jobs that use it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from peerd.membership.signed_task import FileRef
from peerd.protocol.effects import Job
from peerd.protocol.figures.record import Figure, FigureMark
from peerd.protocol.head import Certificate, Head
from peerd.protocol.spent import Spent
from peerd.weights.rest import Rest
from peerd.weights.values import Weights

CHUNK_BYTES = 1 << 18

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class TrainerRecord:
    """What a trainer hands in beside its weights."""

    local: Path | None  # its optimizer, data position and random state
    cost: list[float]  # under privacy for each record
    snapshot: str = ""  # its name for these weights


class RoundStore(Protocol):
    """Each write is durable when it returns."""

    def charge(self, cost: list[float]) -> None:
        """Book an update's privacy cost, or raise."""

    def keep_rest(self, name: str, rest: Rest) -> None: ...

    def spend(self, spent: Spent) -> None:
        """From here on, the only rest is the one that `spent` names."""

    def store(self, head: Head, weights: Weights, local: Path | None) -> None: ...

    def commit(self, certificate: Certificate, weights: Weights) -> None: ...

    def mark_figure(self, mark: FigureMark) -> None: ...

    def store_figure(self, figure: Figure) -> None: ...

    def load(self, head: Head) -> Weights | None:
        """The head's weights, if they are whole among the stored or the downloaded."""

    def keep(self, file: FileRef) -> bool:
        """Whether a task's file is whole among the stored or the downloaded."""

    def resume(self, file: FileRef, chunk_bytes: int) -> int:
        """How many chunks an earlier download left. A complete one is damaged, and is dropped."""

    def append(self, digest: bytes, data: bytes) -> None: ...

    def read(self, digest: bytes, offset: int, size: int) -> bytes | None: ...


class DiskJob(Job[T], ABC):
    @abstractmethod
    def run(self, store: RoundStore) -> T: ...


@dataclass(frozen=True, eq=False)
class Spend(DiskJob[None]):
    """Pay for an update, mark it as spent, or both: whatever must precede its release."""

    unpaid: TrainerRecord | None
    spent: Spent | None = None
    rest: Rest | None = None  # it counts once `spent` names it, so the two change as one

    def run(self, store: RoundStore) -> None:
        if self.unpaid is not None:
            store.charge(self.unpaid.cost)
        if self.spent is not None:
            if self.rest is not None and self.spent.carried.rest is not None:
                store.keep_rest(self.spent.carried.rest, self.rest)
            store.spend(self.spent)


@dataclass(frozen=True, eq=False)
class StoreCandidate(DiskJob[None]):
    head: Head
    weights: Weights
    local: Path | None

    def run(self, store: RoundStore) -> None:
        store.store(self.head, self.weights, self.local)


@dataclass(frozen=True, eq=False)
class Commit(DiskJob[None]):
    certificate: Certificate
    weights: Weights

    def run(self, store: RoundStore) -> None:
        store.commit(self.certificate, self.weights)


@dataclass(frozen=True, eq=False)
class Inspect(DiskJob[Weights | int | None]):
    """How many chunks of a file are there. For a whole one, the head's weights or else none."""

    file: FileRef
    head: Head | None  # none for a file of the task

    def run(self, store: RoundStore) -> Weights | int | None:
        if self.head is None and store.keep(self.file):
            return None
        weights = store.load(self.head) if self.head else None
        return weights or store.resume(self.file, CHUNK_BYTES)


@dataclass(frozen=True, eq=False)
class Append(DiskJob[None]):
    digest: bytes
    chunks: list[bytes]

    def run(self, store: RoundStore) -> None:
        store.append(self.digest, b"".join(self.chunks))


@dataclass(frozen=True, eq=False)
class ReadChunk(DiskJob[bytes | None]):
    paced = True
    digest: bytes
    number: int
    held: Weights | None  # the head comes from memory, where no disk fault can have touched it

    def run(self, store: RoundStore) -> bytes | None:
        offset = self.number * CHUNK_BYTES
        if self.held is not None:
            return self.held.data[offset : offset + CHUNK_BYTES].tobytes()
        return store.read(self.digest, offset, CHUNK_BYTES)
