"""The thin shell around the round machine: it gives it the time and carries out its effects."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from peerd.net.mesh import Mesh
from peerd.protocol import messages
from peerd.protocol.effects import JOB_ERRORS, Effect, Job, Notice, Send, SendBulk, Unsend
from peerd.protocol.machine import Machine

BACKLOG_BYTES = 1 << 22  # of bulk queued on any link, above which no more is made


class Driver:
    """`jobs` has one thread, so that work on the disk happens in the order it was asked for."""

    def __init__(
        self,
        machine: Machine,
        mesh: Mesh,
        jobs: Executor,
        notice: Callable[[Notice], None],
        stepped: Callable[[], None],
    ) -> None:
        self._machine, self._mesh, self._jobs = machine, mesh, jobs
        self._notice, self._stepped = notice, stepped
        self._woken = asyncio.Event()
        self._finished: deque[tuple[Job, asyncio.Future[Any]]] = deque()
        self._paced: asyncio.Queue[Job] = asyncio.Queue()

    def wake(self) -> None:
        """Call after telling the machine anything."""
        self._woken.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._release_paced_jobs())
            loop = asyncio.get_running_loop()
            while True:
                self._woken.clear()
                self._step(loop.time())
                timer = loop.call_at(self._machine.wake_at, self._woken.set)
                try:
                    await self._woken.wait()
                finally:
                    timer.cancel()

    def _step(self, now: float) -> None:
        while self._finished:
            job, future = self._finished.popleft()
            if isinstance(error := future.exception(), JOB_ERRORS):
                job.failed(error)
            else:
                job.done(future.result())
        for effect in self._machine.step(now):
            self._perform(effect)
        self._stepped()

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Send(to, message):
                data = messages.encode(message)
                for member in to:
                    self._mesh.send(member, data)
            case SendBulk(to, header, payload):
                for member in to:
                    self._mesh.send_bulk(member, header.encode(), payload)
            case Unsend(subject):
                self._mesh.discard_bulk(subject)
            case Job(paced=True):
                self._paced.put_nowait(effect)
            case Job():
                self._start(effect)
            case _:
                self._notice(effect)

    def _start(self, job: Job) -> None:
        future = asyncio.get_running_loop().run_in_executor(self._jobs, job.work)
        future.add_done_callback(partial(self._finish, job))

    def _finish(self, job: Job, future: asyncio.Future[Any]) -> None:
        self._finished.append((job, future))
        self._woken.set()

    async def _release_paced_jobs(self) -> None:
        while True:
            job = await self._paced.get()
            await self._mesh.drained(BACKLOG_BYTES)
            self._start(job)
            del job  # it may hold a whole model while we wait for the next
