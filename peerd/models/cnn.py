"""A plain convolutional network: convolution and pooling stages, then dense layers."""

from torch import nn

from peerd.models.layers import ChannelsLast, dense_layers, image_norm
from peerd.task.data import ImageData
from peerd.task.model import CnnModel


def cnn_layers(spec: CnnModel, data: ImageData, outputs: int) -> list[nn.Module]:
    channels: int = data.channels
    height, width = data.size
    layers: list[nn.Module] = [ChannelsLast()]
    for filters in spec.filters:
        convolution = nn.Conv2d(channels, filters, spec.kernel, padding=spec.kernel // 2)
        # Pooling first leaves a quarter of the work for the norm and the activation.
        layers += [convolution, nn.MaxPool2d(2), image_norm(spec.norm, filters), nn.ReLU()]
        channels, height, width = filters, height // 2, width // 2
    features = channels * height * width
    if not spec.hidden:
        layers.append(nn.Dropout(spec.dropout))
    return layers + dense_layers(features, spec.hidden, outputs, "none", spec.dropout)
