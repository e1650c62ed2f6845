"""Rounds made of a framework's optimizer steps, for the callbacks of the Trainer and Lightning."""

import copy
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor, distributed, nn

from peerd.client.attach import attach
from peerd.client.connection import MAX_METRICS
from peerd.client.ranks import collective_device, ranks_alive
from peerd.errors import ConfigError, printable

NO_SHARDING = (
    "SwarmCallback cannot store a sharded optimizer; use DDP, or FSDP2 in your own loop with "
    "peerd.attach."
)

log = logging.getLogger("peerd")


@dataclass(frozen=True)
class RoundOptions:
    round_steps: int | None  # without it, a round is an epoch
    home: str | os.PathLike[str] | None
    timeout: float | None

    def __post_init__(self) -> None:
        steps = self.round_steps
        if steps is not None and (type(steps) is not int or steps < 1):
            raise ConfigError(
                f"round_steps is {steps!r}; give a positive whole number of optimizer steps."
            )


class StepRounds:
    """Call `begin` once, `count` for each batch, and `step` after each optimizer step.

    Every rank makes the same calls. A round that must be trained again starts from the optimizer
    and schedule that it started from before, as does a script that is started again.
    """

    def __init__(self, model: nn.Module, options: RoundOptions) -> None:
        self._options = options
        self.swarm = attach(model, options.home, timeout=options.timeout)
        self._loss: Tensor | float
        self._begin_round()

    def begin(self, save: Callable[[], dict[str, Any]], load: Callable[[Any], None]) -> None:
        """`save` gives the state of the optimizer and the schedule, and `load` takes it back."""
        self._save, self._load = save, load
        self._first = copy.deepcopy(save())
        self._restore()

    def count(self, samples: int, loss: Tensor | float | None) -> None:
        """`loss` is the mean over these samples."""
        self._samples += samples
        if loss is not None:
            self._scored += samples
            self._loss = self._loss + loss * samples

    def end_epoch(self) -> None:
        """For an epoch that ends with no step. Its round ends with the next one."""
        self._due = self._steps > 0 and self._options.round_steps is None

    def step(self, ends_epoch: bool, metrics: Callable[[], Mapping[str, Any]]) -> None:
        swarm, length = self.swarm, self._options.round_steps
        if swarm.finished:
            return
        self._steps += 1
        swarm.poll()
        due = self._steps >= length if length else ends_epoch or self._due
        if due or swarm.should_stop:
            self._average(metrics())

    def report(self, scores: Mapping[str, Any]) -> None:
        """An evaluation counts if the model still holds a round's weights."""
        if self.swarm.finished or not (self._steps or self.swarm.task.aggregation.carries_work):
            numbers = ((name, value) for name, value in scores.items() if _is_number(value))
            self.swarm.report({f"validation_{k}": v for k, v in islice(numbers, MAX_METRICS)})

    def _average(self, others: Mapping[str, Any]) -> None:
        swarm, start = self.swarm, self.swarm.round
        samples, scored, loss = _site_totals(self._samples, self._scored, float(self._loss))
        metrics = {"steps": float(self._steps)} | ({"loss": loss / scored} if scored else {})
        figures = ((k, v) for k, v in others.items() if k not in metrics and _is_number(v))
        metrics |= dict(islice(figures, MAX_METRICS - len(metrics)))
        metrics.pop("samples", None)
        swarm.average(int(samples), metrics, timeout=self._options.timeout, state=self._save())
        self._begin_round()
        if swarm.round <= start and not swarm.task.aggregation.overlap:
            self._restore()

    def _begin_round(self) -> None:
        self._steps = self._samples = self._scored = 0
        self._loss = 0.0
        self._due = False

    def _restore(self) -> None:
        stored = self.swarm.stored_state()
        try:
            self._load(stored or copy.deepcopy(self._first))
        except (KeyError, ValueError, TypeError) as error:
            log.warning(
                "The stored optimizer is not this script's (%s); starting a fresh one.",
                printable(repr(error)),
            )
            self._load(copy.deepcopy(self._first))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Tensor) and value.numel() == 1)


def _site_totals(*figures: float) -> list[float]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return list(figures)
    totals = torch.tensor(figures, dtype=torch.float64, device=collective_device())
    with ranks_alive():
        distributed.all_reduce(totals)
    return totals.tolist()
