"""A plain convolutional network: convolution and pooling stages, then dense layers."""

import math

from torch import nn

from peerd.models.layers import ChannelsLast, dense_layers, image_norm
from peerd.task.data import ImageData
from peerd.task.model import CnnModel


def cnn_layers(spec: CnnModel, data: ImageData, outputs: int) -> list[nn.Module]:
    channels: int = data.channels
    sides, is_flat = list(data.size), len(data.size) == 2
    convolve, pool = (nn.Conv2d, nn.MaxPool2d) if is_flat else (nn.Conv3d, nn.MaxPool3d)
    layers: list[nn.Module] = [ChannelsLast()] if is_flat else []
    for filters in spec.filters:
        convolution = convolve(channels, filters, spec.kernel, padding=spec.kernel // 2)
        # Pooling first leaves a quarter of the work for the norm and the activation.
        layers += [convolution, pool(2), image_norm(spec.norm, filters, len(sides)), nn.ReLU()]
        channels, sides = filters, [side // 2 for side in sides]
    features = channels * math.prod(sides)
    if not spec.hidden:
        layers.append(nn.Dropout(spec.dropout))
    return layers + dense_layers(features, spec.hidden, outputs, "none", spec.dropout)
