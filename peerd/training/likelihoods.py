"""A linear model's loss on one site's rows, with its gradient and Hessian, in float64."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from peerd.aggregation.newton.derivatives import Derivatives
from peerd.data.examples import Indices
from peerd.data.tables.examples import TableExamples
from peerd.objectives.survival import RiskSets
from peerd.task.linear import Design, Family

CHUNK_ROWS = 8192


class Rows(NamedTuple):
    """A site's training rows, whose inputs are made a chunk at a time."""

    design: Design
    examples: TableExamples
    indices: Indices

    def labels(self) -> Tensor:
        return self.examples.batch_labels(self.indices).double()

    def inputs(self, part: slice) -> Tensor:
        inputs = torch.from_numpy(self.examples.inputs(self.indices[part], np.float64))
        return functional.pad(inputs, (0, int(self.design.has_intercept)), value=1.0)

    def parts(self) -> Iterator[slice]:
        return (slice(at, at + CHUNK_ROWS) for at in range(0, len(self.indices), CHUNK_ROWS))

    def scores(self, coefficients: Tensor) -> Tensor:
        point = coefficients.detach().cpu()
        return torch.cat([self.inputs(part) @ point for part in self.parts()])

    def weighted(
        self, slopes: Tensor, curvatures: Tensor, origin: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """From the loss's derivatives by each row's score, those by the coefficients."""
        size = self.design.size
        gradient, hessian = slopes.new_zeros(size), slopes.new_zeros(size, size)
        for part in self.parts():
            inputs = self.inputs(part) - origin
            gradient += slopes[part] @ inputs
            hessian += inputs.T @ (curvatures[part, None] * inputs)
        return gradient, hessian


def logistic(rows: Rows, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    signs = 1 - 2 * rows.labels()
    wrong = signs * scores  # the log-odds of the class that the row does not have
    slopes, curvatures = signs * wrong.sigmoid(), wrong.sigmoid() * (-wrong).sigmoid()
    return -functional.logsigmoid(-wrong).sum(), *rows.weighted(slopes, curvatures)


def least_squares(rows: Rows, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    centre, spread = rows.examples.label_scale
    errors = scores - (rows.labels() - centre) / spread
    return errors.square().sum() / 2, *rows.weighted(errors, torch.ones_like(errors))


def cox(rows: Rows, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The Hessian is the sum, over the events, of the inputs' covariance in each one's risk set."""
    sets = RiskSets.of(rows.labels())
    with torch.enable_grad():
        loss = sets.loss(free := scores.detach().requires_grad_())
        (slopes,) = torch.autograd.grad(loss, free)
    # The last row to leave is in every risk set, so an input that is constant in them becomes 0.
    last = int(sets.bins.argmin())
    origin = rows.inputs(slice(last, last + 1))
    gradient, hessian = rows.weighted(slopes, slopes + sets.events, origin)
    hazards = sets.relative(scores).exp()
    parts = ((part, hazards[part, None] * (rows.inputs(part) - origin)) for part in rows.parts())
    means = sets.totals(parts, rows.design.size) / sets.total_hazards(hazards)
    return loss.detach(), gradient, hessian - means.T @ means


LIKELIHOODS: dict[Family, Callable[[Rows, Tensor], tuple[Tensor, Tensor, Tensor]]] = {
    "logistic": logistic,
    "linear": least_squares,
    "cox": cox,
}


def derivatives(rows: Rows, scores: Tensor) -> Derivatives:
    loss, gradient, hessian = LIKELIHOODS[rows.design.family](rows, scores)
    return Derivatives(float(len(scores)), loss.item(), gradient.numpy(), hessian.numpy())
