"""What each site adds to a Newton step, and its form as a list of numbers."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from peerd.weights.values import Floats


class Derivatives(NamedTuple):
    """Sums over rows, at one set of coefficients. Those of several sites add up to the pool's."""

    samples: float
    loss: float  # the negative log-likelihood, or half the squared error
    gradient: Floats
    information: Floats  # the Hessian of the loss

    @staticmethod
    def length(inputs: int) -> int:
        return 2 + inputs + inputs * (inputs + 1) // 2

    def numbers(self) -> list[float]:
        upper = self.information[np.triu_indices(len(self.gradient))]
        return [self.samples, self.loss, *self.gradient.tolist(), *upper.tolist()]

    @classmethod
    def read(cls, numbers: Sequence[float], inputs: int) -> Self:
        information, (rows, columns) = np.empty((inputs, inputs)), np.triu_indices(inputs)
        information[rows, columns] = information[columns, rows] = numbers[2 + inputs :]
        return cls(numbers[0], numbers[1], np.array(numbers[2 : 2 + inputs]), information)
