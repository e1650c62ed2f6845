"""Notices that a site's data is no longer what its worker read."""

import asyncio
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import structlog

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.config.home import Home
from peerd.errors import printable
from peerd.store.files import write_atomically

log = structlog.get_logger()


class DataWatch:
    """For one session. It goes by the names, sizes and times of files, and reads none."""

    def __init__(self, home: Home, data: str | None) -> None:
        self._home, self._record = home, home.cache / "data.stamp"
        self._path = None if data is None else home.resolve(data)
        self._stamp: bytes | None = None  # as the newest worker found it
        self.unacknowledged = False  # a worker took up changed data, and nobody had asked for that

    async def worker_starts(self, has_trained: bool) -> None:
        self._stamp = stamp = await asyncio.to_thread(self._take_stamp)
        with suppress(OSError):  # the worker reports a disk that it cannot use
            earlier = self._record.read_bytes() if self._record.exists() else None
            if earlier not in (stamp, None):
                log.warning("the data has changed since it was last read", path=str(self._path))
                self.unacknowledged |= has_trained
            if earlier != stamp:
                await asyncio.to_thread(write_atomically, self._record, stamp)

    async def has_changed(self) -> bool:
        return self._stamp is not None and self._stamp != await asyncio.to_thread(self._take_stamp)

    def problems(self) -> Iterator[Problem]:
        if self.unacknowledged:
            yield kinds.DATA_CHANGED(path=printable(str(self._path)))

    def _take_stamp(self) -> bytes:
        digest = hashlib.sha256()
        seen = {self._home.path.stat()[1:3]}  # the home may lie inside the data's folder
        for path, found in _files(self._path, seen) if self._path else ():
            digest.update(repr((str(path), found.st_size, found.st_mtime_ns)).encode())
        return digest.hexdigest().encode()


def _files(path: Path, seen: set[tuple[int, int]]) -> Iterator[tuple[Path, os.stat_result]]:
    """Links are followed. `seen` holds the inode and device of folders not to enter again."""
    with suppress(OSError):
        found = path.stat()
        if not path.is_dir():
            yield path, found
        elif found[1:3] not in seen:
            seen.add(found[1:3])
            for entry in sorted(path.iterdir()):
                if not entry.name.startswith("."):
                    yield from _files(entry, seen)
