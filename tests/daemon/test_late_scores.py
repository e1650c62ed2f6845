"""Scores that come after their round: they may name a new best, or let an ended task go on."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from peerd.config.home import Home
from peerd.daemon.journal import Journal
from peerd.daemon.main import Daemon
from peerd.daemon.node import Node
from peerd.daemon.status import status_of
from peerd.protocol.figures.record import Figure
from peerd.store import admin
from peerd.store.checkpoints import SCORE, best_of_task

pytestmark = pytest.mark.usefixtures("forked_workers")

TASK = """
name = "table"
scheme = "local"
data = { kind = "table", label = "y", classes = [0, 1], numeric = ["x"], validation_split = 0.5 }
model = { kind = "mlp" }
training = { rounds = 3, round_steps = 1, patience = 1 }
study = { evaluate = true }
"""


@asynccontextmanager
async def running(tmp_path, task):
    (table := tmp_path / "table.csv").write_text(
        "x,y\n" + "".join(f"{n},{int(n >= 20)}\n" for n in range(40))
    )
    home = Home(tmp_path / "home")
    admin.create(home, task, "the task", signaling=None, data=table)
    with ThreadPoolExecutor(1) as jobs:
        node, signals = Node(home, jobs), asyncio.Queue()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Daemon(node).run(signals))
            await node.settled.wait()
            yield node
            signals.put_nowait(signal.SIGTERM)


async def finished_at(node, number):
    async with asyncio.timeout(240):
        while True:
            status = status_of(node)
            if (status.state, status.round, status.worker_pid) == ("finished", number, None):
                return status
            await asyncio.sleep(0.05)


async def test_the_worker_that_ended_with_the_task_is_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "exhausts", lambda figure, _: figure.subject.head.round == 1)
    async with running(tmp_path, TASK) as node:
        await finished_at(node, 1)
        monkeypatch.setattr(Figure, "exhausts", lambda *_: False)
        status = await finished_at(node, 3)
    assert (status.study.scored_round, status.worker_restarts) == (3, 0)


async def test_the_own_best_round_is_read_only_after_a_new_score(tmp_path, monkeypatch):
    def asked_just_before(journal, result, evaluated=Journal.evaluated):
        status_of(node)
        evaluated(journal, result)

    monkeypatch.setattr(Journal, "evaluated", asked_just_before)
    unpooled = TASK.replace(", patience = 1", "").replace("study = { evaluate = true }", "")
    async with running(tmp_path, unpooled) as node:
        status, best = await finished_at(node, 3), best_of_task(node.home, 1)
        assert status.best_round == best.round == 3
        (best.folder / SCORE).unlink()
        assert status_of(node).best_round == 3
