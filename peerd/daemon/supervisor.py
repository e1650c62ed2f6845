"""Keeps the built-in worker running, without looping on an error that will recur.

It also notices when a site's data is no longer what the worker read.
"""

import asyncio
import hashlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path

import structlog

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.api.trainer_messages import Failed
from peerd.config.home import Home
from peerd.daemon.trainer_bridge import TrainerBridge
from peerd.errors import printable
from peerd.store.files import write_atomically

FIRST_PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 300.0
FROZEN_SECONDS = 45  # of silence, after which the worker is replaced
LAST_WORDS_SECONDS = 2.0
TRIES_PER_HEAD = 3  # after an exception or a NaN, each with another shuffle
FAILURES_THAT_RECUR = 6  # in a row, of a kind that might have passed
DATA_CAUSE = "the data cannot be used; `peerd status` or `peerd data check` says why"

log = structlog.get_logger()


class Supervisor:
    def __init__(
        self, home: Home, bridge: TrainerBridge, before_start: Callable[[bool], Awaitable[None]]
    ) -> None:
        """`before_start` is told whether an earlier worker got as far as training."""
        self._home, self._bridge, self._before_start = home, bridge, before_start
        self.pid: int | None = None
        self.restarts = 0
        self._failures, self._gave_up = 0, False

    @property
    def is_stuck(self) -> bool:
        """Whether starting the worker again is unlikely to help."""
        return self._gave_up or self._failures >= FAILURES_THAT_RECUR

    async def run(self) -> None:
        """Until the worker has failed for good. None runs once the final model is evaluated."""
        bridge, pause = self._bridge, FIRST_PAUSE_SECONDS
        while True:
            rounds_done, orders, earlier = bridge.rounds_done, bridge.orders, bridge.failure
            await self._before_start(orders > 0)
            cause = await self._run_once()
            if bridge.done.is_set():
                await bridge.needed_again()
                continue
            if bridge.failure is None or bridge.failure is earlier:
                bridge.failure = Failed(cause, permanent=False)
            bridge.changed()
            cause = DATA_CAUSE if bridge.failure.about_data else bridge.failure.message
            if bridge.failure.permanent and bridge.orders == orders:  # before any training
                log.error("the worker stopped for good", cause=cause)
                self._gave_up = True
                return
            if bridge.rounds_done > rounds_done:
                pause, self._failures = FIRST_PAUSE_SECONDS, 0
            self._failures += 1
            bridge.mishaps += bridge.failure.permanent
            if bridge.mishaps >= TRIES_PER_HEAD:
                log.error("the worker stopped until the model changes", cause=cause)
                head, self._gave_up = bridge.head, True
                while bridge.head == head:
                    await asyncio.sleep(1)
                self._gave_up = False
            else:
                log.warning("the worker stopped", cause=cause, restart_seconds=pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
            self.restarts += 1

    async def _run_once(self) -> str:
        bridge = self._bridge
        try:
            # -P keeps the working directory off the import path.
            worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "peerd.training.worker", str(self._home.path)),
                stdin=asyncio.subprocess.DEVNULL,
            )
        except OSError as error:
            return f"The worker could not be started: {error}."
        self.pid, bridge.silent_seconds = worker.pid, 0
        try:
            while worker.returncode is None and not bridge.done.is_set():
                if bridge.silent_seconds >= FROZEN_SECONDS:
                    return f"The worker was silent for {FROZEN_SECONDS} s."
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.wait(), 1)
                if bridge.connection is None:
                    bridge.silent_seconds += 1
        finally:
            with suppress(ProcessLookupError):
                worker.kill()  # it keeps nothing that the daemon does not have
            await worker.wait()
            self.pid, bridge.silent_seconds = None, 0
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                while bridge.connection is not None:
                    await asyncio.sleep(0.02)
        return _cause_of(worker.returncode or 0)


def _cause_of(code: int) -> str:
    if code == -signal.SIGKILL:
        return "The worker was killed (SIGKILL), which often means that memory ran out."
    if code < 0:
        return f"The worker was ended by signal {-code} ({signal.strsignal(-code)})."
    return f"The worker exited with code {code}."


class DataWatch:
    """For one session. It goes by the names, sizes and times of files, and reads none."""

    def __init__(self, home: Home, data: str | None, validation: str | None = None) -> None:
        self._home, self._record = home, home.cache / "data.stamp"
        self._paths = [home.resolve(path) for path in (data, validation) if path]
        self._stamp: bytes | None = None  # as the newest worker found it
        self._named = " or ".join(map(str, self._paths))
        self.unacknowledged = False  # a worker took up changed data, and nobody had asked for that

    async def worker_starts(self, has_trained: bool) -> None:
        self._stamp = stamp = await asyncio.to_thread(self._take_stamp)
        with suppress(OSError):  # the worker reports a disk that it cannot use
            earlier = self._record.read_bytes() if self._record.exists() else None
            if earlier not in (stamp, None):
                log.warning("the data has changed since it was last read", path=self._named)
                self.unacknowledged |= has_trained
            if earlier != stamp:
                await asyncio.to_thread(write_atomically, self._record, stamp)

    async def has_changed(self) -> bool:
        return self._stamp is not None and self._stamp != await asyncio.to_thread(self._take_stamp)

    def problems(self) -> Iterator[Problem]:
        if self.unacknowledged:
            yield kinds.DATA_CHANGED(path=printable(self._named))

    def _take_stamp(self) -> bytes:
        digest = hashlib.sha256()
        seen = {self._home.path.stat()[1:3]}  # the home may lie inside the data's folder
        for path, found in (file for root in self._paths for file in _files(root, seen)):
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
