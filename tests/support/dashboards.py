"""Nodes for the dashboard to show: a trainer that scores, a study that overfits, a long history."""

import shutil

import numpy as np
from msgspec import json
from msgspec.structs import replace

from peerd.api.reports import Event, RoundReport, finite
from peerd.api.trainer_messages import Evaluated, Logged
from peerd.client.trainer import SocketClosed
from peerd.protocol.head import Certificate
from peerd.store import checkpoints
from peerd.store.files import write_record
from tests.support.reports import MARKUP
from tests.support.standin import Standin

CLASSES = ["heart_disease_mild", "heart_disease_severe"]
TABLE_AND_MODEL = f"""[data]
kind = "table"
label = "y"
classes = {CLASSES}
numeric = ["a", "b", "c"]
validation_split = 0.4
categorical.ward = ["east", "rare", '{MARKUP}']
[model]
kind = "mlp"
hidden = [64, 64]
"""
ENDLESS_TASK = f"""name = "endless"
training.rounds = 100000
aggregation = {{ kind = "mean", min_peers = 2 }}
{TABLE_AND_MODEL}"""
OVERFITTING_TASK = f"""name = "overfits"
{TABLE_AND_MODEL}[training]
rounds = 8
round_epochs = 16
learning_rate = 0.01
[study]
describe = true
evaluate = true
"""


def noisy_rows(path, seed):
    """So few, and so noisy, that the network soon learns them by heart. One row's ward is rare."""
    rng = np.random.default_rng(seed)
    lines = ["a,b,c,ward,y"]
    for index, (a, b, c, noise) in enumerate(rng.standard_normal((60, 4))):
        ward = "rare" if index == 0 else "east"
        lines.append(f"{a:g},{b:g},{c:g},{ward},{CLASSES[int(a + noise > 0)]}")
    path.write_text("\n".join(lines))
    return path


class Scoring(Standin):
    """Reports a score and a batch with each round, as the built-in worker does.

    It hands in no round beyond `limit`, which a test may raise.
    """

    def __init__(self, home, limit, loss=lambda number: 1 / (1 + number), accuracy=0.75):
        super().__init__(home, size=4, train=self.step)
        self.limit, self.loss, self.accuracy = limit, loss, accuracy

    def step(self, weights, order):
        scores = finite({"validation_loss": self.loss(order.round)})
        if self.accuracy is not None:
            scores["validation_accuracy"] = self.accuracy
        batch = Event(kind="batch", round=order.round + 1, progress=0.5, metrics={"loss": 0.625})
        self.client.send(
            Evaluated(round=order.round, model_digest=order.model_digest, metrics=scores)
        )
        self.client.send(Logged(batch))
        while order.round >= self.limit and not self.client.orders.replaced(order):
            if self.stopping.wait(0.05):
                raise SocketClosed  # or it could hand in one more round before its socket closes
        return {name: tensor + 1 for name, tensor in weights.items()}


def write_history(home, rounds, loss):
    """Lines for these rounds in the home's log, as if it had trained them."""
    with open(home.round_log, "ab") as log:
        for number in rounds:
            report = RoundReport(
                task_version=1,
                round=number,
                participants=["a"],
                model_digest=f"{number:064x}",
                time=1000.0 + number,
                seconds=3.0,
                phases={"training": 2.0, "waiting": 1.0},
                metrics={"loss": 0.9 * loss(number), "validation_loss": loss(number)},
            )
            log.write(json.encode(report) + b"\n")


def skip_to(home, number):
    """Copy the newest checkpoint of a stopped node with a local task to a later round."""
    newest = checkpoints.committed_checkpoints(home)[0]
    outcome = newest.certificate().outcome
    head = replace(outcome.head, round=number)
    folder = checkpoints.checkpoint_of(home, head).folder
    shutil.copytree(newest.folder, folder)
    write_record(folder / checkpoints.CERTIFICATE, Certificate(replace(outcome, head=head), {}))
    return head
