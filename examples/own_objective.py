"""A loss of your own for the built-in trainer. own_objective.toml names it as a factory."""

import torch
from torch import Tensor

import peerd


class Interval(peerd.CustomObjective):
    """Two quantiles of a number, learned by the pinball loss (Koenker and Bassett 1978)."""

    def __init__(self, level: float) -> None:
        self.quantiles = [(1 - level) / 2, (1 + level) / 2]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = targets[:, None] - outputs  # (batch, 2)
        quantiles = outputs.new_tensor(self.quantiles)
        return torch.maximum(quantiles * errors, (quantiles - 1) * errors).sum(dim=1)

    def scores(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        low, high = outputs.T
        return {"coverage": (low <= targets) & (targets <= high), "width": high - low}
