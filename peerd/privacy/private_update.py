"""An update under differential privacy: clipped, noised, and with nothing else taken from the data.

A member announces its weight and bounds before the update is paid for, so both come from the task.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from peerd.aggregation.dither import BELOW_MAX_UPDATE
from peerd.aggregation.ring import BLOCK_VALUES
from peerd.aggregation.update import MIN_BOUND, Update, bound_of, change, measure
from peerd.errors import ConfigError, printable
from peerd.privacy.accounting import gaussian_cost, noise_multiplier
from peerd.privacy.noise import LARGEST_DRAW, add_noise
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights

# Per record, no parameter moves further than this in a round, unless `max_update` says otherwise.
DEFAULT_LARGEST_CHANGE = 16.0
# A share of noise must span this many gaps between floats, or rounding it tells what is underneath.
MIN_GAPS_PER_DEVIATION = 8


def site_deviation(task: Task) -> float:
    """The deviation of the noise that one site adds to each parameter."""
    assert task.privacy is not None
    multiplier = noise_multiplier(task.privacy, task.training.rounds, gaussian_cost)
    return multiplier * task.privacy.radius / math.sqrt(task.privacy.honest_members)


def task_bounds(task: Task, layout: ModelLayout) -> tuple[int, ...]:
    """The bounds that every member announces."""
    # Rounding to the tensor's type can double a change, but no more.
    bound = bound_of(2 * _largest_change(task))
    return tuple(bound if _is_released(spec) else MIN_BOUND for spec in layout.tensors)


def private_update(task: Task, head: Weights, local: Weights) -> Update:
    """Raises `NotFinite`, as `measure` does."""
    assert task.privacy is not None
    idle = measure(head, local, 1).idle
    shrink, deviation, largest = 1.0, 0.0, _largest_change(task)
    if task.privacy.unit == "site":
        deviation = site_deviation(task)
        if task.privacy.honest_members > 1:
            _check_precision(head, deviation, largest)
        changes = (change(head, local, index, part) for index, part in _blocks(head.layout))
        with np.errstate(over="ignore"):
            norm = math.sqrt(sum(float(np.square(block).sum()) for block in changes))
        shrink = task.privacy.radius / max(norm, task.privacy.radius)
    released = head.canonical()  # so buffers keep the head's values
    for index, part in _blocks(head.layout):
        block = change(head, local, index, part) * shrink
        if deviation:
            add_noise(block, deviation)
        before, block = head.read(index, part), block.clip(-largest, largest)
        released.write(index, part, before + block)
        if limit := task.aggregation.max_update:
            # Rounding to the tensor's type may overshoot, but it never doubles a change.
            beyond = np.abs(change(head, released, index, part)) > (limit + largest) / 2
            released.write(index, part, before + np.where(beyond, block / 2, block))
    return replace(measure(head, released, 1), bounds=task_bounds(task, head.layout), idle=idle)


def _largest_change(task: Task) -> float:
    assert task.privacy is not None
    limit = task.aggregation.max_update and task.aggregation.max_update * BELOW_MAX_UPDATE
    if task.privacy.unit == "site":
        return min(task.privacy.radius + LARGEST_DRAW * site_deviation(task), limit or math.inf)
    return limit or DEFAULT_LARGEST_CHANGE


def _is_released(spec: TensorSpec) -> bool:
    return spec.parameter and spec.floating


def _blocks(layout: ModelLayout) -> Iterator[tuple[int, slice]]:
    for index, spec in enumerate(layout.tensors):
        for start in range(0, spec.size if _is_released(spec) else 0, BLOCK_VALUES):
            yield index, slice(start, start + BLOCK_VALUES)


def _check_precision(head: Weights, deviation: float, largest_change: float) -> None:
    """Shares of noise that are each rounded coarsely do not add up to the whole."""
    for index, part in _blocks(head.layout):
        spec, values = head.layout.tensors[index], head.read(index, part)
        if spec.item_bytes < 4:
            raise ConfigError(
                f"Shared noise would be lost in the 16-bit tensor '{printable(spec.name)}'; "
                "keep parameters in float32, or remove privacy.honest_members from the task."
            )
        largest = float(np.abs(values).max(where=np.isfinite(values), initial=0))
        gap = (largest + largest_change) * float(np.finfo(values.dtype).eps)
        if gap * MIN_GAPS_PER_DEVIATION > deviation:
            raise ConfigError(
                f"Shared noise of {deviation:.3g} would be lost in the rounding of tensor "
                f"'{printable(spec.name)}', which reaches {largest:.3g}; "
                "add more noise, or remove privacy.honest_members from the task."
            )
