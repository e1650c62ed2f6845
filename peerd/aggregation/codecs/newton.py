"""A round of a linear model: the sites' derivatives are summed exactly, and give a Newton step."""

import numpy as np

from peerd.aggregation.apply import BadMean
from peerd.aggregation.codecs.base import Blocks, Codec, Declared, Encoding, Mean, Occasion, Terms
from peerd.aggregation.codecs.wide import Wide
from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.newton.fit import Fit, advance
from peerd.aggregation.ring import Ring
from peerd.aggregation.update import Update
from peerd.task.linear import Design, LinearModel
from peerd.task.schema import Task
from peerd.weights.values import Weights

# Inputs are scaled, so no honest fit comes near. Beyond it, no site's next sums would fit the ring.
MAX_COEFFICIENT = 2.0**60


class NewtonStep(Codec[Update, Mean]):
    """Nothing is declared, so not even a site's number of rows is seen."""

    def __init__(self, task: Task, head: Weights, occasion: Occasion) -> None:
        self._design, self._head = Design.of(task), head
        self._wide = Wide(Derivatives.length(self._design.size))

    @classmethod
    def serves(cls, task: Task) -> bool:
        return isinstance(task.model, LinearModel)

    @property
    def ring(self) -> Ring:
        return self._wide.ring

    def encode(self, values: Update, terms: Terms) -> Encoding:
        return self._wide.encode(values.sums, terms)

    def decode(self, declared: Declared, blocks: Blocks) -> Mean:
        head, point = self._head, self._head.arrays[0]
        totals = Derivatives.read(self._wide.decode(declared, blocks), self._design.size)
        if not (totals.samples >= len(declared) and totals.samples.is_integer()):
            raise BadMean("the sum holds no possible number of rows")
        fit = Fit.read(head.kept)
        if fit is None and point.any():  # the donor of round 0 has no say in the fit
            kept, point = {}, np.zeros_like(point)
        else:
            with np.errstate(all="ignore"):
                fit, point = advance(self._design, fit, point, totals)
            kept = fit.tensors()
        finite = all(np.isfinite(values).all() for values in kept.values())
        if not (finite and (np.abs(point) < MAX_COEFFICIENT).all()):
            raise BadMean("the Newton step is not finite")
        weights = Weights.blank(head.layout, kept=kept)
        weights.arrays[0][:], weights.statistics[:] = point, head.statistics
        return Mean(weights)
