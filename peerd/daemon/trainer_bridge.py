"""Between the round machine and whichever trainer is at the door."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from peerd.api import trainer_messages
from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.config.home import Home
from peerd.config.settings import Config
from peerd.daemon import handover
from peerd.daemon.handover import Unfit
from peerd.daemon.journal import Journal
from peerd.daemon.trainer_socket import TrainerConnection
from peerd.errors import PeerdError, printable
from peerd.privacy.budget import PrivacyBudget
from peerd.protocol import layouts
from peerd.protocol.head import Head
from peerd.protocol.machine import Machine, Order
from peerd.protocol.messages import Activity
from peerd.store import statements
from peerd.store.checkpoints import LOCAL, checkpoint_of
from peerd.store.files import make_folder
from peerd.store.round_store import Baggage
from peerd.task.model import ExternalModel
from peerd.weights.layout import ModelLayout

SILENT_SECONDS = 8  # after which others no longer wait for this site's trainer

OffLoop = Callable[..., Awaitable[Any]]

log = structlog.get_logger()


class TrainerBridge:
    def __init__(
        self,
        home: Home,
        config: Config,
        machine: Machine,
        budget: PrivacyBudget,
        journal: Journal,
        off_loop: OffLoop,
    ) -> None:
        self._home, self._config, self._machine = home, config, machine
        self._budget, self._journal, self._off_loop = budget, journal, off_loop
        self.external = isinstance(machine.ctx.task.model, ExternalModel)
        self.files = statements.attached_files(home, machine.ctx.signed_task)
        self.connection: TrainerConnection | None = None
        self.layout: ModelLayout | None = None  # once the trainer is prepared
        self.failure: trainer_messages.Failed | None = None
        self.warnings: dict[str, Problem] = {}  # by code
        self.silent_seconds = 0  # counted in ticks, so that a stall of ours is not held against it
        self.round_cost: list[float] = []
        self.updates = self.orders = 0
        self.mishaps = 0  # failures in a row that the same shuffle would repeat
        self.done = asyncio.Event()  # the final model is evaluated
        self._order: Order | None = None
        self._hurried = 0
        self._reading = False
        self._local: Path | None = None

    @property
    def activity(self) -> Activity:
        if self.failure is not None or self.silent_seconds >= SILENT_SECONDS:
            return "error"
        if self.layout is not None:
            return "training"
        return "idle" if self.external and self.connection is None else "loading"

    @property
    def head(self) -> Head | None:
        return self._machine.ctx.head

    def tick(self) -> None:
        if self.connection is not None and not self._reading:
            self.silent_seconds += 1

    async def serve(self, connection: TrainerConnection, wake: Callable[[], None]) -> None:
        """Until the trainer leaves or is refused."""
        self.connection, self.silent_seconds = connection, 0
        try:
            connection.send(self._assignment())
            async for message in connection.messages():
                self.silent_seconds = 0
                await self._handle(message)
                wake()
        except handover.OutOfDescriptors as error:
            log.warning("the trainer must connect again", cause=str(error))
        except PeerdError as error:
            self.refuse(error)
        finally:
            connection.close()
            self.connection = self.layout = self._order = None
            self.silent_seconds = 0
            self._journal.flush()
            clear_exchange(self._home, spare=self._local)
            wake()

    def refuse(self, error: PeerdError) -> None:
        self.failure = trainer_messages.Failed(str(error), permanent=isinstance(error, Unfit))
        self.layout = None
        if self.connection is not None:
            self.connection.send(trainer_messages.TrainerRefused(str(error)))
            self.connection.close()

    def direct(self) -> None:
        """Tell the trainer what the machine now wants."""
        machine, order = self._machine, self._machine.order
        if self.connection is None or self.layout is None:
            return
        if theirs := layouts.outvoting(machine.ctx, self.layout, machine.statuses()):
            difference = printable(self.layout.difference(theirs) or "")
            machine.prepare(None)
            # Before a head is committed, that is only what others say, so the worker tries again.
            error = PeerdError if self.head is None else Unfit
            self.refuse(error(f"This site's model is not the swarm's: {difference}; use the same."))
        elif order is not None and order is not self._order:
            may_start = machine.ctx.finished or not (machine.paused or machine.held)
            if machine.waits_for_update and may_start:
                self._order, self.orders = order, self.orders + 1
                self.connection.send(self._train(order))
        elif self._hurried != self.orders and machine.wants_update_now:
            self._hurried = self.orders
            self.connection.send(trainer_messages.Hurry(self.orders))

    def _assignment(self) -> trainer_messages.Assignment:
        ctx = self._machine.ctx
        return trainer_messages.Assignment(
            name=ctx.identity.credential.name,
            task=ctx.signed_task.task,
            task_version=ctx.signed_task.version,
            config=self._config,
            files={role: str(path) for role, path in self.files.items()},
            exchange=str(self._home.exchange),
            cache=str(self._home.cache),
        )

    def _train(self, order: Order) -> trainer_messages.Train:
        checkpoint, finished = checkpoint_of(self._home, order.head), self._machine.ctx.finished
        local = checkpoint.folder / LOCAL
        return trainer_messages.Train(
            ticket=self.orders,
            round=order.head.round,
            model_digest=order.head.model_digest.hex(),
            weights=str(checkpoint.weights),
            local=str(local) if local.exists() else None,
            statistics=order.state.statistics.tolist(),
            salt=order.salt + self.mishaps,
            train=not finished,
            finished=finished,
        )

    async def _handle(self, message: trainer_messages.ToDaemon) -> None:
        match message:
            case trainer_messages.Prepared() | trainer_messages.Trained():
                self._reading = True
                try:
                    if isinstance(message, trainer_messages.Prepared):
                        await self._prepared(message)
                    else:
                        await self._trained(message)
                finally:
                    self._reading = False
                    self._remove(Path(message.weights))
            case trainer_messages.Evaluated():
                self._journal.evaluated(message)
                if message.round >= self._machine.ctx.task.training.rounds:
                    self.done.set()
            case trainer_messages.Logged(event):
                self._journal.logged(event)
            case trainer_messages.Warned(problem):
                self.warnings[problem.code] = problem
            case trainer_messages.Failed():
                self.failure = message

    async def _prepared(self, prepared: trainer_messages.Prepared) -> None:
        layout = await self._off_loop(handover.read_layout, prepared)
        if self._machine.ctx.head is None:
            setup = await self._off_loop(handover.read_setup, prepared, layout, self.files)
            self._machine.prepare(setup)
        self.layout, self.round_cost, self.failure = layout, prepared.cost, None

    async def _trained(self, trained: trainer_messages.Trained) -> None:
        order, local = self._order, Path(trained.local) if trained.local else None
        if order is None or trained.ticket != self.orders or order is not self._machine.order:
            self._remove(local)
            return
        self._remove(self._local)
        self._local = local
        update = await self._off_loop(handover.read_update, trained, order.state, self._budget)
        number = order.head.round + 1
        if update.idle and self._machine.ctx.task.secure:
            refused = self._config.policy.refuse_idle
            outcome = "was not contributed" if refused else "hides no other site's update"
            self._warn(kinds.UPDATE_UNCHANGED(round=number, outcome=outcome))
            if refused:
                self._machine.decline(order)
                return
        if not self._machine.offer(order, update, Baggage(local, trained.cost)):
            self._warn(kinds.UPDATE_REPEATED(round=number))
            return
        self.warnings.pop(kinds.UPDATE_REPEATED.code, None)
        self._journal.trained({"samples": trained.samples} | trained.metrics)
        self.updates, self.mishaps = self.updates + 1, 0

    def _warn(self, problem: Problem) -> None:
        if self.warnings.get(problem.code) != problem:
            log.warning(problem.message)
        self.warnings[problem.code] = problem

    def _remove(self, path: Path | None) -> None:
        if path is not None and path.parent == self._home.exchange:
            with suppress(OSError):
                path.unlink()


def clear_exchange(home: Home, spare: Path | None = None) -> None:
    """Of what a killed trainer or daemon left half handed in."""
    with suppress(OSError):
        make_folder(home.cache)
        for path in make_folder(home.exchange).iterdir():
            if path != spare:
                path.unlink()
