"""A running node: it keeps the mesh up, and one session for the task and config in force."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from peerd.api.reports import Problem
from peerd.config.home import Home
from peerd.config.settings import Config
from peerd.daemon.gossip import Gossip
from peerd.daemon.handover import TrainerConnection
from peerd.daemon.journal import Events
from peerd.daemon.links import Links
from peerd.daemon.session import NodeServices, Session
from peerd.protocol.messages import News
from peerd.store import statements
from peerd.store.audit import AuditLog
from peerd.store.files import write_atomically

log = structlog.get_logger()


class Node:
    """Has a session once `run` has set `settled`, and from then on always."""

    def __init__(self, home: Home, jobs: Executor) -> None:
        self.home, self._jobs = home, jobs
        self.identity = statements.load_identity(home)
        self.events = Events()
        self.audit = AuditLog(home.audit)
        self.gossip = Gossip(home, self._heard, self._record)
        self.config = self._read_config()
        self.links = Links(self.identity, self.config, self.gossip)
        self.settled = asyncio.Event()  # a session for the newest task and config is running
        self._outdated = asyncio.Event()
        self._services = NodeServices(
            home, self.identity, self.gossip, self.events, jobs, self._record
        )
        self._session: Session | None = None
        self.metrics_problem: Problem | None = None
        self.queue_problem: Problem | None = None
        self.gossip.record_missed(self.audit)

    @property
    def session(self) -> Session:
        assert self._session is not None
        return self._session

    async def run(self) -> None:
        while True:
            await _alongside(self._run_sessions(), self.links.mesh.run())
            self.links = Links(self.identity, self.config, self.gossip)

    async def reload(self, prepare: Callable[[Config], Awaitable[None]] | None = None) -> None:
        """Keeps the old config if the new one is bad, or if `prepare` raises on it."""
        self.gossip.reread()  # first, since a revocation must not wait for a mended config
        config = self._read_config()
        if prepare is not None:
            await prepare(config)
        data_changed = await self.session.data.has_changed()
        session = self.session
        session.data.unacknowledged = False
        if config != self.config or data_changed or session.bridge.failure or session.exhausted:
            self.config = config
            self._replace_session()
        await self.settled.wait()

    def set_paused(self, paused: bool) -> None:
        """It is stored, so that a restart does not undo it."""
        if paused:
            write_atomically(self.home.paused, b"")
        else:
            self.home.paused.unlink(missing_ok=True)
        log.info("paused" if paused else "resumed")
        self.session.pause(paused)

    async def admit_trainer(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        await self.settled.wait()
        self.session.admit(TrainerConnection(reader, writer))

    async def _run_sessions(self) -> None:
        """Until the config asks for another mesh."""
        while _wiring(self.config) == _wiring(self.links.config):
            self._outdated.clear()
            self.links.config = self.config
            self.links.mesh.set_upload_limit(self.config.network.upload_mb_per_second)
            self.links.enforce()
            serial = self._session.serial if self._session else 0
            self._session = session = await Session.open(self._services, self.links, serial)
            if not self._outdated.is_set():
                self.settled.set()
            await _alongside(self._outdated.wait(), session.run())

    def _read_config(self) -> Config:
        config = statements.load_config(self.home)
        statements.check_server_named(self.home, config, self.gossip.task)
        return config

    def _replace_session(self) -> None:
        self.settled.clear()
        self._outdated.set()

    def _heard(self, news: News) -> None:
        self.links.spread(news)
        if news.signed_task is not None:
            self._replace_session()

    def _record(self, kind: str, **fields: object) -> None:
        self._jobs.submit(partial(self.audit.append, kind, **fields))


def _wiring(config: Config) -> object:
    return config.signaling, replace(config.network, upload_mb_per_second=None, max_slice=1.0)


async def _alongside(main: Coroutine[Any, Any, object], side: Coroutine[Any, Any, None]) -> None:
    """Run `side` for as long as `main` takes."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(side)
        await main
        task.cancel()
