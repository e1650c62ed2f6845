"""The round machine's storage, in a node's home. Every method may be slow, and runs in a job."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import hashes

from peerd.aggregation.state import State
from peerd.membership.charter import Charter, FileRef
from peerd.protocol.effects import Spent
from peerd.protocol.head import Certificate, Head
from peerd.protocol.report import Problem
from peerd.store import checkpoints
from peerd.store.checkpoints import CERTIFICATE, LOCAL, Checkpoint, checkpoint_of, read_state
from peerd.store.files import make_folder, sync, write_atomically
from peerd.store.home import Home
from peerd.store.records import Damaged, write_record

READ_BYTES = 1 << 22

Stamp = tuple[Head, list[tuple[int, int]]]  # with the size and time of each file


@dataclass(frozen=True)
class Baggage:
    """What a trainer hands in beside its weights."""

    local: Path | None
    cost: list[float]


class DiskVault:
    def __init__(
        self, home: Home, charter: Charter, keep: int, charge: Callable[[list[float]], None]
    ) -> None:
        self._home, self._charter, self._keep, self._charge = home, charter, keep, charge
        self.damaged: list[str] = []
        self._stamp: Stamp | None = None

    def restore(self, genuine: Callable[[Certificate], bool]) -> tuple[Certificate, State] | None:
        """The newest whole round of this task. Damaged ones are set aside, for peers to replace."""
        for checkpoint in self._committed():
            with suppress(Damaged):
                certificate, state = checkpoint.open()
                if genuine(certificate):
                    self._stamp = self._stamp_of(certificate.head)
                    # A lower `keep_rounds` must free a full disk, on which nothing can commit.
                    checkpoints.prune(self._home, certificate.head, self._keep)
                    return certificate, state
            self.damaged.append(f"round {checkpoint.round}")
            aside = checkpoint.folder.with_name("damaged")  # the last one, for inspection
            shutil.rmtree(aside, ignore_errors=True)
            checkpoint.folder.rename(aside)
        return None

    def problems(self) -> Iterator[Problem]:
        if self.damaged:
            yield Problem(
                "checkpoint_damaged",
                f"The checkpoint of {self.damaged[-1]} was damaged, and is being or has been"
                " replaced.",
                "Check the disk. This warning goes with the next restart.",
            )

    def scrub(self, certificate: Certificate, state: State) -> None:
        """If anything has touched the head's files, write them again from memory."""
        head = certificate.head
        if self._stamp and self._stamp[0] == head and self._stamp != self._stamp_of(head):
            if self.load(head) is None:
                self.damaged.append(f"round {head.round}")
                self.store(head, state, None)
            self.commit(certificate, state)

    def charge(self, baggage: object) -> None:
        assert isinstance(baggage, Baggage)
        self._charge(baggage.cost)

    def spend(self, spent: Spent) -> None:
        write_record(self._home.spent, spent)

    def store(self, head: Head, state: State, baggage: object) -> None:
        checkpoint = checkpoint_of(self._home, head)
        make_folder(checkpoint.folder)
        if isinstance(baggage, Baggage) and baggage.local is not None and baggage.local.exists():
            sync(baggage.local)
            baggage.local.replace(checkpoint.folder / LOCAL)
        write_atomically(checkpoint.weights, state.data.data)

    def commit(self, certificate: Certificate, state: State) -> None:
        head = certificate.head
        checkpoint = checkpoint_of(self._home, head)
        if not checkpoint.weights.exists():
            self.store(head, state, None)
        if not (local := checkpoint.folder / LOCAL).exists():
            # This site sat the round out, so its optimizer is where it was.
            earlier = (older.folder / LOCAL for older in self._committed())
            if source := next((path for path in earlier if path.exists()), None):
                _link_or_copy(source, local)
        write_record(checkpoint.folder / CERTIFICATE, certificate)
        self._stamp = self._stamp_of(head)
        checkpoints.prune(self._home, head, self._keep)

    def load(self, head: Head) -> State | None:
        checkpoint = checkpoint_of(self._home, head)
        for path in (checkpoint.weights, self._partial(head.digest)):
            try:
                state = read_state(path, head)
            except (FileNotFoundError, ValueError):
                continue
            _settle(path, checkpoint.weights)
            return state
        return None

    def keep(self, file: FileRef) -> bool:
        for path in (self._home.file(file.digest), self._partial(file.digest)):
            if path.exists() and path.stat().st_size == file.size and _digest(path) == file.digest:
                _settle(path, self._home.file(file.digest))
                return True
        return False

    def resume(self, file: FileRef, chunk_bytes: int) -> int:
        partial = self._partial(file.digest)
        for other in make_folder(self._home.files).glob("*.part"):
            if other != partial:
                other.unlink()
        size = partial.stat().st_size if partial.exists() else 0
        chunks = size // chunk_bytes if size < file.size else 0
        with open(partial, "ab") as stream:
            stream.truncate(chunks * chunk_bytes)
        return chunks

    def append(self, digest: bytes, data: bytes) -> None:
        with open(self._partial(digest), "ab") as stream:
            stream.write(data)

    def read(self, digest: bytes, offset: int, size: int) -> bytes | None:
        """Only this task's files are served: an earlier task may have been a local one."""
        if any(ref.digest == digest for ref in self._charter.files.values()):
            paths = [self._home.file(digest)]
        else:
            paths = [
                c.weights for c in self._committed() if c.folder.name.endswith(digest.hex()[:16])
            ]
        for path in paths:
            with suppress(OSError), open(path, "rb") as stream:
                return os.pread(stream.fileno(), size, offset)
        return None

    def _committed(self) -> list[Checkpoint]:
        found = checkpoints.committed_checkpoints(self._home)
        return [c for c in found if c.task_version == self._charter.version]

    def _partial(self, digest: bytes) -> Path:
        return self._home.file(digest).with_suffix(".part")

    def _stamp_of(self, head: Head) -> Stamp:
        checkpoint = checkpoint_of(self._home, head)
        try:
            found = [path.stat() for path in (checkpoint.weights, checkpoint.folder / CERTIFICATE)]
        except FileNotFoundError:
            return head, []
        return head, [(file.st_size, file.st_mtime_ns) for file in found]


def _settle(path: Path, place: Path) -> None:
    if path != place:
        sync(path)
        make_folder(place.parent)
        path.replace(place)
        sync(place.parent)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        write_atomically(target, source.read_bytes())


def _digest(path: Path) -> bytes:
    hasher = hashes.Hash(hashes.SHA256())
    with open(path, "rb") as stream:
        while block := stream.read(READ_BYTES):
            hasher.update(block)
    return hasher.finalize()
