"""One conversation with a daemon, as every trainer holds it, whatever it computes with."""

import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from peerd.api.trainer_messages import Hurry, Prepared, ToTrainer, Train, Trained
from peerd.client.trainer_socket import TrainerSocket
from peerd.store.files import hand_over, make_folder

PRUNED_SECONDS = 1.0  # for the order that follows the pruning of a head

Write = Callable[[Path], None]  # makes a safetensors file, or raises OSError


class Orders:
    """The daemon's latest word, passed from the thread that listens to the thread that trains.

    Only the newest order counts, so a slow trainer skips those that it missed.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._hurried: Train | None = None
        self.newest: Train | None = None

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
            came = self._changed.wait_for(lambda: self.replaced(served), timeout)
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

    def listen(self) -> NoReturn:
        """Keep `orders` up to date. Raises PeerdError if the daemon refuses this trainer."""
        while True:
            self.orders.post(self.socket.receive())

    def prepare(self, prepared: Prepared, weights: Write) -> None:
        """Show the model. `prepared.weights` is filled in here."""
        self.send(replace(prepared, weights=self._write(weights=weights)["weights"]))

    def hand_in(self, trained: Trained, weights: Write, local: Write | None = None) -> None:
        """Offer an update. `trained.weights` and `trained.local` are filled in here."""
        self.send(replace(trained, **self._write(local=local, weights=weights)))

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
