"""One conversation with a daemon, as every trainer holds it, whatever it computes with.

It imports no torch, so that the trainer's end of the socket can open at once.
"""

import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from peerd.api.trainer_messages import (
    ALIVE_SECONDS,
    MAX_LINE_BYTES,
    SOCKET_VERSION,
    Alive,
    Assignment,
    Hurry,
    Prepared,
    ToDaemon,
    ToTrainer,
    Train,
    Trained,
    TrainerRefused,
)
from peerd.config.home import Home, socket_address
from peerd.errors import PeerdError
from peerd.store.files import hand_over, make_folder

_OTHER_VERSION = "The daemon is another version of peerd; install the same one for both."
_connections: weakref.WeakSet[socket.socket] = weakref.WeakSet()

PRUNED_SECONDS = 1.0  # for the order that follows the pruning of a head

Write = Callable[[Path], None]  # makes a safetensors file, or raises OSError


def _let_go_in_child() -> None:
    """A data loader's process can outlive a killed trainer, and would keep the socket taken."""
    for connection in _connections:
        if (descriptor := connection.fileno()) >= 0:
            with open(os.devnull) as nothing:  # closing could wait for a thread that is gone
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_let_go_in_child)


class SocketClosed(Exception):
    """The other side has gone."""


class TrainerSocket:
    """Any thread may send; one thread receives."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()
        self._closed = threading.Event()
        _connections.add(connection)

    @classmethod
    def open(cls, home: Home) -> "TrainerSocket":
        """Connect to the daemon, and tell it every second that this process is not frozen."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(home.trainer_socket) as address:
                connection.connect(address)
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                raise PeerdError(
                    f"This user may not open {home.trainer_socket};"
                    " run as the daemon's user, or as root."
                ) from None
            raise SocketClosed from None
        opened = cls(connection)
        threading.Thread(target=opened._stay_alive, name="peerd-alive", daemon=True).start()
        return opened

    def send(self, message: ToDaemon | ToTrainer) -> None:
        line = msgspec.json.encode(message) + b"\n"
        try:
            with self._sending:
                self._connection.sendall(line)
        except OSError:
            raise SocketClosed from None

    def read_line(self) -> bytes:
        with suppress(OSError, ValueError):
            if (line := self._lines.readline(MAX_LINE_BYTES)).endswith(b"\n"):
                return line
        raise SocketClosed

    def receive(self) -> ToTrainer:
        try:
            message: ToTrainer = msgspec.json.decode(self.read_line(), type=ToTrainer)
        except msgspec.DecodeError:
            raise PeerdError(_OTHER_VERSION) from None
        if isinstance(message, TrainerRefused):
            raise PeerdError(message.message)
        return message

    def assignment(self) -> Assignment:
        message = self.receive()
        if not isinstance(message, Assignment) or message.version != SOCKET_VERSION:
            raise PeerdError(_OTHER_VERSION)
        return message

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):  # wakes the receiver
            self._connection.shutdown(socket.SHUT_RDWR)
        self._lines.close()
        with self._sending:
            self._connection.close()

    def _stay_alive(self) -> None:
        with suppress(SocketClosed):
            self.send(Alive())
            while not self._closed.wait(ALIVE_SECONDS):
                self.send(Alive())


class Orders:
    """The daemon's latest word, passed from the thread that listens to the thread that trains.

    Only the newest order counts, so a slow trainer skips those that it missed.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._hurried: Train | None = None
        self.newest: Train | None = None
        self.waited = 0.0  # seconds spent in `after`

    def __iter__(self) -> Iterator[Train]:
        order = None
        while order := self.after(order):
            yield order

    def post(self, message: ToTrainer) -> None:
        with self._changed:
            if isinstance(message, Train):
                self.newest = message
            elif (
                isinstance(message, Hurry) and self.newest and self.newest.ticket == message.ticket
            ):
                self._hurried = self.newest
            self._changed.notify_all()

    def after(self, served: Train | None, timeout: float | None = None) -> Train | None:
        """The newest order once it is not `served`; None if that takes longer than `timeout`."""
        with self._changed:
            began = time.monotonic()
            came = self._changed.wait_for(lambda: self.replaced(served), timeout)
            self.waited += time.monotonic() - began
            return self.newest if came else None

    def replaced(self, order: Train | None) -> bool:
        return self.newest is not order

    def hurried(self, order: Train) -> bool:
        return self._hurried is order

    def load(self, order: Train, read: Callable[[str], None]) -> bool:
        """Read the order's weights. False if they were pruned just as a newer order came."""
        try:
            read(order.weights)
        except FileNotFoundError:
            if self.after(order, PRUNED_SECONDS):
                return False
            raise
        return True


class TrainerClient:
    """What a trainer says to its daemon. It is constructed once the assignment has come.

    One thread runs `listen`, and any may send. Each file gets a fresh name and is whole before
    the daemon hears of it. All methods raise `SocketClosed` once the daemon has gone.
    """

    def __init__(self, socket: TrainerSocket, orders: Orders | None = None) -> None:
        self.socket, self.send = socket, socket.send
        self.assignment = socket.assignment()
        self.orders = orders or Orders()
        self._waited: float | None = None  # as of the last update

    def listen(self) -> NoReturn:
        """Keep `orders` up to date. Raises PeerdError if the daemon refuses this trainer."""
        while True:
            self.orders.post(self.socket.receive())

    def prepare(self, prepared: Prepared, weights: Write) -> None:
        """Show the model. `prepared.weights` is filled in here."""
        self.send(replace(prepared, weights=self._write(weights=weights)["weights"]))

    def hand_in(self, trained: Trained, weights: Write, local: Write | None = None) -> None:
        """Offer an update. Its files and its `idle_seconds` are filled in here."""
        idle = None if self._waited is None else self.orders.waited - self._waited
        self.send(replace(trained, idle_seconds=idle, **self._write(local=local, weights=weights)))
        self._waited = self.orders.waited

    def _write(self, **files: Write | None) -> dict[str, str]:
        """All of the files or, on a failure, none."""
        folder, paths = make_folder(Path(self.assignment.exchange)), {}
        try:
            for kind, write in files.items():
                if write:
                    paths[kind] = folder / f"{kind}-{secrets.token_hex(8)}.safetensors"
                    write(paths[kind])
                    hand_over(paths[kind])
        except OSError:
            for path in paths.values():
                path.unlink(missing_ok=True)
            raise
        return {kind: str(path) for kind, path in paths.items()}
