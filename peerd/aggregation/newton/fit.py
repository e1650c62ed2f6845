"""Newton's method with step halving, as a function from one head's state to the next.

Only single IEEE operations in a fixed order are used, so every CPU gets the same bits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.newton.sweep import solve
from peerd.task.linear import Design
from peerd.weights.values import Floats

PREFIX = "peerd.fit."  # of the tensors that hold a `Fit` in a head

# The decrement is the square of the step's length, counted in standard errors.
CONVERGED_DECREMENT = 1e-10
# Under separation the decrement falls, and some variances grow, by a factor of e at each step
# (Albert and Anderson 1984). By this decrement the other estimates have reached their limits.
SEPARATED_DECREMENT, SEPARATED_GROWTH = 1e-5, 1.5
LOSS_ROUNDING = 1e-12  # a loss that rises by a smaller share has not risen
NO_INFORMATION = 1e-24  # for each row; what rounding leaves of a constant column


class Role(IntEnum):
    """What became of an input. Heads store these numbers."""

    FITTED = 0
    GROWING = 1  # fitted, and its variance grew at the last step
    REFERENCE = 2
    CONSTANT = 3
    COLLINEAR = 4


@dataclass(frozen=True)
class Fit:
    """What is known at the best coefficients so far."""

    finished: bool
    samples: float
    loss: float  # without the penalty
    coefficients: Floats
    covariance: Floats  # the inverse of the information, with the penalty
    roles: NDArray[Any]

    def tensors(self) -> dict[str, Floats]:
        return {PREFIX + name: np.ravel(value).astype("<f8") for name, value in vars(self).items()}

    @classmethod
    def read(cls, tensors: Mapping[str, NDArray[Any]]) -> Self | None:
        """None before the first step."""
        if PREFIX + "finished" not in tensors:
            return None
        finished, samples, loss, point, covariance, roles = (
            tensors[PREFIX + field.name] for field in fields(cls)
        )
        square = covariance.reshape(len(point), len(point))
        return cls(bool(finished.item()), samples.item(), loss.item(), point, square, roles)


def has_converged(tensors: Mapping[str, NDArray[Any]]) -> bool:
    return PREFIX + "finished" in tensors and bool(tensors[PREFIX + "finished"].any())


def advance(
    design: Design, fit: Fit | None, point: Floats, totals: Derivatives
) -> tuple[Fit, Floats]:
    """From the pool's totals at `point`: the fit, and the coefficients to try next."""
    ridge = np.where(design.penalised, design.penalty * totals.samples, 0.0)

    def penalised(loss: float, coefficients: Floats) -> float:
        return loss + math.fsum(ridge * coefficients * coefficients) / 2

    if fit is not None:
        before = penalised(fit.loss, fit.coefficients)
        rose = penalised(totals.loss, point) > before + LOSS_ROUNDING * abs(before)
        # A squared error cannot rise but by rounding, and a perfect fit leaves nothing else.
        if rose and totals.samples == fit.samples and design.family != "linear":
            return fit, (fit.coefficients + point) / 2
    roles = _first_roles(design, totals) if fit is None else fit.roles.copy()
    fitted = roles <= Role.GROWING
    information, gradient = totals.information + np.diag(ridge), totals.gradient + ridge * point
    solved, step, covariance, decrement = solve(
        information, gradient, (at for at in design.order if fitted[at])
    )
    if fit is None:
        roles[fitted & ~solved] = Role.COLLINEAR
    else:
        grew = covariance.diagonal() > SEPARATED_GROWTH * fit.covariance.diagonal()
        growing = (grew | ~solved) & (ridge == 0)
        roles[fitted] = np.where(growing, Role.GROWING, Role.FITTED)[fitted]
    new = Fit(False, totals.samples, totals.loss, point, covariance, roles)
    return replace(new, finished=_is_final(design, fit, new, decrement)), point - step


def _is_final(design: Design, old: Fit | None, new: Fit, decrement: float) -> bool:
    if design.family == "linear":  # the first step is exact, and the second finds its error
        return old is not None and old.samples == new.samples
    separated = bool((new.roles == Role.GROWING).any())
    return decrement < (SEPARATED_DECREMENT if separated else CONVERGED_DECREMENT)


def _first_roles(design: Design, totals: Derivatives) -> NDArray[Any]:
    """A column's reference is the first of its categories that any row has."""
    varies = totals.information.diagonal() > NO_INFORMATION * totals.samples
    roles = np.where(varies, Role.FITTED, Role.CONSTANT)
    for categories in design.categories:
        roles[[at for at in categories if varies[at]][:1]] = Role.REFERENCE
    return roles
