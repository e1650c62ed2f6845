"""A script whose model is a few numpy arrays, on the client that every framework uses."""

from functools import partial

import numpy as np
from safetensors.numpy import load_file, save_file

from peerd.api.trainer_messages import Prepared
from peerd.client.connection import DaemonConnection


class ArrayScript:
    """It is its connection's `SharedModel`."""

    def __init__(self, home, **arrays):
        self.values, self.received = arrays, {name: a.copy() for name, a in arrays.items()}
        self.prepared = Prepared(weights="", parameters=list(arrays))
        self.connection = DaemonConnection(home, self)

    def load(self, path):
        stored = load_file(path)
        self.received = {name: stored[name] for name in self.values}
        self.values = {name: np.array(array) for name, array in self.received.items()}

    def write_received(self, path):
        save_file(self.received, path)

    def update(self):
        return partial(save_file, self.values)

    def close(self):
        self.connection.close()

    def wait(self):
        """Until training may go on. Returns the order."""
        while (order := self.connection.advance()) is None:
            pass
        return order

    def average(self):
        self.connection.offer(1, {})
        return self.wait()
