"""What the worker does with the daemon's orders, and the metrics that it writes for TensorBoard."""

import logging
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace

from peerd.api.reports import Event, Metrics, Problem
from peerd.api.trainer_messages import Assignment, Evaluated, Logged, Train, Trained, Warned
from peerd.client.torch_model import describe
from peerd.client.trainer import Orders, TrainerClient
from peerd.config.home import Home
from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.extras import install_command
from peerd.models.tensors import Tensors, check_finite, load_shared, shared_tensors, write_tensors
from peerd.task.parse import parse_task
from peerd.training.devices import join, lead
from peerd.training.newton import trainer_for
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
    for order in client.orders:
        service.obey(order)


def follow(rank: int, assignment: Assignment, orders: Orders) -> None:
    """Train beside the worker, on one of the site's other devices."""
    team = join(rank, assignment)
    trainer = build_trainer(assignment, team)
    for order in orders:
        team.begin(order, trainer.model)
        trainer.use_statistics(order.statistics)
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
    site = Site(
        files={role: Path(path) for role, path in assignment.files.items()},
        columns=config.columns,
        allowed_models=config.policy.allowed_models,
        cache=Path(assignment.cache),
        encoding=config.encoding,
        validation=Path(config.validation) if config.validation else None,
    )
    task = parse_task(assignment.task, "the swarm's task")
    return trainer_for(task)(task, site, Path(config.data or ""), assignment.name, team)


class Service:
    """Obeys each order: load its weights, score them, train, and hand in unless it was replaced."""

    def __init__(self, client: TrainerClient, trainer: Trainer, home: Home) -> None:
        self._client, self._trainer = client, trainer
        folder = client.assignment.config.worker.tensorboard
        self._tensorboard = TensorBoardLog(home.resolve(folder)) if folder else None

    def prepare(self) -> None:
        trainer = self._trainer
        prepared = describe(trainer.model)
        prepared.statistics, prepared.samples = trainer.statistics, len(trainer.indices)
        prepared.cost = trainer.gradients.cost(trainer.planned_steps or 0)
        self._client.prepare(prepared, partial(write_tensors, shared_tensors(trainer.model)))

    def obey(self, order: Train) -> None:
        trainer, orders = self._trainer, self._client.orders
        received: Tensors = {}
        if not orders.load(order, lambda path: received.update(load_shared(trainer.model, path))):
            return
        trainer.use_statistics(order.statistics)

        def interrupted() -> bool:
            return orders.hurried(order) or orders.replaced(order)

        # A straggler gives up its validation figure rather than its place in the round.
        metrics, confusion = trainer.evaluate(interrupted)
        if orders.replaced(order) and not metrics:
            return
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
        if not order.train or orders.replaced(order):
            return
        trainer.team.begin(order, trainer.model)
        if order.local is None and order.round:
            log.warning("Round %d has no optimizer state here; starting a fresh one.", order.round)
        trainer.restore(order.local, partial(warn, self._client))
        for event in thin_out(trainer.train_round(order.round, order.salt, interrupted)):
            self._client.send(Logged(event))
            if self._tensorboard:
                self._tensorboard.write(event.kind, event.step or 0, event.metrics)
        if not orders.replaced(order):
            self._hand_in(order, received)

    def _hand_in(self, order: Train, received: Tensors) -> None:
        trainer, work = self._trainer, self._trainer.work
        tensors = shared_tensors(trainer.model)
        check_finite(tensors, received)
        trained = Trained(
            ticket=order.ticket,
            weights="",
            samples=trainer.gradients.weight(work.sums),
            metrics=trainer.metrics(work),
            cost=trainer.gradients.cost(work.steps),
            sums=trainer.sums,
        )
        self._client.hand_in(trained, partial(write_tensors, tensors), local=trainer.save)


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
