"""A script's standing connection to its daemon, kept up by a thread across daemon restarts."""

import errno
import logging
import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from peerd.api.reports import Metrics
from peerd.api.trainer_messages import Assignment, Prepared, Train, Trained
from peerd.client.orders import Orders
from peerd.client.trainer_socket import SocketClosed, TrainerSocket
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable
from peerd.models.state import Tensors
from peerd.task.model import ExternalModel
from peerd.task.parse import parse_task
from peerd.training.exchange import write_weights
from peerd.training.schedule import derive_seed

CONNECT_SECONDS = 5.0  # for a daemon that was started just before the script
RECONNECT_SECONDS = 600.0
RETRY_SECONDS = 0.2
FULL_DISK_SECONDS = 2.0  # between tries to write

log = logging.getLogger("peerd")


class DaemonConnection:
    def __init__(self, home: Home, prepared: Prepared, head: Tensors) -> None:
        self.orders = Orders()
        self.failure: BaseException | None = None
        # The first weights are not private, so a restarted daemon is shown these, never an update.
        self.head = head
        self._home, self._prepared = home, prepared
        self._closing = threading.Event()
        self._switching = threading.Lock()
        self._assignment: Assignment | None = None
        self._door: TrainerSocket | None = None
        self._disk_full = False
        self._thread = threading.Thread(target=self._run, name="peerd-door", daemon=True)
        self._thread.start()

    def hand_in(self, order: Train, tensors: Tensors, samples: int, metrics: Metrics) -> bool:
        """Whether the update was sent. If not, try again with the order that is then the newest."""
        with self._switching:
            if self.orders.replaced(order) or self._door is None or self._assignment is None:
                return False
            if not (weights := self._write(self._assignment, tensors)):
                return False
            with suppress(SocketClosed):
                self._door.send(
                    Trained(ticket=order.ticket, weights=weights, samples=samples, metrics=metrics)
                )
            return True

    def seed(self, order: Train) -> int:
        """32 bits, which every library takes."""
        assert self._assignment is not None
        site = self._assignment.name, self._assignment.task_version
        return derive_seed(*site, order.round, order.salt) % 2**32

    def close(self) -> None:
        with self._switching:
            self._closing.set()
            if self._door:
                self._door.close()
        self._thread.join()

    def _run(self) -> None:
        try:
            while door := self._connect():
                try:
                    with suppress(SocketClosed):
                        self._converse(door)
                finally:
                    self._leave(door)
                if self._closing.wait(RETRY_SECONDS):
                    return
        except Exception as error:  # raised again in the script's own thread
            self.failure = error

    def _connect(self) -> TrainerSocket | None:
        first = self._assignment is None
        deadline = time.monotonic() + (CONNECT_SECONDS if first else RECONNECT_SECONDS)
        while time.monotonic() < deadline:
            with self._switching, suppress(SocketClosed):
                if self._closing.is_set():
                    return None
                self._door = TrainerSocket.open(self._home)
                return self._door
            self._closing.wait(RETRY_SECONDS)
        problem = "No daemon is running" if first else "The daemon stopped and has not come back"
        raise PeerdError(
            f"{problem} in {self._home.path}; start `peerd run` there, or name the node's home "
            "with home= or PEERD_HOME."
        )

    def _converse(self, door: TrainerSocket) -> None:
        assignment = door.assignment()
        task = parse_task(assignment.task, "the swarm's task")
        if self._assignment and self._assignment.task_version != assignment.task_version:
            raise PeerdError(
                f"The swarm has moved on to the task '{printable(task.name)}'; "
                "start the script for that task."
            )
        if not isinstance(task.model, ExternalModel):
            raise ConfigError(
                f"The daemon trains the task '{printable(task.name)}' by itself; "
                'peerd.attach needs a task whose model.kind is "external".'
            )
        self._assignment = assignment
        while not (weights := self._write(assignment, self.head)):
            if self._closing.is_set():
                return
        door.send(replace(self._prepared, weights=weights))
        while True:
            self.orders.post(door.receive())

    def _write(self, assignment: Assignment, tensors: Tensors) -> str | None:
        """The file's name or, after a pause, None: a full disk must not end a long run."""
        try:
            weights = write_weights(assignment, tensors)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            if not self._disk_full:
                log.warning("The disk under %s is full; waiting for space.", self._home.path)
            self._disk_full = True
            self._closing.wait(FULL_DISK_SECONDS)
            return None
        self._disk_full = False
        return weights

    def _leave(self, door: TrainerSocket) -> None:
        with self._switching:
            door.close()
            self._door = None
            newest = self.orders.newest
            if newest and newest.train:  # its ticket means nothing to the next daemon
                self.orders.post(replace(newest, train=False))
                if not self._closing.is_set():
                    log.warning("Lost the peerd daemon in %s; reconnecting.", self._home.path)
