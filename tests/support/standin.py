"""A trainer without torch, for cheap swarms with an `external` task.

    python -m tests.support.standin HOME [--size N] [--step X] [--samples N] [--seconds S]

Each round adds `step` to every weight, so a head's value shows which updates went into it.
"""

import argparse
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from peerd.api.trainer_messages import Prepared, Trained
from peerd.client.trainer import SocketClosed, TrainerClient, TrainerSocket
from peerd.config.home import Home
from peerd.errors import PeerdError

POLL_SECONDS = 0.1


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
        self.stopping = threading.Event()
        self.client = self._socket = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.stopping.set()
        if self._socket:
            self._socket.close()
        self.join()

    def run(self):
        while not self.stopping.is_set() and self.refusal is None:
            try:
                self._socket = TrainerSocket.open(self.home)
                with ThreadPoolExecutor() as pool, closing(self._socket):
                    if not self.stopping.is_set():  # or `stop` has missed this socket
                        self.client = TrainerClient(self._socket)
                        self._serve(pool.submit(self.client.listen))
            except (SocketClosed, OSError, SafetensorError):  # the last stands for a full disk
                pass
            except PeerdError as error:
                self.refusal = str(error)
            self.stopping.wait(0.1)

    def _serve(self, listening):
        client, order = self.client, None
        prepared = Prepared(weights="", parameters=list(self.first), statistics=self.statistics)
        with suppress(SocketClosed):  # the listener knows why
            client.prepare(prepared, partial(save_file, self.first))
            while not listening.done() or client.orders.replaced(order):
                if newer := client.orders.after(order, POLL_SECONDS):
                    self._obey(order := newer, listening)
        listening.result()

    def _obey(self, order, listening):
        orders, due = self.client.orders, time.monotonic() + self.seconds
        loaded = orders.load(order, self._load)
        self.orders.append(order)
        if not (loaded and order.train):
            return
        while time.monotonic() < due and not orders.hurried(order):
            if orders.after(order, min(POLL_SECONDS, due - time.monotonic())) or listening.done():
                return
        self.hurried += orders.hurried(order)
        weights = self.train(self.weights, order)
        write = partial(save_file, salted(weights, order) if self.salts else weights)
        self.client.hand_in(Trained(ticket=order.ticket, weights="", samples=self.samples), write)

    def _load(self, path):
        loaded = load_file(path)
        self.weights = {name: loaded[name] for name in self.first}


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
