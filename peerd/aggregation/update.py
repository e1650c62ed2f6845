"""A site's update: its trained weights minus the head's, with a bound on each tensor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.poly1305 import Poly1305
from numpy.typing import NDArray

from peerd.aggregation.ring import BLOCK_VALUES, parts_of
from peerd.membership.keys import sha256
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Floats, Weights

# Bounds are exponents of two. These keep every scale a normal float64.
MIN_BOUND, MAX_BOUND = -900, 900
MAX_WEIGHT = 1 << 47
# The checksum only tells this site's own updates apart, so its key need not be secret.
_CHECKSUM_KEY = sha256(b"peerd update checksum")


class NotFinite(ValueError):
    """Holds the name of a tensor whose update is NaN or infinite."""


@dataclass(frozen=True)
class Update:
    local: Weights
    weight: int
    bounds: tuple[int, ...]  # no entry of tensor i changes by more than 2 ** bounds[i]
    # Tensors that hold an unchanged NaN or infinity, such as an attention mask.
    irregular: frozenset[int] = frozenset()
    checksum: bytes | None = None  # of `local`; none if it equals the head
    idle: bool = False  # the site trained nothing
    sums: Sequence[float] = ()  # of a linear model, in place of a change


def change(
    head: Weights, local: Weights, index: int, part: slice, irregular: bool = True
) -> Floats:
    """Local minus head. An entry that equals the head's has not changed, whatever its value."""
    before, after = head.read(index, part), local.read(index, part)
    if before.dtype.kind != "f":
        # The difference of two large integers is exact, while their float64 values are not.
        distance = np.maximum(after, before).astype(np.uint64)
        distance -= np.minimum(after, before).astype(np.uint64)
        signed: Floats = np.where(after >= before, 1.0, -1.0) * distance
        return signed
    with np.errstate(invalid="ignore", over="ignore"):
        difference: Floats = after.astype(np.float64)
        difference -= before
    if irregular:
        difference[(after == before) | (np.isnan(after) & np.isnan(before))] = 0.0
    return difference


def bound_of(largest: float) -> int:
    """The exponent of a power of two above `largest`."""
    return max(math.frexp(largest)[1], MIN_BOUND) if largest else MIN_BOUND


def measure(head: Weights, local: Weights, weight: int) -> Update:
    """Find each tensor's bound. This is the last moment at which anyone can notice a NaN."""
    bounds, irregular, checksum = [], set(), Poly1305(_CHECKSUM_KEY)
    for index, spec in enumerate(head.layout.tensors):
        largest = 0.0
        for start in range(0, spec.size, BLOCK_VALUES):
            part = slice(start, start + BLOCK_VALUES)
            step = _largest_step(head, local, index, part)
            if not math.isfinite(step):
                irregular.add(index)
                step = float(np.abs(change(head, local, index, part)).max())
            if not step < 2.0**MAX_BOUND:
                raise NotFinite(spec.name)
            largest = max(largest, step)
            checksum.update(local.arrays[index][part].view(np.uint8).data)
        bounds.append(bound_of(largest))
    changed = checksum.finalize() if max(bounds) > MIN_BOUND else None
    idle = is_idle(head.layout, bounds)
    return Update(local, weight, tuple(bounds), frozenset(irregular), changed, idle)


def is_idle(layout: ModelLayout, bounds: Sequence[int]) -> bool:
    """Whether no parameter moved. Buffers may move without any training."""
    parameters = [b for spec, b in zip(layout.tensors, bounds, strict=True) if spec.parameter]
    return max(parameters or bounds) == MIN_BOUND


def adds_only(rest: Mapping[str, NDArray[Any]], head: Weights, local: Weights) -> bool:
    """Whether `local`'s parameters are the head's plus `rest`, so that nothing was trained."""
    return all(
        local.holds(index, part, head.read(index, part) + rest[spec.name][part])
        for index, spec in enumerate(head.layout.tensors)
        if spec.name in rest
        for part in parts_of(spec.size)
    )


def _largest_step(head: Weights, local: Weights, index: int, part: slice) -> float:
    if head.layout.tensors[index].dtype == "F32":
        # Rounding is monotonic and powers of two are exact, so the bound above this still holds.
        with np.errstate(invalid="ignore", over="ignore"):
            steps = local.arrays[index][part] - head.arrays[index][part]
    else:
        steps = change(head, local, index, part, irregular=False)
    return float(np.abs(steps, out=steps).max())
