"""The driver's clock and jobs, on the event loop and one thread."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from peerd.net.mesh import Mesh

BACKLOG_BYTES = 1 << 22  # of bulk queued on any link, above which no more is made

Then = Callable[[Any], None]


class LoopScheduler:
    """Steps and the ends of jobs all run in `run`, so that a bug in one ends the daemon."""

    def __init__(self, mesh: Mesh, jobs: Executor) -> None:
        self._mesh, self._jobs, self._loop = mesh, jobs, asyncio.get_running_loop()
        self._woken, self._due = asyncio.Event(), math.inf
        self._finished: deque[tuple[Then, asyncio.Future[Any]]] = deque()
        self._paced: asyncio.Queue[tuple[Callable[[], Any], Then]] = asyncio.Queue()

    def now(self) -> float:
        return self._loop.time()

    def step_at(self, time: float) -> None:
        if time <= self.now():
            self._woken.set()
        self._due = min(self._due, time)

    def run_job(self, work: Callable[[], Any], then: Then, *, paced: bool) -> None:
        if paced:
            self._paced.put_nowait((work, then))
        else:
            self._start(work, then)

    async def run(self, step: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._release_paced_jobs())
            while True:
                self._report_finished()
                self._woken.clear()
                self._due = math.inf
                step()
                timer = self._loop.call_at(self._due, self._woken.set)
                try:
                    await self._woken.wait()
                finally:
                    timer.cancel()

    def _start(self, work: Callable[[], Any], then: Then) -> None:
        self._loop.run_in_executor(self._jobs, work).add_done_callback(partial(self._finish, then))

    def _finish(self, then: Then, future: asyncio.Future[Any]) -> None:
        self._finished.append((then, future))
        self._woken.set()

    def _report_finished(self) -> None:
        while self._finished:
            then, future = self._finished.popleft()
            then(future.result())

    async def _release_paced_jobs(self) -> None:
        while True:
            job = await self._paced.get()
            await self._mesh.drained(BACKLOG_BYTES)
            self._start(*job)
            del job  # it may hold a whole model while we wait for the next
