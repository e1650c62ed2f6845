"""One process of `peerd bench`: the daemon's own mesh and round machine, with no disk or trainer.

It waits for a line from the conductor before each step, and answers with one line of JSON.
"""

import asyncio
import json
import os
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import uvloop

from peerd.aggregation.setup import Setup
from peerd.aggregation.update import measure
from peerd.config.home import Home
from peerd.daemon.driver import Driver
from peerd.daemon.gossip import Gossip
from peerd.daemon.links import Links
from peerd.protocol.context import Context
from peerd.protocol.effects import Notice, Opened, RoundStore
from peerd.protocol.machine import Machine
from peerd.runtime.logs import configure_logging
from peerd.store import statements
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights

POLL_SECONDS = 0.05


class Forgetful:
    """A round_store that stores nothing. Everyone is in every round, so nothing is ever fetched."""

    def _nothing(self, *_: object) -> None:
        pass

    charge = spend = store = commit = _nothing


class BenchPeer:
    def __init__(self, home: Home, index: int, size: int) -> None:
        identity, self._home = statements.load_identity(home), home
        gossip = Gossip(home, lambda news: None, lambda kind, **fields: None)
        self._links = Links(identity, statements.load_config(home), gossip)
        self._local = Weights.blank(ModelLayout((TensorSpec("values", "F32", (size,), True),)))
        np.random.default_rng(index).standard_normal(dtype=np.float32, out=self._local.arrays[0])
        round_store = cast(RoundStore, Forgetful())
        ctx = Context(
            identity, gossip.registry, gossip.signed_task, gossip.task, round_store, os.urandom
        )
        self._machine = Machine(ctx)
        self._machine.trainer = "training"
        self._jobs = ThreadPoolExecutor(1)
        self._stepped = asyncio.Event()
        mesh = self._links.mesh
        self._driver = Driver(self._machine, mesh, self._jobs, self._notice, self._stepped.set)
        self._links.connect(self._machine, self._driver.wake)
        self._opened_at = 0.0

    async def run(self, port: str) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", int(port))
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(work) for work in (self._links.mesh.run(), self._driver.run())
            ]
            steps = {"meet": self._meet, "round": self._round, "report": self._report}
            while line := await reader.readline():
                writer.write(json.dumps(await steps[line.decode().strip()]()).encode() + b"\n")
            for task in tasks:
                task.cancel()

    async def _meet(self) -> object:
        while len(self._links.linked) < self._machine.ctx.task.min_peers - 1:
            await asyncio.sleep(POLL_SECONDS)
        first = Weights.blank(self._local.layout)
        self._machine.prepare(Setup(first, first.digests()[1], []))
        del first
        await self._until_round(0)
        return None

    async def _round(self) -> object:
        order, began = self._machine.order, time.monotonic()
        assert order is not None
        loop, number = asyncio.get_running_loop(), order.head.round + 1
        update = await loop.run_in_executor(self._jobs, measure, order.state, self._local, 1)
        # The values are the same in every round, so a few of them would soon repeat an update.
        self._machine.offer(order, replace(update, checksum=os.urandom(16)))
        del order
        await self._until_round(number)
        return began, self._opened_at

    async def _report(self) -> object:
        ctx, mesh = self._machine.ctx, self._links.mesh
        assert ctx.head is not None and ctx.state is not None
        if self._home.owner_key.exists():  # the others show by their digest that they hold the same
            await asyncio.to_thread(ctx.state.arrays[0].tofile, self._home.path / "mean")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {
            "digest": ctx.head.digest.hex(),
            "sent": mesh.bytes_sent,
            "lanes": sorted({link.lane for link in mesh.links().values()}),
            "peak_bytes": peak if sys.platform == "darwin" else 1024 * peak,
        }

    async def _until_round(self, number: int) -> None:
        self._driver.wake()
        while (order := self._machine.order) is None or order.head.round < number:
            del order
            self._stepped.clear()
            await self._stepped.wait()

    def _notice(self, notice: Notice) -> None:
        if isinstance(notice, Opened):
            self._opened_at = time.monotonic()


async def main(port: str, home: str, index: str, size: str) -> None:
    configure_logging()
    await BenchPeer(Home(Path(home)), int(index), int(size)).run(port)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
