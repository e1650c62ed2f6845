"""Randomness for differential privacy, all of it from the operating system's generator."""

import math
import os

import numpy as np
from numpy.typing import NDArray

BLOCK_VALUES = 1 << 16
# No draw is larger than this many deviations, because the uniform draws have 53 bits.
LARGEST_DRAW = math.sqrt(2 * 53 * math.log(2))
GRID_BITS = 20


def uniform(count: int) -> NDArray[np.float64]:
    """Independent draws from [0, 1)."""
    return (np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(11)) * 2.0**-53


def gaussian(count: int) -> NDArray[np.float64]:
    """Independent standard normal draws, by Box and Muller's method."""
    pairs = (count + 1) // 2
    length = np.sqrt(-2 * np.log1p(-uniform(pairs)))
    angle = 2 * np.pi * uniform(pairs)
    return np.concatenate([length * np.cos(angle), length * np.sin(angle)])[:count]


def add_noise(values: NDArray[np.floating], deviation: float) -> None:
    """Add Gaussian noise to a flat array, in place.

    The gaps between the floats that a sampler can give would betray the value underneath. So each
    sum is rounded to a grid that is far coarser than those gaps, and far finer than the noise.
    The leak: Mironov, "On Significance of the Least Significant Bits for Differential Privacy"
    (2012).
    """
    step = 2.0 ** (math.floor(math.log2(deviation)) - GRID_BITS)
    for start in range(0, len(values), BLOCK_VALUES):
        block = values[start : start + BLOCK_VALUES]
        block[:] = np.rint((block + deviation * gaussian(len(block))) / step) * step


def poisson_sample(population: int, rate: float) -> NDArray[np.int64]:
    """Positions in a population, each taken independently with probability `rate`.

    It draws the gaps between them, so the work grows with the sample and not the population.
    """
    if rate >= 1:
        return np.arange(population)
    parts, last = [np.empty(0)], -1.0
    while last < population - 1:
        draws = uniform(int((population - last) * rate) + 16)
        parts.append(last + np.cumsum(np.floor(np.log1p(-draws) / math.log1p(-rate)) + 1))
        last = parts[-1][-1]
    positions = np.concatenate(parts)
    return positions[positions < population].astype(np.int64)
