"""The trainer's end of the socket to its daemon. It imports no torch, so it can open at once."""

import os
import socket
import threading
import weakref
from contextlib import suppress

import msgspec

from peerd.api.trainer_messages import (
    ALIVE_SECONDS,
    MAX_LINE_BYTES,
    SOCKET_VERSION,
    Alive,
    Assignment,
    ToDaemon,
    ToTrainer,
    TrainerRefused,
)
from peerd.config.home import Home, socket_address
from peerd.errors import PeerdError

_OTHER_VERSION = "The daemon is another version of peerd; install the same one for both."
_connections: weakref.WeakSet[socket.socket] = weakref.WeakSet()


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
