"""A script's rounds, over a connection that a thread keeps up across restarts of the daemon."""

import errno
import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, SupportsFloat, SupportsIndex

from msgspec.structs import replace

from peerd.api.reports import Metrics, finite
from peerd.api.trainer_messages import Evaluated, Prepared, Train, Trained
from peerd.client.rebase import Rebaser
from peerd.client.trainer import Orders, SocketClosed, TrainerClient, TrainerSocket, Write
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable
from peerd.task.model import ExternalModel
from peerd.task.parse import parse_task
from peerd.task.training import derive_seed

CONNECT_SECONDS = 5.0  # for a daemon that was started just before the script
RECONNECT_SECONDS = 600.0
RETRY_SECONDS = 0.2
POLL_SECONDS = 0.5
FULL_DISK_SECONDS = 2.0  # between tries to write
MAX_SAMPLES = 1 << 40
MAX_METRICS = 64

log = logging.getLogger("peerd")


class SharedModel(Protocol):
    """What a framework supplies to take part from a script."""

    prepared: Prepared

    def load(self, path: str) -> None:
        """Take on the weights in a safetensors file."""

    def write_received(self, path: Path) -> None:
        """Write the weights last loaded, or else the first. Another thread calls this."""

    def update(self) -> Write:
        """The weights as they now are. Raises PeerdError if they cannot be an update."""


class DaemonConnection:
    """Takes a script's model through the rounds: `advance` until weights come, train, `offer`.

    An update is handed in at most once, and only for the head that it was trained from or rebased
    on. A daemon that restarts is shown the head last received, which is not private.
    """

    def __init__(self, home: Home, model: SharedModel) -> None:
        self._home, self._model = home, model
        self._orders = Orders()
        self._loaded: Train | None = None  # the order that the model's weights came with
        self._seen: Train | None = None  # the last order that needs nothing more from us
        self._update: tuple[Write, int, Metrics, Write | None] | None = None  # until handed in
        self._handed_in = False  # an update from the weights last loaded
        self._failure: BaseException | None = None
        self._closing = threading.Event()
        self._switching = threading.Lock()
        self._socket: TrainerSocket | None = None
        self._client: TrainerClient | None = None  # the latest, even if its daemon has gone
        self._rebaser: Rebaser | None = None  # if the task leaves work in the site's weights
        self._overlap, self._rounds = False, 0
        self._disk_full = False
        self._thread = threading.Thread(target=self._run, name="peerd-connection", daemon=True)
        self._thread.start()

    @property
    def should_stop(self) -> bool:
        """Whether the others have stopped waiting for this round's work."""
        order = self._orders.newest
        late = order is not None and (self._orders.hurried(order) or not self._takes_work(order))
        return late or self._failure is not None

    @property
    def has_news(self) -> bool:
        """Whether `poll` has a round to fold in. The final one is left to `advance`."""
        order = self._orders.newest
        return self._overlap and order is not None and order.train and order is not self._loaded

    @property
    def task_text(self) -> str:
        """Known once `advance` has given an order."""
        assert self._client is not None
        return self._client.assignment.task

    @property
    def local(self) -> str | None:
        """The file of this site's own state that came with the weights last loaded."""
        return self._loaded.local if self._loaded else None

    def offer(
        self,
        samples: SupportsIndex,
        metrics: Mapping[str, SupportsFloat],
        local: Write | None = None,
    ) -> None:
        """Make the model this round's update, which `advance` hands in, to be stored with `local`.

        After an interrupted wait it does nothing, since the model holds an update that is out.
        """
        if self._loaded and self._loaded.finished:
            raise PeerdError("The task has no more rounds; loop with `while not swarm.finished`.")
        count, figures = _count(samples), _figures(metrics)
        if not self._handed_in:
            self._update = self._model.update(), count, {"samples": float(count)} | figures, local

    def advance(self) -> Train | None:
        """Act on the newest order, waiting briefly for one. Returns it once training may go on."""
        order = self._orders.after(self._seen, POLL_SECONDS)
        if self._failure and not (order and order.finished):
            raise self._failure
        if order is None:
            return None
        if order.train and self._update and self._takes_work(order):
            if self._rebaser and order is not self._loaded:
                if self._take(order):
                    self._update = self._model.update(), *self._update[1:]
            # Never twice: once the daemon has had an update, it may have been opened.
            elif self._hand_in(order, *self._update):
                trains_on = self._overlap and order.round + 1 < self._rounds
                self._update, self._seen, self._handed_in = None, order, not trains_on
                return order if trains_on else None
        elif not (order.train or order.finished):  # paused, or between daemons
            self._seen = order
        elif self._take(order):
            self._update = None
            return order
        return None

    def poll(self) -> Train | None:
        """Fold the newest order into the model, if it `has_news`. Returns it once that is done."""
        order = self._orders.newest
        return order if order and order.train and self.has_news and self._take(order) else None

    def report(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Scores of the weights last loaded. They are dropped while the daemon is away."""
        head, figures = self._loaded, _figures(metrics)
        if head and self._client:
            with suppress(SocketClosed):
                self._client.send(
                    Evaluated(round=head.round, model_digest=head.model_digest, metrics=figures)
                )

    def seed(self, order: Train) -> int:
        """32 bits, which every library takes."""
        assert self._client is not None
        site = self._client.assignment.name, self._client.assignment.task_version
        ahead = order is self._seen  # its update is out, and the next round's work begins
        return derive_seed(*site, order.round + ahead, order.salt) % 2**32

    def close(self) -> None:
        with self._switching:
            self._closing.set()
            if self._socket:
                self._socket.close()
        self._thread.join()

    def _take(self, order: Train) -> bool:
        """Whether the model now goes on from `order`. If not, try again with the newest."""
        model, rebaser = self._model, self._rebaser

        def take() -> None:
            if rebaser and not order.finished:
                read = self._orders.load(
                    order, lambda _: rebaser.rebase(order, model.update(), model.load)
                )
            else:
                read = self._orders.load(order, model.load)
            if read:
                self._loaded, self._seen, self._handed_in = order, None, False

        return self._written(take) and self._loaded is order

    def _takes_work(self, order: Train) -> bool:
        """Whether the work so far can be an update for `order`."""
        if self._overlap:
            return not order.finished
        start = self._loaded
        return bool(
            start and (start.round, start.model_digest) == (order.round, order.model_digest)
        )

    def _hand_in(
        self, order: Train, weights: Write, samples: int, metrics: Metrics, local: Write | None
    ) -> bool:
        """Whether the update was sent. If not, try again with the order that is then the newest."""
        trained = Trained(ticket=order.ticket, weights="", samples=samples, metrics=metrics)
        if self._rebaser:
            trained.snapshot, weights = self._rebaser.snapshot(weights)
        with self._switching, suppress(SocketClosed):
            client = self._client
            if self._orders.replaced(order) or self._socket is None or client is None:
                return False
            return self._written(lambda: client.hand_in(trained, weights, local))
        return True  # the daemon may have read it before it went

    def _written(self, send: Callable[[], None]) -> bool:
        """False, after a pause, if the disk is full: that must not end a long run."""
        try:
            send()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            if not self._disk_full:
                log.warning("The disk under %s is full; waiting for space.", self._home.path)
            self._disk_full = True
            self._closing.wait(FULL_DISK_SECONDS)
            return False
        self._disk_full = False
        return True

    # The rest runs on the connection's thread.

    def _run(self) -> None:
        try:
            while socket := self._connect():
                try:
                    with suppress(SocketClosed):
                        self._converse(TrainerClient(socket, self._orders))
                finally:
                    self._leave(socket)
                if self._closing.wait(RETRY_SECONDS):
                    return
        except Exception as error:  # raised again in the script's own thread
            self._failure = error

    def _connect(self) -> TrainerSocket | None:
        first = self._client is None
        deadline = time.monotonic() + (CONNECT_SECONDS if first else RECONNECT_SECONDS)
        while time.monotonic() < deadline:
            with self._switching, suppress(SocketClosed):
                if self._closing.is_set():
                    return None
                self._socket = TrainerSocket.open(self._home)
                return self._socket
            self._closing.wait(RETRY_SECONDS)
        problem = "No daemon is running" if first else "The daemon stopped and has not come back"
        raise PeerdError(
            f"{problem} in {self._home.path}; start `peerd run` there, or name the node's home "
            "with home= or PEERD_HOME."
        )

    def _converse(self, client: TrainerClient) -> None:
        task = parse_task(client.assignment.task, "the swarm's task")
        if self._client and self._client.assignment.task_version != client.assignment.task_version:
            raise PeerdError(
                f"The swarm has moved on to the task '{printable(task.name)}'; "
                "start the script for that task."
            )
        if not isinstance(task.model, ExternalModel):
            raise ConfigError(
                f"The daemon trains the task '{printable(task.name)}' by itself; "
                'peerd.attach needs a task whose model.kind is "external".'
            )
        self._client = client
        self._overlap, self._rounds = task.aggregation.overlap, task.training.rounds
        if task.aggregation.carries_work and self._rebaser is None:
            self._rebaser = Rebaser(Path(client.assignment.cache))
        while not self._written(lambda: client.prepare(self._model.prepared, self._write_head)):
            if self._closing.is_set():
                return
        client.listen()

    def _write_head(self, path: Path) -> None:
        if not (self._rebaser and self._rebaser.write_head(path)):
            self._model.write_received(path)

    def _leave(self, socket: TrainerSocket) -> None:
        with self._switching:
            socket.close()
            self._socket = None
            newest = self._orders.newest
            if newest and newest.train:  # its ticket means nothing to the next daemon
                self._orders.post(replace(newest, train=False))
                if not self._closing.is_set():
                    log.warning("Lost the peerd daemon in %s; reconnecting.", self._home.path)


def _count(samples: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):  # the last is a tensor's
        count = int(samples)
        if count == samples and samples is not True and 0 < count <= MAX_SAMPLES:
            return count
    raise PeerdError(
        f"samples is {printable(repr(samples), 60)}; give the number trained on, "
        "as a positive whole number up to 2**40."
    )


def _figures(metrics: Mapping[str, SupportsFloat]) -> Metrics:
    if len(metrics) > MAX_METRICS:
        raise PeerdError(f"There are {len(metrics)} metrics; give at most {MAX_METRICS}.")
    figures = {}
    for name, value in metrics.items():
        try:
            figures[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise PeerdError(
                f"The metric {printable(repr(name))} is not one number; leave it out."
            ) from None
    return finite(figures)
