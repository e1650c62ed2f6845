"""One task under one config: its round machine, its store and its trainer."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Self

import structlog

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.api.trainer_messages import TrainerRefused
from peerd.config.home import Home
from peerd.config.policy import task_refusal
from peerd.daemon.driver import Driver
from peerd.daemon.gossip import Gossip
from peerd.daemon.handover import TrainerConnection
from peerd.daemon.journal import Events, Journal
from peerd.daemon.links import Links
from peerd.daemon.pooled_figures import PooledFigures
from peerd.daemon.rates import SAMPLE_SECONDS
from peerd.daemon.scheduler import LoopScheduler
from peerd.daemon.study_history import ScoreIndex
from peerd.daemon.supervisor import DataWatch, Supervisor
from peerd.daemon.trainer_bridge import SiteTask, TrainerBridge, clear_exchange
from peerd.errors import printable
from peerd.membership.seats import Identity, MemberId
from peerd.privacy.budget import PrivacyBudget
from peerd.protocol import events
from peerd.protocol.effects import MachineEvent
from peerd.protocol.events import View
from peerd.protocol.head import Certificate
from peerd.protocol.machine import Machine
from peerd.protocol.members import Members
from peerd.protocol.phases import Phase
from peerd.protocol.planner import WORTH_WAITING_FOR
from peerd.protocol.state import Restored
from peerd.protocol.threshold import Threshold
from peerd.store.audit import AuditLog
from peerd.store.round_store import DiskRoundStore, read_spent

SCRUB_TICKS = 5
MIN_HIDING_UPDATES = 3  # with fewer in a sum, each of their sites can read the other's
PHASES = {
    "loading": "training",
    "training": "training",
    "ready": "waiting",
    "aggregating": "committing",
    "syncing": "syncing",
}

log = structlog.get_logger()


@dataclass(frozen=True)
class NodeServices:
    """The parts of a node that outlive a session."""

    home: Home
    identity: Identity
    gossip: Gossip
    events: Events
    jobs: Executor
    record: Callable[..., None]


def unready(view: View) -> dict[MemberId, str]:
    """The members that this node's finished update waits for, and what each is doing."""
    return {
        member: WORTH_WAITING_FOR[status.activity]
        for member, status in view.heard.items()
        if view.activity == "ready"
        and status.ticket is None
        and status.activity in WORTH_WAITING_FOR
    }


class Session:
    """Joins the machine to the links, the disk, the trainer and the logs. `open` makes one."""

    def __init__(
        self,
        node: NodeServices,
        links: Links,
        site: SiteTask,
        round_store: DiskRoundStore,
        restored: Restored,
    ) -> None:
        self._node, self._links, self.round_store = node, links, round_store
        self.config, self.signed_task, self.task = site.config, site.signed_task, site.task
        self.members, self.budget, self._head = site.members, site.budget, restored.head
        refusal = task_refusal(self.task, self.config.policy)
        self.refused = refusal and kinds.TASK_HELD(cause=refusal[0], advice=refusal[1])
        self.failed_attempts = self.failures_in_a_row = 0
        self.last_failure: events.AttemptFailed | None = None  # since the last commit
        self.share: float | None = None
        self.exposed: Problem | None = None

        self._machine = machine = Machine(
            self.members, self.signed_task, self.task, restored, os.urandom
        )
        machine.pause(node.home.paused.exists())
        machine.hold(self.refused is not None)
        machine.set_capacity(links.rates.site, self.config.network.max_slice)
        self._scheduler = LoopScheduler(links.mesh, node.jobs)
        self._driver = Driver(machine, round_store, links, self._scheduler, self._on_event)
        self._off_loop = partial(asyncio.get_running_loop().run_in_executor, node.jobs)
        version = self.signed_task.version
        self.journal = Journal(node.home, version, node.events, links.mesh, self._sites)
        self.bridge = TrainerBridge(
            node.home, site, machine, self._driver.wake, self.journal, self._off_loop
        )
        self.figures = PooledFigures(node.home, self.task, self.members, node.record)
        self.scores = ScoreIndex(node.home, version, self.task)
        self.data = DataWatch(node.home, self.config.data, self.config.validation)
        self.supervisor = Supervisor(node.home, self.bridge, self.data.worker_starts)
        self._files_ready, self._exchanging = asyncio.Event(), asyncio.Event()
        self._trainers: asyncio.Queue[TrainerConnection] = asyncio.Queue()
        self._has_trainer = False

    @classmethod
    async def open(cls, node: NodeServices, links: Links, serial: int) -> Self:
        """Read the newest round from the disk, after any jobs of the session before."""
        home, config, gossip = node.home, links.config, node.gossip
        signed_task, task = gossip.signed_task, gossip.task
        members = Members(node.identity, gossip.registry, task.aggregation.hub, links.allowed)
        budget = PrivacyBudget(task, config.policy, home.ledger, text=signed_task.task)
        store = DiskRoundStore(home, signed_task, config.keep_rounds, budget.charge)

        def read() -> tuple[Restored, list[object]]:
            clear_exchange(home)
            head = store.restore(Threshold(members, signed_task, task).is_genuine)
            restored = Restored(head, *read_spent(home, signed_task.version), serial)
            restored = replace(restored, figures=store.figures.restore())
            return restored, AuditLog(home.audit).values("round", "digest") if head else []

        restored, audited = await asyncio.get_running_loop().run_in_executor(node.jobs, read)
        self = cls(
            node, links, SiteTask(config, signed_task, task, members, budget), store, restored
        )
        if restored.head is not None:
            certificate = restored.head[0]
            self.journal.restored(certificate.head, self._participants(certificate))
            if certificate.head.digest.hex() not in audited:  # it died just after the commit
                self._audit_round(certificate)
        return self

    async def run(self) -> None:
        # A local task's model never leaves the site.
        self._links.connect(None if self.task.scheme == "local" else self._driver)
        self.bridge.changed()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._scheduler.run(self._driver.step))
                tasks.create_task(self._tick())
                tasks.create_task(self._sample_rates())
                await self._files_ready.wait()
                if self.trains and not self.bridge.external:
                    tasks.create_task(self.supervisor.run())
                while True:
                    await self.bridge.serve(await self._trainers.get())
                    self._has_trainer = not self._trainers.empty()
        finally:
            self._links.connect(None)
            while not self._trainers.empty():
                self._trainers.get_nowait().close()

    @property
    def trains(self) -> bool:
        return self.refused is None and not self.members.is_hub(self.members.me)

    @property
    def exhausted(self) -> Problem | None:
        return self.bridge.exhausted

    @property
    def serial(self) -> int:
        return self._machine.serial

    def view(self) -> View:
        return self._machine.view()

    def pause(self, paused: bool) -> None:
        self._machine.pause(paused)
        self._driver.wake()

    @property
    def more_tasks(self) -> bool:
        return self._machine.more_tasks

    def announce_queue(self, more_tasks: bool) -> None:
        if more_tasks != self.more_tasks:
            self._machine.announce_queue(more_tasks)
            self._driver.wake()

    def admit(self, connection: TrainerConnection) -> None:
        if self.refused is not None:
            reason = f"{self.refused.message} {self.refused.remedy}"
        elif not self.trains:
            reason = "This node is the swarm's hub, which trains nothing; attach at another site."
        elif self._has_trainer and self.bridge.external:
            reason = "Another script is attached to this node; end it first."
        elif self._has_trainer:
            reason = "This task has a built-in trainer; to attach, its model must be 'external'."
        else:
            self._has_trainer = True
            self._trainers.put_nowait(connection)
            return
        connection.send(TrainerRefused(reason))
        connection.close()

    async def _tick(self) -> None:
        for tick in count(1):
            await asyncio.sleep(1)
            self.bridge.tick()
            self.journal.waited_a_second(map(self.members.registry.name, unready(self.view())))
            self._node.gossip.save()
            if tick % SCRUB_TICKS == 0 and self._head:
                with suppress(OSError):  # tried again, and status warns of a full disk
                    await self._off_loop(self.round_store.scrub, *self._head)

    async def _sample_rates(self) -> None:
        while await self._exchanging.wait():
            await asyncio.sleep(SAMPLE_SECONDS)
            self._links.rates.sample(self._links.mesh.links(), self._scheduler.now())

    def _note_exchanging(self, exchanging: bool) -> None:
        rates = self._links.rates
        if exchanging:
            rates.begin(self._links.mesh.links(), self._scheduler.now())
            self._exchanging.set()
        else:
            rates.end()
            self._exchanging.clear()
            self._machine.set_capacity(rates.site, self.config.network.max_slice)

    def _on_event(self, event: MachineEvent) -> None:
        match event:
            case events.FilesFetched():
                self._files_ready.set()
            case events.Became(phase, activity):
                self.journal.enter("exchanging" if phase is Phase.SUMMING else PHASES.get(activity))
                self._note_exchanging(phase is Phase.SUMMING)
            case events.LeftOut(member, reason):
                who = {"name": self.members.names([member]), "reason": reason}
                log.warning("left out of rounds", **who)
                self._node.record("left_out", **who)
            case events.AttemptFailed():
                log.warning("attempt failed", round=event.round, reason=event.reason)
                self.failed_attempts += 1
                self.failures_in_a_row += 1
                self.last_failure = event
            case events.Committed(certificate, weights, share, idle):
                self._head = certificate, weights
                self._note_idle(certificate, idle)
                self.last_failure, self.failures_in_a_row, self.share = None, 0, share
                self.journal.committed(
                    certificate.head,
                    self._participants(certificate),
                    took_part=self.members.me in certificate.outcome.roster,
                    evaluating=not self.bridge.external and self.bridge.activity == "training",
                )
                self._audit_round(certificate)
            case events.FigurePooled(figure):
                self.figures.note(figure, self.signed_task.version)
                self.scores.add(figure)
            case _:
                self.bridge.on_event(event)

    def _sites(self) -> set[str]:
        return set(map(self.members.registry.name, self.members.trainers()))

    def _note_idle(self, certificate: Certificate, idle: tuple[MemberId, ...]) -> None:
        members, number = self.members, certificate.head.round
        trained = set(certificate.outcome.roster) - set(idle)
        if self.task.secure and members.me in trained and len(trained) < MIN_HIDING_UPDATES:
            names = printable(members.names(idle))
            log.warning("too few updates to hide this site's", round=number, idle=names)
            self.exposed = kinds.MEMBER_IDLE(round=number, names=names)

    def _audit_round(self, certificate: Certificate) -> None:
        head = certificate.head
        self._node.record(
            "round",
            task=head.task,
            round=head.round,
            roster=self._participants(certificate),
            digest=head.digest.hex(),
            model_digest=head.model_digest.hex(),
        )

    def _participants(self, certificate: Certificate) -> list[str]:
        return sorted(map(self._node.gossip.registry.name, certificate.outcome.roster))
