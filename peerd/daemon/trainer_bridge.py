"""Between the round machine and whichever trainer is connected."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from peerd.aggregation.codecs import wide
from peerd.aggregation.totals import Totals
from peerd.api import trainer_messages
from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.config.home import Home
from peerd.config.settings import Config
from peerd.daemon import handover
from peerd.daemon.handover import TrainerConnection, Unfit
from peerd.daemon.journal import Journal
from peerd.errors import PeerdError, printable
from peerd.membership.signed_task import SignedTask
from peerd.privacy.budget import PrivacyBudget
from peerd.protocol import events
from peerd.protocol.effects import MachineEvent
from peerd.protocol.figures.offers import OwnTerms
from peerd.protocol.head import Head
from peerd.protocol.machine import Machine
from peerd.protocol.members import Members
from peerd.protocol.messages import Activity
from peerd.protocol.storage import TrainerRecord
from peerd.store import statements
from peerd.store.checkpoints import LOCAL, checkpoint_of
from peerd.store.files import make_folder
from peerd.task.model import ExternalModel
from peerd.task.schema import Task

SILENT_SECONDS = 8  # after which others no longer wait for this site's trainer

OffLoop = Callable[..., Awaitable[Any]]

log = structlog.get_logger()


@dataclass(frozen=True)
class SiteTask:
    """A task as this site runs it."""

    config: Config
    signed_task: SignedTask
    task: Task
    members: Members
    budget: PrivacyBudget


class TrainerBridge:
    """Passes the machine's orders to the trainer, and its updates back.

    No order goes out that the privacy budget could not pay for.
    """

    def __init__(
        self,
        home: Home,
        site: SiteTask,
        machine: Machine,
        wake: Callable[[], None],
        journal: Journal,
        off_loop: OffLoop,
    ) -> None:
        self._home, self._site, self._machine, self._wake = home, site, machine, wake
        self._journal, self._off_loop = journal, off_loop
        self.external = isinstance(site.task.model, ExternalModel)
        self.files = statements.attached_files(home, site.signed_task)
        self.exhausted: Problem | None = None  # why another round cannot be paid for
        self.connection: TrainerConnection | None = None
        self.failure: trainer_messages.Failed | None = None
        self.own_cohort: Totals | None = None
        self.warnings: dict[str, Problem] = {}  # by code
        self.silent_seconds = 0  # counted in ticks, so that a stall of ours is not held against it
        self.orders = 0
        self.rounds_done = 0  # updates handed in or, at an evaluator, models scored
        self.mishaps = 0  # failures in a row that the same shuffle would repeat
        self.done = asyncio.Event()  # the final model is evaluated
        self.final_order: Head | None = None  # the final model, once a trainer was told of it
        self._final: Head | None = None  # the one that `done` is about
        self._order: events.Order | None = None
        self._scored_round = -1
        self._round_cost: list[float] = []
        self._is_prepared = self._reading = False
        self._local: Path | None = None

    @property
    def activity(self) -> Activity:
        if self.failure is not None or self.silent_seconds >= SILENT_SECONDS:
            return "error"
        if self._is_prepared:
            return "training"
        return "idle" if self.external and self.connection is None else "loading"

    @property
    def head(self) -> Head | None:
        return self._machine.head

    def changed(self) -> None:
        """Tell the machine how the trainer is doing."""
        shared = self._site.budget.shareable(self._journal.metrics).items()
        self._machine.report(self.activity, {k: float(v) for k, v in shared if abs(v) < 1e300})
        self._wake()

    def tick(self) -> None:
        if self.connection is not None and not self._reading:
            self.silent_seconds += 1
        if self.exhausted:  # the ledger may have been restored
            self._check_budget()
        self.changed()

    async def needed_again(self) -> None:
        """After `done`: until another head is the final one, or the rounds go on after all."""
        while self._machine.finished and self.head == self._final:
            await asyncio.sleep(1)
        self.done.clear()

    async def serve(self, connection: TrainerConnection) -> None:
        """Until the trainer leaves or is refused."""
        self.connection, self.silent_seconds = connection, 0
        self.changed()
        try:
            connection.send(self._assignment())
            async for message in connection.messages():
                self.silent_seconds = 0
                await self._handle(message)
                self.changed()
        except handover.OutOfDescriptors as error:
            log.warning("the trainer must connect again", cause=str(error))
        except PeerdError as error:
            self._refuse(error)
        finally:
            connection.close()
            self.connection, self._order, self.silent_seconds = None, None, 0
            self._journal.flush()
            clear_exchange(self._home, spare=self._local)
            self._forget_trainer()

    def on_event(self, event: MachineEvent) -> None:
        if self.connection is None:
            return
        match event:
            case events.Order() if self._check_budget():
                self._order, self.orders = event, self.orders + 1
                self.final_order = event.head if event.finished else None
                self.connection.send(self._train(event))
            case events.Order():
                self._machine.decline(event)
            case events.TimeCalled():
                self.connection.send(trainer_messages.Hurry(self.orders))
            case events.Outvoted(difference, proven):
                # What others merely say may change, so the worker then tries again.
                error, how = Unfit if proven else PeerdError, printable(difference)
                self._refuse(error(f"This site's model is not the swarm's: {how}; use the same."))

    def _check_budget(self) -> bool:
        finished = self._machine.finished
        self.exhausted = None if finished else self._site.budget.exhausted(self._round_cost)
        self._machine.hold(self.exhausted is not None)
        self._wake()
        return self.exhausted is None

    def _refuse(self, error: PeerdError) -> None:
        self.failure = trainer_messages.Failed(str(error), permanent=isinstance(error, Unfit))
        self._forget_trainer()
        if self.connection is not None:
            self.connection.send(trainer_messages.TrainerRefused(str(error)))
            self.connection.close()

    def _forget_trainer(self) -> None:
        self._is_prepared = False
        self._machine.trainer_left()
        self.changed()

    def _assignment(self) -> trainer_messages.Assignment:
        site = self._site
        return trainer_messages.Assignment(
            name=site.members.identity.credential.name,
            task=site.signed_task.task,
            task_version=site.signed_task.version,
            config=site.config,
            files={role: str(path) for role, path in self.files.items()},
            exchange=str(self._home.exchange),
            cache=str(self._home.cache),
            evaluator=site.members.evaluates(site.members.me),
        )

    def _train(self, order: events.Order) -> trainer_messages.Train:
        checkpoint = checkpoint_of(self._home, order.head)
        local, latest = checkpoint.folder / LOCAL, self._journal.latest
        return trainer_messages.Train(
            ticket=self.orders,
            round=order.head.round,
            model_digest=order.head.model_digest.hex(),
            weights=str(checkpoint.weights),
            local=str(local) if local.exists() else None,
            statistics=order.weights.statistics.tolist(),
            rest=self._rest(order),
            absorbed=order.carried.snapshot,
            salt=order.salt + self.mishaps,
            train=not order.finished and self._site.members.trains(self._site.members.me),
            finished=order.finished,
            participants=latest.participants if latest and order.head.round else [],
        )

    def _rest(self, order: events.Order) -> str | None:
        path = order.carried.rest and self._home.rests / order.carried.rest
        return str(path) if path and path.exists() else None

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
                self._evaluated(message)
            case trainer_messages.Tallied():
                self._tallied(message)
            case trainer_messages.Logged(event):
                self._journal.logged(event)
            case trainer_messages.Warned(problem):
                self.warnings[problem.code] = problem
            case trainer_messages.Failed():
                self.failure = message

    async def _prepared(self, prepared: trainer_messages.Prepared) -> None:
        newest = self.head and checkpoint_of(self._home, self.head).weights
        layout = await self._off_loop(handover.read_layout, prepared, newest)
        setup = None
        if self.head is None:
            setup = await self._off_loop(handover.read_setup, prepared, layout, self.files)
        self._machine.trainer_prepared(layout, setup)
        self._is_prepared, self._round_cost, self.failure = True, prepared.cost, None

    async def _trained(self, trained: trainer_messages.Trained) -> None:
        order, local = self._order, Path(trained.local) if trained.local else None
        if order is None or trained.ticket != self.orders or not self._machine.awaits(order):
            self._remove(local)
            return
        self._remove(self._local)
        self._local = local
        update = await self._off_loop(
            handover.read_update, trained, order.weights, self._site.budget, self._rest(order)
        )
        number = order.head.round + 1
        if update.idle and self._site.task.secure:
            refused = self._site.config.policy.refuse_idle
            outcome = "was not contributed" if refused else "hides no other site's update"
            self._warn(kinds.UPDATE_UNCHANGED(round=number, outcome=outcome))
            if refused:
                self._machine.decline(order)
                return
        if not self._machine.offer(
            order, update, TrainerRecord(local, trained.cost, trained.snapshot)
        ):
            self._warn(kinds.UPDATE_REPEATED(round=number))
            return
        self.warnings.pop(kinds.UPDATE_REPEATED.code, None)
        self._journal.trained({"samples": trained.samples} | trained.metrics, trained.idle_seconds)
        self._count_round()

    def _evaluated(self, evaluated: trainer_messages.Evaluated) -> None:
        self._journal.evaluated(evaluated)
        members, order = self._site.members, self._order
        if members.evaluates(members.me) and evaluated.round > self._scored_round:
            self._scored_round = evaluated.round
            self._count_round()
        if order and order.finished and evaluated.round >= order.head.round:
            self._final = order.head
            self.done.set()

    def _count_round(self) -> None:
        self.rounds_done, self.mishaps = self.rounds_done + 1, 0

    def _tallied(self, tallied: trainer_messages.Tallied) -> None:
        totals, order = tallied.totals, self._order
        if not totals.is_within(wide.MAX_VALUE):
            self._warn(kinds.FIGURES_HELD(cause="this site's part of one is not a finite number"))
        elif tallied.ticket is None:
            self.own_cohort = totals
            self._machine.give_terms(OwnTerms(None, totals, tallied.holds_out))
        elif order is not None and tallied.ticket == self.orders:
            self.warnings.pop(kinds.FIGURES_HELD.code, None)
            self._machine.give_terms(OwnTerms(order.head, totals, tallied.holds_out))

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
