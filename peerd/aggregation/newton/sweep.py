"""Solve and invert a symmetric matrix with the same bits on every CPU, which LAPACK does not give.

Goodnight (1979), "A tutorial on the SWEEP operator".
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from peerd.weights.values import Floats

# An input is collinear if the earlier ones explain all but this share of its sum of squares.
TOLERANCE = 1e-11


class Solution(NamedTuple):
    """Entries of inputs that are not `solved` are zero."""

    solved: NDArray[np.bool_]
    step: Floats
    inverse: Floats
    decrement: float  # the gradient times the step


def solve(information: Floats, gradient: Floats, order: Iterable[int]) -> Solution:
    """Over the inputs in `order`, passing over each that is collinear with those before it."""
    matrix = np.block([[information, gradient[:, None]], [gradient, 0.0]])
    solved = np.zeros(len(gradient), np.bool_)
    for at in order:
        if not (pivot := matrix[at, at]) > TOLERANCE * abs(information[at, at]):
            continue
        row = matrix[at].copy()
        matrix -= row[:, None] * row / pivot
        matrix[at] = matrix[:, at] = row / pivot
        matrix[at, at], solved[at] = -1 / pivot, True
    step = np.where(solved, matrix[-1, :-1], 0.0)
    inverse = np.where(solved[:, None] & solved, -matrix[:-1, :-1], 0.0)
    return Solution(solved, step, inverse, -float(matrix[-1, -1]))
