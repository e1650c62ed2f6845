"""The pieces that the built-in table and image models share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from peerd.errors import ConfigError
from peerd.task.model import Norm

MAX_GROUPS = 8
MAX_DENSE_WEIGHTS = 500_000_000


class FeatureBatchNorm(nn.BatchNorm1d):
    """BatchNorm that survives an epoch whose last batch holds a single sample."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and len(input) == 1:
            return functional.batch_norm(
                input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(input)


def image_norm(norm: Norm, channels: int, dimensions: int = 2) -> nn.Module:
    if norm == "batch":
        return nn.BatchNorm2d(channels) if dimensions == 2 else nn.BatchNorm3d(channels)
    if norm == "group":
        return nn.GroupNorm(math.gcd(channels, MAX_GROUPS), channels)
    return nn.Identity()


def feature_norm(norm: Norm, features: int) -> nn.Module:
    if norm == "batch":
        return FeatureBatchNorm(features)
    return nn.LayerNorm(features) if norm == "group" else nn.Identity()


def dense_layers(
    inputs: int, hidden: Sequence[int], outputs: int, norm: Norm, dropout: float
) -> list[nn.Module]:
    weights = sum(map(math.prod, pairwise([inputs, *hidden, outputs])))
    if weights > MAX_DENSE_WEIGHTS:
        raise ConfigError(
            f"The task's dense layers would hold {weights:,} weights, above the limit of "
            f"{MAX_DENSE_WEIGHTS:,}; narrow model.hidden or, for images, add model.filters."
        )
    layers: list[nn.Module] = [nn.Flatten()]
    for width in hidden:
        layers += [nn.Linear(inputs, width), feature_norm(norm, width), nn.ReLU()]
        layers.append(nn.Dropout(dropout))
        inputs = width
    return [*layers, nn.Linear(inputs, outputs)]


class ChannelsLast(nn.Module):
    """Lay images out in the order in which convolution and pooling kernels are fastest.

    The layout passes from each layer to the next, so the weights can stay contiguous.
    """

    def forward(self, images: Tensor) -> Tensor:
        return images.to(memory_format=torch.channels_last)


class OneNumber(nn.Module):
    """(B, 1) to (B,), for regression."""

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)
