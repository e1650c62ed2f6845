"""A secret dither, without which the members' weights would split their sum.

An update is a whole number of steps of its tensor's type, and the sum is finer than a step. With
the weights known, wA * kA + wB * kB often has one solution in whole numbers. So each changed value
is moved, uniformly, to anywhere among the reals that round to it. Then every split fits.
"""

import numpy as np

from peerd.aggregation.masks import Stream, scratch_for_block
from peerd.aggregation.state import Floats, State

# A changed value lies a step or more from the old one, and moves by half a step at most.
LARGEST_GROWTH = 1.5
# Updates stay this far below `max_update`, so that the rounding of their mean cannot pass it.
BELOW_MAX_UPDATE = 1 - 2**-10
SIGNIFICAND_BITS = {"F64": 53, "F32": 24, "F16": 11, "BF16": 8}
SMALLEST_NORMAL_F16 = 2.0**-14


class Dither:
    """Takes the vector's values in order.

    Each draw has 32 bits, so the dither is finer than any ring, and has no steps of its own.
    """

    def __init__(self, secret: bytes, max_update: float | None) -> None:
        self._stream, self._scratch = Stream(secret, b"", b"dither"), scratch_for_block()
        self._limit = max_update and max_update * BELOW_MAX_UPDATE

    def add(self, change: Floats, local: State, index: int, part: slice) -> None:
        """Dither, in place, the change that led to this part of `local`."""
        draws = self._stream.read_into(self._scratch, 4 * len(change)).view("<i4")
        bits = SIGNIFICAND_BITS.get(local.blueprint.tensors[index].dtype)
        noise = draws.astype(np.float64)
        noise *= 2.0 ** -(31 + (bits or 1))
        noise *= _powers_below(local, index, part, change != 0) if bits else change != 0
        if self._limit is None:
            change += noise
        else:  # the dither alone must not get a mean refused
            most = np.maximum(np.abs(change), self._limit)
            np.clip(change + noise, -most, most, out=change)


def _powers_below(local: State, index: int, part: slice, changed: np.ndarray) -> np.ndarray:
    """The power of two that sets each changed value's step, and 0 for the unchanged.

    A power of two itself gets the finer step below it, so that it still rounds back to itself.
    """
    values = local.read(index, part)
    half = values.dtype == np.float16
    kind = np.finfo(np.float32 if half else values.dtype)
    with np.errstate(invalid="ignore"):
        powers: np.ndarray = np.multiply(values, 1 - kind.epsneg, dtype=kind.dtype)
    exponents = powers.view(f"<u{kind.dtype.itemsize}")
    exponents &= (1 << kind.nexp) - 1 << kind.nmant
    if half:
        np.maximum(powers, SMALLEST_NORMAL_F16, out=powers)
    exponents *= changed
    return powers
