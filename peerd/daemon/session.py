"""One task under one config: its round machine, its store and its trainer."""

import asyncio
import math
import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import structlog

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.api.trainer_messages import TrainerRefused
from peerd.config.home import Home
from peerd.config.policy import task_refusal
from peerd.daemon.driver import Driver
from peerd.daemon.gossip import Gossip
from peerd.daemon.journal import Events, Journal
from peerd.daemon.links import Links
from peerd.daemon.supervisor import Supervisor
from peerd.daemon.trainer_bridge import TrainerBridge, clear_exchange
from peerd.daemon.trainer_socket import TrainerConnection
from peerd.errors import PeerError, printable
from peerd.membership.seats import Identity, MemberId
from peerd.privacy.budget import PrivacyBudget
from peerd.protocol.catchup import checked
from peerd.protocol.context import Context
from peerd.protocol.effects import AttemptFailed, Committed, Notice
from peerd.protocol.head import Certificate
from peerd.protocol.machine import Machine
from peerd.protocol.members import Members
from peerd.protocol.messages import MAX_SHARED_METRICS
from peerd.protocol.view import View
from peerd.store.audit import AuditLog
from peerd.store.round_store import DiskRoundStore
from peerd.store.spent import read_spent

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


class Session:
    def __init__(self, node: NodeServices, links: Links, serial: int) -> None:
        self._node, self._links, self._serial = node, links, serial
        self.config, self.signed_task, self.task = (
            links.config,
            node.gossip.signed_task,
            node.gossip.task,
        )
        self.budget = PrivacyBudget(
            self.task, self.config.policy, node.home.ledger, text=self.signed_task.task
        )
        self.round_store = DiskRoundStore(
            node.home, self.signed_task, self.config.keep_rounds, self.budget.charge
        )
        refusal = task_refusal(self.task, self.config.policy)
        self.members = Members(
            node.identity, node.gossip.registry, self.task.aggregation.hub, links.allowed
        )
        self.refused = refusal and kinds.TASK_HELD(cause=refusal[0], advice=refusal[1])
        self.exhausted: Problem | None = None
        self.failed_attempts = 0
        self.last_failure: AttemptFailed | None = None  # since the last commit
        self.failures_in_a_row = 0
        self.share: float | None = None
        self.exposed: Problem | None = None
        self._left_out: set[MemberId] = set()
        self._budget_checked: object = None

    async def open(self) -> None:
        """Read the newest round from the disk, after any jobs of the session before."""
        node, loop = self._node, asyncio.get_running_loop()
        self._off_loop = partial(loop.run_in_executor, node.jobs)
        self.machine = machine = await self._off_loop(self._restore)
        machine.paused, machine.held = node.home.paused.exists(), self.refused is not None
        self.journal = Journal(node.home, self.signed_task.version, node.events, self._links.mesh)
        if certificate := machine.ctx.certificate:
            self.journal.restored(certificate.head, self._participants(certificate))
            # The daemon may have died between a commit and its entry.
            audited = await self._off_loop(AuditLog(node.home.audit).values, "round", "digest")
            if certificate.head.digest.hex() not in audited:
                self._audit_round(certificate)
        self.bridge = TrainerBridge(
            node.home, self.config, machine, self.budget, self.journal, self._off_loop
        )
        self.driver = Driver(machine, self._links.mesh, node.jobs, self._notice, self._stepped)
        self.supervisor = Supervisor(node.home, self.bridge, self.driver.wake)
        self._files_ready = asyncio.Event()
        self._visitors: asyncio.Queue[TrainerConnection] = asyncio.Queue()
        self._door_taken = False

    async def run(self) -> None:
        self._links.connect(self.machine, self.driver.wake)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.driver.run())
                tasks.create_task(self._tick())
                await self._files_ready.wait()
                if self.trains and not self.bridge.external:
                    tasks.create_task(self.supervisor.run())
                while True:
                    await self.bridge.serve(await self._visitors.get(), self.driver.wake)
                    self._door_taken = not self._visitors.empty()
        finally:
            self._links.connect(None)
            while not self._visitors.empty():
                self._visitors.get_nowait().close()

    @property
    def trains(self) -> bool:
        return self.refused is None and not self.machine.ctx.is_hub(self.machine.ctx.me)

    def view(self) -> View:
        return self.machine.view()

    def admit(self, connection: TrainerConnection) -> None:
        if self.refused is not None:
            reason = f"{self.refused.message} {self.refused.remedy}"
        elif not self.trains:
            reason = "This node is the swarm's hub, which trains nothing; attach at another site."
        elif self._door_taken and self.bridge.external:
            reason = "Another script is attached to this node; end it first."
        elif self._door_taken:
            reason = "This task has a built-in trainer; to attach, its model must be 'external'."
        else:
            self._door_taken = True
            self._visitors.put_nowait(connection)
            return
        connection.send(TrainerRefused(reason))
        connection.close()

    def _restore(self) -> Machine:
        node = self._node
        ctx = Context(
            *(
                node.identity,
                node.gossip.registry,
                self.signed_task,
                self.task,
                self.round_store,
                os.urandom,
            ),
            allowed=self._links.allowed,
        )

        def genuine(certificate: Certificate) -> bool:
            try:
                return checked(ctx, certificate) is not None
            except PeerError:
                return False

        clear_exchange(node.home)
        ctx.certificate, ctx.state = self.round_store.restore(genuine) or (None, None)
        spent, lost = read_spent(node.home, self.signed_task.version)
        return Machine(ctx, spent, serial=self._serial, marks_lost=lost)

    async def _tick(self) -> None:
        ctx = self.machine.ctx
        for tick in count(1):
            await asyncio.sleep(1)
            self.bridge.tick()
            self._node.gossip.save()
            if self.exhausted:  # the ledger may have been restored
                self._budget_checked = None
                self.driver.wake()
            if tick % SCRUB_TICKS == 0 and ctx.certificate and ctx.state:
                with suppress(OSError):  # tried again, and status warns of a full disk
                    await self._off_loop(self.round_store.scrub, ctx.certificate, ctx.state)

    def _stepped(self) -> None:
        machine, ctx = self.machine, self.machine.ctx
        if not machine.catchup.files:
            self._files_ready.set()
        self._check_budget()
        inputs = (self.bridge.activity, bool(self.refused or self.exhausted))
        if inputs != (machine.trainer, machine.held):
            machine.trainer, machine.held = inputs
            self.driver.wake()
        self.bridge.direct()
        shareable = islice(self.budget.shareable(self.journal.metrics).items(), MAX_SHARED_METRICS)
        machine.metrics = {name[:64]: float(v) for name, v in shareable if math.fabs(v) < 1e300}
        self.journal.enter("exchanging" if machine.attempt else PHASES.get(machine.status.activity))
        left_out = machine.left_out
        for member in left_out.keys() - self._left_out:
            who = {"name": ctx.registry.name(member), "reason": left_out[member]}
            log.warning("left out of rounds", **who)
            self._node.record("left_out", **who)
        self._left_out = set(left_out)

    def _check_budget(self) -> None:
        """Once for each order, before anything is trained for it."""
        order = self.machine.order
        if order is not None and order is not self._budget_checked and self.bridge.layout:
            self._budget_checked, finished = order, self.machine.ctx.finished
            self.exhausted = None if finished else self.budget.exhausted(self.bridge.round_cost)
        elif order is None:
            self._budget_checked = None

    def _notice(self, notice: Notice) -> None:
        match notice:
            case AttemptFailed():
                log.warning("attempt failed", round=notice.round, reason=notice.reason)
                self.failed_attempts += 1
                self.failures_in_a_row += 1
                self.last_failure = notice
            case Committed(certificate, share, idle):
                self._note_idle(certificate, idle)
                self.last_failure, self.failures_in_a_row, self.share = None, 0, share
                self.journal.committed(
                    certificate.head,
                    self._participants(certificate),
                    took_part=self._node.identity.id in certificate.outcome.roster,
                    evaluating=not self.bridge.external and self.bridge.activity == "training",
                )
                self._audit_round(certificate)

    def _note_idle(self, certificate: Certificate, idle: tuple[MemberId, ...]) -> None:
        ctx, number = self.machine.ctx, certificate.head.round
        trained = set(certificate.outcome.roster) - set(idle)
        if self.task.secure and ctx.me in trained and len(trained) < MIN_HIDING_UPDATES:
            names = printable(ctx.names(idle))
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
