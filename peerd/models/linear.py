"""The model of a regression that is fitted exactly."""

import torch
from torch import Tensor, nn

from peerd.task.linear import Design


class LinearPredictor(nn.Module):
    """For two classes, the logits are 0 and the log-odds of the second."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self._design = design
        self.coefficients = nn.Parameter(torch.zeros(design.size, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        width = len(self._design.inputs)
        scores = inputs.double() @ self.coefficients[:width, None]  # (B, 1)
        if self._design.has_intercept:
            scores = scores + self.coefficients[width]
        return self.outputs(scores[:, 0])

    def outputs(self, scores: Tensor) -> Tensor:
        if self._design.family == "logistic":
            return torch.stack([torch.zeros_like(scores), scores], dim=1).float()
        return scores.float()
