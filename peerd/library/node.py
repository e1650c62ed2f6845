"""Running a node for a script: a child `peerd run`, followed through its local socket."""

import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from peerd.api.client import Client, NoDaemon
from peerd.api.reports import Event, StatusReport
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.local.process_group import ProcessGroup
from peerd.store import statements, versions
from peerd.store.files import write_atomically

if TYPE_CHECKING:
    from peerd.inference.loading import TrainedModel

POLL_SECONDS = 0.25
LINGER_SECONDS = 30.0  # how long a finished node stays for connected peers that are not finished
ERROR_SECONDS = 3.0  # longer than the first few pauses before a worker is restarted
STOP_SECONDS = 20.0
MAX_WAITING_EVENTS = 10_000  # beyond this, a slow reader misses batch events


class ChildNode:
    def __init__(self, home: Home) -> None:
        statements.load_credential(home)
        self._home, self._client = home, Client(home)
        self._log = home.cache / "run.log"
        self._stopped = threading.Event()
        self._child: subprocess.Popen[bytes] | None = None
        if self._status():
            raise PeerdError(
                f"A daemon already runs in {home.path}; stop it, or follow its /v1/events instead."
            )

    def events(self) -> Iterator[Event]:
        if self._stopped.is_set():
            return
        write_atomically(self._log, b"")
        processes = ProcessGroup()
        try:
            command = [sys.executable, "-P", "-m", "peerd", "run", "--home", str(self._home.path)]
            self._child = child = processes.spawn(command, self._log, os.environ)
            yield from self._follow(child)
        finally:
            self.stop()
            processes.kill()

    def stop(self) -> None:
        self._stopped.set()
        if self._child:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(STOP_SECONDS)

    def trained(self) -> "TrainedModel":
        from peerd.inference.loading import load_trained

        return load_trained(self._home, versions.WORKING)

    def _follow(self, child: "subprocess.Popen[bytes]") -> Iterator[Event]:
        arrived: queue.Queue[Event] = queue.Queue()
        threading.Thread(target=self._listen, args=(arrived,), daemon=True).start()
        phase, since = None, time.monotonic()
        while not self._stopped.is_set():
            with suppress(queue.Empty):
                yield arrived.get(timeout=POLL_SECONDS)
                continue
            status = self._status()
            if child.poll() is not None and not self._stopped.is_set():
                last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise PeerdError(f"The daemon ended, and {self._log} says: {printable(last, 600)}")
            # While a worker runs, it may yet recover, or evaluate the final model.
            settled = status.state if status and status.worker_pid is None else None
            if status is None or settled != phase:
                phase, since = settled, time.monotonic()
            elif phase == "error" and time.monotonic() > since + ERROR_SECONDS:
                causes = [f"{problem.message} {problem.remedy}" for problem in status.warnings]
                raise PeerdError(causes[0] if causes else f"The node failed; see {self._log}.")
            elif phase == "finished" and arrived.empty():
                behind = any(peer.connected and peer.state != "finished" for peer in status.peers)
                if not behind or time.monotonic() > since + LINGER_SECONDS:
                    return

    def _listen(self, arrived: "queue.Queue[Event]") -> None:
        while not self._stopped.wait(POLL_SECONDS / 5):
            with suppress(PeerdError):
                for fields in self._client.events():
                    event = msgspec.convert(fields, Event)
                    if event.kind != "batch" or arrived.qsize() < MAX_WAITING_EVENTS:
                        arrived.put(event)

    def _status(self) -> StatusReport | None:
        try:
            return msgspec.convert(self._client.get("/v1/status"), StatusReport)
        except NoDaemon:
            return None
