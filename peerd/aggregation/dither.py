"""A secret dither, without which the members' weights would split their sum.

An update is a whole number of steps of its tensor's type, and the sum is finer than a step. With
the weights known, wA * kA + wB * kB often has one solution in whole numbers. So each changed value
is moved to anywhere among the reals that round to it. Then every split fits.
"""

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.masks import Stream, scratch_for_block
from peerd.aggregation.update import Update, change
from peerd.weights.values import Floats, Weights

# A changed value lies a step or more from the old one, and moves by half a step at most.
LARGEST_GROWTH = 1.5
# Updates stay this far below `max_update`, so that the rounding of their mean cannot pass it.
BELOW_MAX_UPDATE = 1 - 2**-10
# The bits of each type's significand, and the smallest value that has them all.
PRECISION = {
    "F64": (53, 0.0),
    "F32": (24, 2.0**-126),
    "F16": (11, 2.0**-14),
    "BF16": (8, 2.0**-126),
}


class Dither:
    """Takes the vector's values in order.

    Each draw has 29 bits or more, so it is as fine as any ring, and adds no steps of its own.
    """

    def __init__(self, secret: bytes, max_update: float | None) -> None:
        self._stream, self._scratch = Stream(secret, b"", b"dither"), scratch_for_block()
        self._limit = max_update

    def change(self, head: Weights, update: Update, index: int, part: slice) -> Floats:
        """One part of the update, dithered."""
        before, after = head.read(index, part), update.local.read(index, part)
        dtype = head.layout.tensors[index].dtype
        draws = self._stream.read_into(self._scratch, 4 * len(after)).view("<i4")
        if dtype == "F32" and index not in update.irregular and self._limit is None:
            return _in_spare_bits(before, after, draws)
        exact = change(head, update.local, index, part)
        steps = _steps(after, *PRECISION[dtype]) if dtype in PRECISION else 1.0
        moved: Floats = exact + (exact != 0) * steps * (draws * 2.0**-32)
        if self._limit is not None:  # the dither alone must not get a mean refused
            size, below = np.abs(exact), self._limit * BELOW_MAX_UPDATE
            most = np.where(size <= self._limit, np.maximum(size, below), np.inf)
            moved.clip(-most, most, out=moved)
        return moved


def _steps(values: NDArray[np.floating], bits: int, smallest: float) -> Floats:
    """A power of two gets the finer step below it, so that it still rounds back to itself."""
    size = np.maximum(np.nextafter(np.abs(values, dtype=np.float64), 0), smallest)
    steps: Floats = np.ldexp(1.0, np.frexp(size)[1] - bits)
    return np.where(size > 0, steps, 0.0)


def _in_spare_bits(
    before: NDArray[np.float32], after: NDArray[np.float32], draws: NDArray[np.int32]
) -> Floats:
    """The usual case, in a third of the time: a float64 has 29 bits below a float32's last."""
    draws >>= 3
    if (kept := (after == before) | (after == 0)).any():
        draws *= ~kept
    moved = after.astype(np.float64)
    bits = moved.view(np.int64)
    bits += draws
    moved -= before
    return moved
