"""Small tasks and data, and a stand-in for the daemon's end of the trainer socket."""

import itertools
import os
import socket
import sys
from pathlib import Path

import msgspec
import numpy as np

from peerd.api.trainer_messages import Alive, Assignment, ToDaemon, Train
from peerd.config.home import Home, socket_address
from peerd.config.settings import parse_config
from peerd.data.examples import Site
from peerd.local.process_group import ProcessGroup
from peerd.task.parse import parse_task
from peerd.training.trainer import Trainer

ROOT = Path(__file__).resolve().parents[2]
DEADLINE_SECONDS = 200

EXTERNAL = """
name = "external"
[model]
kind = "external"
[training]
rounds = 3
"""


def table_task(training="", model='kind = "mlp"\nhidden = [8]', rounds=3, split=0.2, top=None):
    return f"""
name = "rings"
{'scheme = "local"' if top is None else top}
[data]
kind = "table"
label = "y"
classes = [0, 1]
numeric = ["a", "b"]
validation_split = {split}
[model]
{model}
[training]
rounds = {rounds}
{training}
"""


def text_task(training="", rounds=3, dropout=0.1):
    return f"""
name = "letters"
scheme = "local"
[data]
kind = "text"
context_length = 16
validation_split = 0.1
[model]
kind = "gpt"
preset = "gpt-nano"
dropout = {dropout}
[training]
rounds = {rounds}
{training}
"""


def write_table(path, rows=100, seed=0):
    points = np.random.default_rng(seed).normal(50, 10, (rows, 2))
    path.write_text("a,b,y\n" + "".join(f"{a:.3f},{b:.3f},{int(a > b)}\n" for a, b in points))
    return path


def write_text(path, words=400):
    choices = np.random.default_rng(0).choice(["peer", "swarm", "round", "mask", "seed"], words)
    path.write_text(" ".join(choices))
    return path


def trainer_for(task_text, data, name="site", site=None):
    trainer = Trainer(parse_task(task_text, "task"), site or Site(), data, name)
    trainer.use_statistics(trainer.statistics)
    return trainer


class ScriptedDaemon:
    """Speaks the daemon's words, so that a test can choose their order."""

    def __init__(self, folder, task, config=""):
        self.home = Home(folder / "home")
        self.home.path.mkdir()
        self.worker_log = folder / "worker.log"
        self.assignment = Assignment(
            name="site",
            task=task,
            task_version=1,
            config=parse_config(config, "config"),
            files={},
            exchange=str(self.home.exchange),
            cache=str(self.home.cache),
        )
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(DEADLINE_SECONDS)
        with socket_address(self.home.trainer_socket) as address:
            self.listener.bind(address)
        self.listener.listen()
        self.tickets = itertools.count(1)
        self.heard, self.worker, self.connection = [], None, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.listener.close()
        if self.worker:
            self._processes.kill()
            print(self.worker_log.read_text())  # shown if the test fails

    def start_worker(self):
        command = [sys.executable, "-m", "peerd.training.worker", str(self.home.path)]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        self._processes = ProcessGroup()
        self.worker = self._processes.spawn(command, self.worker_log, environment)
        self.accept()

    def accept(self):
        self.connection, _ = self.listener.accept()
        self.connection.settimeout(DEADLINE_SECONDS)
        self.lines = self.connection.makefile("rb")
        self.send(self.assignment)

    def hang_up(self):
        if self.connection:
            self.lines.close()
            self.connection.close()

    def send(self, message):
        self.connection.sendall(msgspec.json.encode(message) + b"\n")

    def train(self, weights, **fields):
        usual = {"round": 0, "local": None, "statistics": [], "salt": 0, "train": True}
        fields = usual | {"finished": False} | fields
        digest = f"digest-{fields['round']}"
        order = Train(
            ticket=next(self.tickets), model_digest=digest, weights=str(weights), **fields
        )
        self.send(order)
        return order

    def expect(self, kind):
        """The next message of that kind. The others stay in `heard`."""
        for line in self.lines:
            message = msgspec.json.decode(line, type=ToDaemon)
            if isinstance(message, kind):
                return message
            if not isinstance(message, Alive):
                self.heard.append(message)
        raise AssertionError(f"The socket closed before a {kind.__name__}, after {self.heard[-3:]}")
