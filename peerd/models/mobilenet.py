"""MobileNet V1 (Howard et al. 2017) and V2 (Sandler et al. 2018), at any width and image size."""

from torch import Tensor, nn

from peerd.models.layers import ChannelsLast, image_norm
from peerd.task.data import ImageData
from peerd.task.model import MobileNetModel, Norm

STEM_CHANNELS = 32
V2_FEATURES = 1280
# Channels, blocks, and the stride of the first block.
V1_STAGES = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
V2_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
V2_EXPANSION = 6
HALVINGS = 5
MIN_FINAL_PIXELS = 2  # a side; small images skip their first halvings to keep this much


def scaled(channels: int, width: float) -> int:
    """The nearest multiple of 8 that is not more than a tenth below `channels * width`."""
    rounded = max(8, int(channels * width + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels * width else rounded


def pointwise(inputs: int, outputs: int, norm: Norm) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 1, bias=norm == "none"), image_norm(norm, outputs)]


def depthwise(channels: int, stride: int, norm: Norm) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, channels, 3, stride, 1, groups=channels, bias=norm == "none")
    return [convolution, image_norm(norm, channels), nn.ReLU6()]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int, norm: Norm) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [*pointwise(inputs, wide, norm), nn.ReLU6()] if expansion > 1 else []
        self.body = nn.Sequential(
            *expand, *depthwise(wide, stride, norm), *pointwise(wide, outputs, norm)
        )
        self.shortcut = stride == 1 and inputs == outputs

    def forward(self, images: Tensor) -> Tensor:
        changed: Tensor = self.body(images)
        return images + changed if self.shortcut else changed


def mobilenet_layers(spec: MobileNetModel, data: ImageData, outputs: int) -> list[nn.Module]:
    norm = spec.norm
    strides = iter(
        2 if min(data.size) >= MIN_FINAL_PIXELS << left else 1 for left in range(HALVINGS, 0, -1)
    )
    channels = scaled(STEM_CHANNELS, spec.width)
    stem = nn.Conv2d(data.channels, channels, 3, next(strides), 1, bias=norm == "none")
    layers: list[nn.Module] = [ChannelsLast(), stem, image_norm(norm, channels), nn.ReLU6()]
    stages = V1_STAGES if spec.version == 1 else V2_STAGES
    for stage, (full_width, blocks, first_stride) in enumerate(stages):
        wanted = scaled(full_width, spec.width)
        for block in range(blocks):
            stride = next(strides) if block == 0 and first_stride == 2 else 1
            if spec.version == 1:
                separable = depthwise(channels, stride, norm) + pointwise(channels, wanted, norm)
                layers.append(nn.Sequential(*separable, nn.ReLU6()))
            else:
                expansion = V2_EXPANSION if stage else 1
                layers.append(InvertedResidual(channels, wanted, stride, expansion, norm))
            channels = wanted
    if spec.version == 2:
        features = scaled(V2_FEATURES, max(1.0, spec.width))
        layers += [*pointwise(channels, features, norm), nn.ReLU6()]
        channels = features
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(spec.dropout)]
    return [*layers, *pooling, nn.Linear(channels, outputs)]
