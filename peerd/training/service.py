"""What the worker does with the daemon's orders, and the metrics that it writes for TensorBoard."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch
from msgspec.structs import replace
from torch import Tensor

from peerd.api.reports import Event, Metrics, Problem
from peerd.api.trainer_messages import Assignment, Evaluated, Logged, Train, Trained, Warned
from peerd.client.rebase import Rebaser
from peerd.client.torch_model import describe
from peerd.client.trainer import Orders, TrainerClient, Write
from peerd.config.home import Home
from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.extras import install_command
from peerd.models.tensors import (
    Tensors,
    check_finite,
    copy_into,
    read_tensors,
    shared_tensors,
    write_tensors,
)
from peerd.store.checkpoints import head_names
from peerd.task.parse import parse_task
from peerd.training.devices import join, lead
from peerd.training.newton import trainer_for
from peerd.training.pooling import Pooling
from peerd.training.team import Team, check_gpu, choose_devices, log_problem
from peerd.training.trainer import Trainer

BATCH_EVENT_SECONDS = 0.05

log = logging.getLogger("peerd")


def serve(home: Home, client: TrainerClient) -> None:
    config = client.assignment.config
    if config.data is None:
        raise ConfigError(f"{home.config} names no data; set `data` there, then `peerd reload`.")
    validation = config.validation and str(home.resolve(config.validation))
    config = replace(config, data=str(home.resolve(config.data)), validation=validation)
    assignment = replace(client.assignment, config=config)
    devices = choose_devices(config.worker.device, partial(warn, client))
    team = Team(devices[0]) if len(devices) == 1 else lead(client.socket, assignment, devices)
    service = Service(client, build_trainer(assignment, team), home)
    service.prepare()
    service.run()


def follow(rank: int, assignment: Assignment, orders: Orders) -> None:
    """Train beside the worker, on one of the site's other devices."""
    team = join(rank, assignment)
    trainer = build_trainer(assignment, team)
    for number, order in enumerate(orders):
        team.begin(order, trainer.model)
        trainer.use_statistics(order.statistics)
        if number == 0 or not trainer.task.aggregation.carries_work:
            trainer.restore(order.local)
        for _ in trainer.train_round(order.round, order.salt):
            pass


def warn(client: TrainerClient, problem: Problem) -> None:
    log_problem(problem)
    client.send(Warned(problem))


def build_trainer(assignment: Assignment, team: Team) -> Trainer:
    config = assignment.config
    if config.worker.threads:
        torch.set_num_threads(config.worker.threads)
    if team.device.type == "cuda":
        check_gpu(team.device)  # a failure before the first round stops the worker for good
        torch.cuda.set_device(team.device)
    site = Site.configured(
        config,
        {role: Path(path) for role, path in assignment.files.items()},
        cache=Path(assignment.cache),
        head_names=partial(head_names, Home(Path(assignment.cache).parent)),
        evaluator=assignment.evaluator,
        validation=Path(config.validation) if config.validation else None,
    )
    task = parse_task(assignment.task, "the swarm's task")
    return trainer_for(task)(task, site, Path(config.data or ""), assignment.name, team)


class Service:
    """Obeys each order: load its weights, score them, train, and hand in unless it was replaced.

    Where the task leaves work in the site's weights, that work is moved onto each new head, and the
    optimizer goes on. With overlap, this happens between two steps.
    """

    def __init__(self, client: TrainerClient, trainer: Trainer, home: Home) -> None:
        self._client, self._trainer, self._pooling = client, trainer, Pooling(trainer)
        folder = client.assignment.config.worker.tensorboard
        self._tensorboard = TensorBoardLog(home.resolve(folder)) if folder else None
        carries = trainer.task.aggregation.carries_work
        self._rebaser = Rebaser(Path(client.assignment.cache)) if carries else None
        self._head: Tensors = {}
        self._has_trained = False

    def prepare(self) -> None:
        trainer = self._trainer
        prepared = describe(trainer.model)
        prepared.statistics, prepared.samples = trainer.statistics, len(trainer.indices)
        prepared.counted_classes = trainer.task.counted_classes
        prepared.cost = trainer.gradients.cost(trainer.planned_steps or 0)
        self._client.prepare(prepared, partial(write_tensors, shared_tensors(trainer.model)))

    def run(self) -> NoReturn:
        order = None
        while True:
            order = self._take_after(order)
            if order.train and not self._client.orders.replaced(order):
                overlap = self._trainer.task.aggregation.overlap
                order = self._train_on(order) if overlap else self._train_once(order)

    def _train_once(self, order: Train) -> Train:
        orders = self._client.orders
        for event in self._round(order, lambda: orders.hurried(order) or orders.replaced(order)):
            self._log(event)
        if not orders.replaced(order):
            self._hand_in(order)
        return order

    def _train_on(self, order: Train) -> Train:
        """Round after round, with one update out at most. Returns the last order that it took."""
        orders, ahead, handed_in = self._client.orders, order, None

        def interrupted() -> bool:
            return not order.train or (order is not handed_in and orders.hurried(order))

        while True:
            for event in self._round(ahead, interrupted):
                self._log(event)
                if orders.replaced(order):
                    order = self._take_after(order)
            while order is handed_in or orders.replaced(order):
                order = self._take_after(order)
            if order.train:
                self._hand_in(handed_in := order)
            if order.round + 1 >= self._trainer.task.training.rounds or not order.train:
                return order
            ahead = replace(order, round=order.round + 1, salt=0)

    def _take_after(self, served: Train | None) -> Train:
        """Wait for another order, score its head, and give the model the weights to go on from."""
        orders, model, own = self._client.orders, self._trainer.model, dict[str, Tensor]()

        def read(order: Train, path: str) -> None:
            self._head = read_tensors(path)
            if self._rebaser and order.train:
                current = partial(write_tensors, shared_tensors(model))
                self._rebaser.rebase(
                    order, current, lambda own_path: own.update(read_tensors(own_path))
                )

        order = served
        while (order := orders.after(order)) and not orders.load(order, partial(read, order)):
            pass
        assert order is not None
        copy_into(shared_tensors(model), self._head, order.weights)
        self._score(order)
        if own:
            self._trainer.go_on_from(own)
        return order

    def _score(self, order: Train) -> None:
        """The model holds the head itself."""
        trainer, orders = self._trainer, self._client.orders
        trainer.use_statistics(order.statistics)

        def interrupted() -> bool:
            return orders.hurried(order) or orders.replaced(order)

        # A straggler gives up its validation figure rather than its place in the round.
        with trainer.as_stored(order.local):
            metrics, confusion, sums = trainer.evaluate(interrupted)
        if orders.replaced(order) and not metrics:
            return
        for tallied in self._pooling.tallies(order, sums):
            self._client.send(tallied)
        if self._tensorboard:  # first, since the daemon ends the worker after the last evaluation
            self._tensorboard.write("round", order.round, metrics)
        self._client.send(
            Evaluated(
                round=order.round,
                model_digest=order.model_digest,
                metrics=metrics,
                confusion=confusion,
            )
        )

    def _round(self, order: Train, interrupted: Callable[[], bool]) -> Iterator[Event]:
        trainer = self._trainer
        trainer.team.begin(order, trainer.model)
        if not (self._rebaser and self._has_trained):
            if order.local is None and order.round:
                log.warning(
                    "Round %d has no optimizer state here; starting a fresh one.", order.round
                )
            trainer.restore(order.local, partial(warn, self._client))
        self._has_trained = True
        return thin_out(trainer.train_round(order.round, order.salt, interrupted))

    def _log(self, event: Event) -> None:
        self._client.send(Logged(event))
        if self._tensorboard:
            self._tensorboard.write(event.kind, event.step or 0, event.metrics)

    def _hand_in(self, order: Train) -> None:
        trainer, work = self._trainer, self._trainer.work
        tensors = shared_tensors(trainer.model)
        check_finite(tensors, self._head)
        trained = Trained(
            ticket=order.ticket,
            weights="",
            samples=trainer.gradients.weight(work.sums),
            metrics=trainer.metrics(work),
            cost=trainer.gradients.cost(work.steps),
            sums=trainer.sums,
        )
        weights: Write = partial(write_tensors, tensors)
        if self._rebaser:
            trained.snapshot, weights = self._rebaser.snapshot(weights)
        self._client.hand_in(trained, weights, local=trainer.save)


def thin_out(events: Iterator[Event]) -> Iterator[Event]:
    """About 20 batch events a second, and always the one that ends an epoch or the round."""
    withheld, due = None, 0.0
    for event in events:
        if event.kind == "batch" and time.monotonic() < due:
            withheld = event
            continue
        if withheld and event.kind != "batch":
            yield withheld
        withheld, due = None, time.monotonic() + BATCH_EVENT_SECONDS
        yield event
    if withheld:
        yield withheld


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder))
        except ImportError:
            raise ConfigError(
                f"worker.tensorboard needs an extra; run `{install_command('tensorboard')}`."
            ) from None
        except (PermissionError, NotADirectoryError, FileExistsError):
            raise ConfigError(
                f"The worker cannot write to {folder}; set worker.tensorboard to another folder."
            ) from None

    def write(self, kind: str, step: int, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(f"{kind}/{name}", value, step)
        if kind != "batch":  # the worker exits without warning, so nothing may wait for long
            self._writer.flush()
