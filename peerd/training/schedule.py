"""The order of a site's samples, the length of its rounds, and its learning rate."""

import math
import time

import numpy as np
from msgspec import Struct

from peerd.data.examples import Examples, Indices
from peerd.task.training import Training, derive_seed


class Position(Struct):
    """How far a site has come. It is stored with each round, beside the optimizer's moments."""

    epoch: int = 0
    offset: int = 0  # samples into the epoch's shuffle
    salt: int = 0  # of that shuffle
    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0


class Shuffle:
    """An endless stream of training samples, which a `Position` is enough to resume."""

    def __init__(
        self, examples: Examples, indices: Indices, seed: int, step_size: int, least: int
    ) -> None:
        self._examples, self._indices, self._seed = examples, indices, seed
        self._step_size = step_size
        self._least = min(least, step_size)  # a smaller remainder joins the step before it
        self._orders: dict[tuple[int, int], Indices] = {}

    @property
    def steps_per_epoch(self) -> int:
        whole, rest = divmod(len(self._indices), self._step_size)
        return max(1, whole + (rest >= self._least))

    def take(self, position: Position) -> Indices:
        """The next step's samples. Moves `position` past them."""
        key = position.epoch, position.salt
        if key not in self._orders:
            shuffle = np.random.default_rng(derive_seed(self._seed, *key))
            self._orders = {key: self._examples.epoch(self._indices, shuffle)}
        order = self._orders[key]
        start = position.offset if position.offset < len(order) else 0  # the data may have shrunk
        position.offset = start + self._step_size
        if len(order) - position.offset >= self._least:
            return order[start : position.offset]
        position.epoch, position.offset = position.epoch + 1, 0
        return order[start:]


def steps_per_round(training: Training, shuffle: Shuffle) -> int | None:
    """The most steps that a round takes; unknown when it is bounded by time."""
    if training.round_seconds:
        return None
    return training.round_steps or (training.round_epochs or 1) * shuffle.steps_per_epoch


class RoundClock:
    """Measures one round in the unit that bounds it: epochs, steps or seconds."""

    def __init__(self, training: Training, round: int, planned: int | None, start: Position):
        self._training, self._round, self._planned = training, round, planned
        self._first_step = start.steps
        self._began = time.perf_counter()
        epochs = math.inf if training.round_steps else training.round_epochs or 1
        self._end = (start.epoch + epochs, start.offset)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def fraction(self, now: Position) -> float:
        if self._planned is None:
            return min(1.0, self.seconds / (self._training.round_seconds or 1))
        if (now.epoch, now.offset) >= self._end:
            return 1.0
        return (now.steps - self._first_step) / self._planned

    def learning_rate(self, now: Position) -> float:
        """By the swarm's progress, not this site's, so that a late joiner gets the same rate."""
        fraction = self.fraction(now)
        if self._planned is not None:
            return learning_rate(self._training, self._round + fraction, self._planned)
        fraction = max(fraction, 1e-9)
        pace = max((now.steps - self._first_step) / fraction, now.steps / (self._round + fraction))
        return learning_rate(self._training, self._round + fraction, max(pace, 1.0))


def learning_rate(training: Training, rounds_done: float, steps_per_round: float) -> float:
    """Linear warm-up, then a cosine down to `min_learning_rate` if there is one."""
    step, warmup = rounds_done * steps_per_round, training.warmup_steps
    if step + 1 < warmup:
        return training.learning_rate * (step + 1) / warmup
    if (floor := training.min_learning_rate) is None:
        return training.learning_rate
    decayed = (step - warmup) / max(training.rounds * steps_per_round - warmup, 1)
    height = (1 + math.cos(math.pi * min(max(decayed, 0.0), 1.0))) / 2
    return floor + (training.learning_rate - floor) * height
