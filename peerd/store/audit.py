"""The audit log: one JSON entry a line, each holding the hash of the one before.

A chain cannot show that its own end is missing, so a small file beside the log marks how far it
got. Whoever can write to the home can rewrite both. Only a hash that was noted somewhere else
proves that the entries up to it are unchanged.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import msgspec
from msgspec import Struct

from peerd.errors import PeerdError
from peerd.membership.keys import sha256
from peerd.store.files import hand_over, make_folder, write_atomically

MAX_LINE_BYTES = 1 << 18


class Entry(Struct):
    version: Literal[1]
    number: int
    previous: str
    time: float
    kind: str
    fields: dict[str, Any]


class _Line(Struct):
    entry: msgspec.Raw
    hash: str  # SHA-256 of the entry's exact bytes


class ChainPlace(NamedTuple):
    """A place in the chain."""

    number: int = 0
    hash: str = "0" * 64


class AuditLog:
    """Appends to the log under a lock. A write that fails is counted, and never stops the node."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lost = 0  # entries that could not be written since the last one that was
        self._mark_path = path.with_name(path.name + ".end")

    def append(self, kind: str, /, **fields: object) -> None:
        """Add an entry durably. If the disk refuses, a later "gap" entry says how many are lost."""
        try:
            if self.lost:
                self._write("gap", {"lost_entries": self.lost})
                self.lost = 0
            self._write(kind, fields)
        except OSError:
            self.lost += 1

    def _write(self, kind: str, fields: dict[str, Any]) -> None:
        make_folder(self.path.parent)
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        with open(descriptor, "ab+", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            marked, last = self._read_mark(), _tidy_end(file)
            if marked is None:
                hand_over(self.path)
                if last.number:
                    last = _add(file, last, "mark_lost", {})
                write_atomically(self._mark_path, _mark_bytes(last))
            elif marked.number >= last.number:
                last = marked  # going on from the mark keeps a cut in the log visible for ever
            last = _add(file, last, kind, fields)
            # In place and unsynced: the mark may lag behind the log, but is never ahead of it.
            with suppress(OSError), self._mark_path.open("r+b") as marker:
                marker.write(_mark_bytes(last))

    def _read_mark(self) -> ChainPlace | None:
        try:
            number, digest = self._mark_path.read_text("ascii").split()
            return ChainPlace(int(number), digest)
        except (FileNotFoundError, ValueError):
            return None

    def values(self, kind: str, field: str) -> list[object]:
        """One field of every entry of a kind, quickly and without checking the chain."""
        label = b'"kind":' + msgspec.json.encode(kind)
        with suppress(OSError):
            parsed = (_parse(line) for line in self._lines() if label in line)
            return [p[0].fields.get(field) for p in parsed if p and p[0].kind == kind]
        return []

    def entries(self) -> Iterator[tuple[Entry, str]]:
        """Each entry with its hash. Raises `PeerdError` at the first place that is not intact."""
        try:
            yield from self._checked_entries()
        except OSError as error:
            raise PeerdError(
                f"{self.path} cannot be read ({error.strerror}); run this as the node's user."
            ) from None

    def _checked_entries(self) -> Iterator[tuple[Entry, str]]:
        end, last = self._read_mark(), ChainPlace()
        for line in self._lines():
            parsed = _parse(line)
            if parsed is None:
                raise self._broken(f"line {last.number + 1} was changed")
            entry, digest = parsed
            if ChainPlace(entry.number - 1, entry.previous) != last:
                raise self._broken(f"entries were removed or changed before line {last.number + 1}")
            last = ChainPlace(entry.number, digest)
            if end and end.number == last.number and end != last:
                raise self._broken(f"line {last.number} is not the one that was written")
            yield parsed
        if end and end.number > last.number:
            raise self._broken(f"it ends after {last.number} of {end.number} entries")
        if last.number and not self._read_mark():
            raise self._broken(f"{self._mark_path.name}, which marks its end, is gone or damaged")

    def _lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
                    return  # being written now, or torn by a crash
                yield line

    def _broken(self, how: str) -> PeerdError:
        return PeerdError(f"{self.path} is not intact: {how}; compare it with a backup.")


def _add(file: BinaryIO, last: ChainPlace, kind: str, fields: dict[str, Any]) -> ChainPlace:
    entry = Entry(1, last.number + 1, last.hash, round(time.time(), 3), kind, fields)
    body = msgspec.json.encode(entry)
    digest = sha256(body).hex()
    line = msgspec.json.encode(_Line(msgspec.Raw(body), digest)) + b"\n"
    if len(line) > MAX_LINE_BYTES or file.write(line) != len(line):
        raise OSError("the entry does not fit")
    os.fsync(file.fileno())
    return ChainPlace(entry.number, digest)


def _mark_bytes(mark: ChainPlace) -> bytes:
    return f"{mark.number:020} {mark.hash}\n".encode()


def _parse(line: bytes) -> tuple[Entry, str] | None:
    try:
        outer = msgspec.json.decode(line, type=_Line)
        entry = msgspec.json.decode(outer.entry, type=Entry)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    exact = msgspec.json.encode(outer) + b"\n" == line
    return (entry, outer.hash) if exact and sha256(bytes(outer.entry)).hex() == outer.hash else None


def _tidy_end(file: BinaryIO) -> ChainPlace:
    """Drop a line that a crash or a full disk left unfinished, and find the last whole entry."""
    size = file.seek(0, os.SEEK_END)
    for reach in (1 << 13, 2 * MAX_LINE_BYTES):
        start = max(0, size - reach)
        *lines, torn = os.pread(file.fileno(), reach, start).split(b"\n")
        if start == 0 or len(lines) > 1:
            break
    if torn:
        file.truncate(size - len(torn))
    parsed = _parse(lines[-1] + b"\n") if lines else None
    return ChainPlace(parsed[0].number, parsed[1]) if parsed else ChainPlace()
