"""A trainer without torch, for cheap swarms with an `external` task.

    python -m tests.support.standin HOME [--size N] [--step X] [--samples N] [--seconds S]

Each round adds `step` to every weight, so a head's value shows which updates went into it.
"""

import argparse
import os
import queue
import socket
import sys
import threading
import time
import uuid
from pathlib import Path

import msgspec
import numpy as np
from safetensors.numpy import load_file, save_file

from peerd.api import trainer_messages
from peerd.config.home import Home, socket_address


def task_text(rounds=3, min_peers=3, scheme="decentralized", **aggregation):
    settings = {"min_peers": min_peers, **aggregation}
    lines = "".join(f"{k} = {msgspec.json.encode(v).decode()}\n" for k, v in settings.items())
    return (
        f'name = "standin"\nscheme = "{scheme}"\n[model]\nkind = "external"\n'
        f"[training]\nrounds = {rounds}\n"
        + ("" if scheme == "local" else f"[aggregation]\n{lines}")
    )


def salted(weights, order):
    """Like a new shuffle, a salt gives another update: here, in the last bit of some values."""
    if not order.salt:
        return weights
    rng = np.random.default_rng(order.salt)
    return {
        name: np.where(rng.random(v.shape) < 0.5, v, np.nextafter(v, np.inf, dtype=v.dtype))
        if v.dtype.kind == "f"
        else v
        for name, v in weights.items()
    }


class Standin(threading.Thread):
    """Reconnects whenever the daemon comes back. `train(weights, order)` gives the new weights."""

    def __init__(
        self, home, size=1000, step=1.0, samples=1, seconds=0.0, train=None, first=None, salts=True
    ):
        super().__init__(daemon=True)
        self.home = home if isinstance(home, Home) else Home(Path(home))
        self.first = first or {"w": np.zeros(size, np.float32)}
        self.train = train or (lambda weights, _: {k: v + step for k, v in weights.items()})
        self.samples, self.seconds, self.salts = samples, seconds, salts
        self.statistics = []
        self.orders, self.hurried, self.refusal, self.weights = [], 0, None, None
        self._stopping = threading.Event()
        self._sending = threading.Lock()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stopping.set()
        self.join()

    def run(self):
        while not self._stopping.is_set() and self.refusal is None:
            try:
                with socket.socket(socket.AF_UNIX) as self._door:
                    with socket_address(self.home.trainer_socket) as address:
                        self._door.connect(address)
                    try:
                        self._serve()
                    finally:
                        self._door.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass
            self._stopping.wait(0.1)

    def _send(self, message):
        with self._sending:
            self._door.sendall(msgspec.json.encode(message) + b"\n")

    def _listen(self, connection, inbox):
        try:
            with connection.makefile("rb") as lines:
                for line in lines:
                    inbox.put(msgspec.json.decode(line, type=trainer_messages.ToTrainer))
        except OSError:
            pass
        inbox.put(None)

    def _save(self, weights):
        path = self.home.exchange / f"{uuid.uuid4().hex}.safetensors"
        try:
            save_file(weights, path)
        except Exception as error:  # safetensors has its own type for a full disk
            path.unlink(missing_ok=True)
            raise OSError(str(error)) from error
        return str(path)

    def _serve(self):
        inbox = queue.Queue()
        threading.Thread(target=self._listen, args=(self._door, inbox), daemon=True).start()
        order, due = None, 0.0
        while not self._stopping.is_set():
            try:
                wait = min(0.5, max(0.0, due - time.monotonic())) if order else 0.5
                message = inbox.get(timeout=wait)
            except queue.Empty:
                message = trainer_messages.Alive()
            match message:
                case None:
                    return
                case trainer_messages.Alive():
                    self._send(message)
                case trainer_messages.TrainerRefused():
                    self.refusal = message.message
                    return
                case trainer_messages.Assignment():
                    path, names = self._save(self.first), list(self.first)
                    self._send(
                        trainer_messages.Prepared(
                            weights=path, parameters=names, statistics=self.statistics
                        )
                    )
                case trainer_messages.Train():
                    self.orders.append(message)
                    loaded = load_file(message.weights)
                    self.weights = {name: loaded[name] for name in self.first}
                    order, due = message if message.train else None, time.monotonic() + self.seconds
                case trainer_messages.Hurry():
                    self.hurried, due = self.hurried + 1, 0.0
            if order and time.monotonic() >= due:
                trained = self.train(self.weights, order)
                path = self._save(salted(trained, order) if self.salts else trained)
                self._send(
                    trainer_messages.Trained(
                        ticket=order.ticket, weights=path, samples=self.samples
                    )
                )
                order = None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("home")
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--step", type=float, default=1.0)
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.0)
    standin = Standin(**vars(parser.parse_args()))
    standin.run()
    print(standin.refusal, file=sys.stderr)
    return os.EX_DATAERR


if __name__ == "__main__":
    sys.exit(main())
