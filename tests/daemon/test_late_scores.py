"""A daemon whose task goes on after it seemed to have run out of patience."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

from peerd.config.home import Home
from peerd.daemon.main import Daemon
from peerd.daemon.node import Node
from peerd.daemon.status import status_of
from peerd.protocol.figures.record import Figure
from peerd.store import admin

TASK = """
name = "table"
scheme = "local"
data = { kind = "table", label = "y", classes = [0, 1], numeric = ["x"], validation_split = 0.5 }
model = { kind = "mlp" }
training = { rounds = 3, round_steps = 1, patience = 1 }
study = { evaluate = true }
"""


async def test_the_worker_that_ended_with_the_task_is_started_again(tmp_path, monkeypatch):
    (table := tmp_path / "table.csv").write_text(
        "x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(40))
    )
    home = Home(tmp_path / "home")
    admin.create(home, TASK, "the task", signaling=None, data=table)
    monkeypatch.setattr(Figure, "exhausts", lambda figure, _: figure.subject.head.round == 1)

    async def finished_at(number):
        async with asyncio.timeout(240):
            while True:
                status = status_of(node)
                if (status.state, status.round, status.worker_pid) == ("finished", number, None):
                    return status
                await asyncio.sleep(0.05)

    with ThreadPoolExecutor(1) as jobs:
        node, signals = Node(home, jobs), asyncio.Queue()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Daemon(node).run(signals))
            await node.settled.wait()
            await finished_at(1)
            monkeypatch.setattr(Figure, "exhausts", lambda *_: False)
            status = await finished_at(3)
            signals.put_nowait(signal.SIGTERM)
    assert (status.study.scored_round, status.worker_restarts) == (3, 0)
