"""Privacy accounting by Renyi divergence. A cost has one entry for each order, and costs add up.

Opacus gives the worker the cost of a sampled step. The daemon has no torch, so the rest is here.

Mironov, "Renyi Differential Privacy" (2017), arXiv:1702.07476.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from peerd.errors import ConfigError
from peerd.task.privacy import Privacy, paid_rounds

Cost = NDArray[np.float64]

# Part of the ledger's format.
ORDERS: Cost = np.concatenate([np.arange(11, 110) / 10, np.arange(11, 64), 2 ** np.arange(7, 11)])
MAX_MULTIPLIER = 1e7
MULTIPLIER_PRECISION = 1.001


def gaussian_cost(multiplier: float) -> Cost:
    """One release with noise of `multiplier` times the sensitivity."""
    return ORDERS / (2 * multiplier**2)


def epsilon(cost: Cost, delta: float) -> float:
    """The best bound over all orders (Balle and others 2020, theorem 21)."""
    if not cost.any():
        return 0.0
    if delta <= 0:
        return math.inf
    bounds = cost + np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1)
    return max(0.0, float(bounds.min()))


def noise_multiplier(privacy: Privacy, rounds: int, round_cost: Callable[[float], Cost]) -> float:
    """The task's own multiplier, or else the least that keeps its rounds within its target."""
    target = privacy.epsilon
    if target is None:
        assert privacy.noise_multiplier is not None
        return privacy.noise_multiplier

    def enough(multiplier: float) -> bool:
        # The margin covers rounding in the ledger, which adds the rounds one by one.
        total = round_cost(multiplier) * paid_rounds(rounds) * (1 + 1e-6)
        return epsilon(total, privacy.delta) <= target

    high = 1.0
    while not enough(high):
        high *= 2
        if high > MAX_MULTIPLIER:
            raise ConfigError(
                f"No amount of noise reaches privacy.epsilon = {target:g} over {rounds} rounds; "
                "raise epsilon or delta, or train less."
            )
    while enough(low := high / 2):
        high = low
    while high / low > MULTIPLIER_PRECISION:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
