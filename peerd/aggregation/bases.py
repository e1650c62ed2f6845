"""Orthonormal bases that are the same on every CPU.

BLAS adds in an order that depends on the CPU. So it only gets whole numbers whose products and sums
stay below 2^53, and are exact in any order. All else is single IEEE operations.
"""

import hashlib
import math
from itertools import count

import numpy as np

from peerd.weights.values import Floats

UNIT = 2.0**14  # the length of a basis vector, whose entries are whole numbers
MAX_LENGTH = 1 << 22  # entries of a vector; a longer one would be rounded too coarsely
MIN_NEW_SHARE = 2.0**-7  # of a vector's length; less outside the earlier ones is only rounding


def _rescaled(vector: Floats) -> Floats:
    """The same direction in whole numbers, of which the largest is `UNIT`."""
    largest = float(np.abs(vector).max())
    return np.rint(vector * (UNIT / largest)) if largest else vector


def orthonormal(directions: Floats, label: bytes) -> Floats:
    """Rows of length `UNIT` that span what the given rows do, by Gram and Schmidt's method.

    A row that adds nothing, such as one of zeros, is replaced by one that is drawn from `label`.
    """
    basis, draws = np.zeros(directions.shape), count()
    for row, given in enumerate(directions):
        while (new := _outside(basis[:row], given)) is None:
            drawn = hashlib.shake_128(b"peerd basis %b %d" % (label, next(draws)))
            given = np.frombuffer(drawn.digest(len(given)), np.int8) + 0.5
        basis[row] = np.rint(new * (UNIT / _length(new)))
    return basis


def _outside(basis: Floats, vector: Floats) -> Floats | None:
    """The direction of what `basis` does not span. The second pass removes the first's error."""
    vector = _rescaled(vector)
    for _ in range(2):
        along = np.rint(basis @ vector / UNIT)
        left = np.rint(vector - along @ basis / UNIT)
        if _length(left) <= MIN_NEW_SHARE * _length(vector):
            return None
        vector = _rescaled(left)
    return vector


def _length(whole_numbers: Floats) -> float:
    return math.sqrt(whole_numbers @ whole_numbers)
