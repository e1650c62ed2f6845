"""The client that framework adapters build on, with a model that is only a numpy array."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
from safetensors.numpy import load_file, save_file

from peerd.api.trainer_messages import Prepared, Trained
from peerd.client.connection import DaemonConnection
from peerd.client.trainer import TrainerClient, TrainerSocket
from tests.support.sites import EXTERNAL, ScriptedDaemon


class ArrayModel:
    prepared = Prepared(weights="", parameters=["w"])

    def __init__(self):
        self.values = self.received = np.zeros(2)

    def load(self, path):
        self.values = self.received = load_file(path)["w"]

    def write_received(self, path):
        save_file({"w": self.received}, path)

    def update(self):
        return partial(save_file, {"w": self.values})


def test_a_numpy_model_takes_part_in_a_round(tmp_path):
    model, weights = ArrayModel(), tmp_path / "round.safetensors"
    save_file({"w": np.array([1.0, 2.0])}, weights)
    with (
        ScriptedDaemon(tmp_path, EXTERNAL) as daemon,
        closing(DaemonConnection(daemon.home, model)) as connection,
    ):
        daemon.accept()
        assert load_file(daemon.expect(Prepared).weights)["w"].tolist() == [0, 0]
        order = daemon.train(weights)
        while connection.advance() is None:
            pass
        model.values = model.values + 10
        connection.offer(7, {"loss": 0.5, "odd": float("nan")})
        assert connection.advance() is None
        trained = daemon.expect(Trained)
        assert (trained.ticket, trained.metrics) == (order.ticket, {"samples": 7, "loss": 0.5})
        assert load_file(trained.weights)["w"].tolist() == [11, 12]


def test_an_update_tells_how_long_the_trainer_waited_since_the_one_before(tmp_path):
    with (
        ScriptedDaemon(tmp_path, EXTERNAL) as daemon,
        closing(TrainerSocket.open(daemon.home)) as socket,
    ):
        daemon.accept()
        client, told = TrainerClient(socket), []
        for waited in (64.0, 2.0, 0.0):
            client.orders.waited += waited
            client.hand_in(Trained(ticket=1, weights="", samples=1), ArrayModel().update())
            told.append(daemon.expect(Trained).idle_seconds)
    assert told == [None, 2.0, 0.0]  # the wait for the first round is no idleness


def test_the_client_loads_no_torch():
    script = "import sys, peerd.client.connection; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
