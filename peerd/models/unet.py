"""A U-Net in two or three dimensions (Ronneberger et al. 2015, arXiv:1505.04597).

An export carries a copy of this file, so it imports nothing of peerd.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

MAX_GROUPS = 8

_LAYERS: dict[int, tuple[Any, ...]] = {
    2: (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.Dropout2d, torch.channels_last),
    3: (nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d, nn.Dropout3d, torch.channels_last_3d),
}


class Unet(nn.Module):
    """(B, channels, *patch) to (B, classes, *patch). `strides` lead from each level to the next."""

    def __init__(
        self,
        channels: int,
        classes: int,
        patch: Sequence[int],
        filters: Sequence[int],
        strides: Sequence[Sequence[int]],
        norm: str,
        dropout: float,
    ) -> None:
        super().__init__()
        convolution, transposed, batch_norm, drop, self.layout = _LAYERS[len(patch)]
        kernel = [3 if side > 1 else 1 for side in patch]

        def block(inputs: int, width: int, stride: Sequence[int] | int = 1) -> nn.Sequential:
            layers = []
            for before, step in ((inputs, stride), (width, 1)):
                layers.append(convolution(before, width, kernel, step, [k // 2 for k in kernel]))
                if norm != "none":
                    groups = math.gcd(width, MAX_GROUPS)
                    layers += [
                        batch_norm(width) if norm == "batch" else nn.GroupNorm(groups, width)
                    ]
                layers.append(nn.LeakyReLU(inplace=True))
            return nn.Sequential(*layers)

        steps = list(zip(filters, filters[1:], strides, strict=False))
        self.first = block(channels, filters[0])
        self.down = nn.ModuleList(block(upper, lower, stride) for upper, lower, stride in steps)
        self.dropout = drop(dropout)
        self.up = nn.ModuleList(
            transposed(lower, upper, by, by) for upper, lower, by in steps[::-1]
        )
        self.join = nn.ModuleList(block(2 * upper, upper) for upper, _, _ in steps[::-1])
        self.last = convolution(filters[0], classes, 1)

    def forward(self, scans: Tensor) -> Tensor:
        features, skipped = self.first(scans), []
        features = features.contiguous(memory_format=self.layout)  # the fastest to convolve
        for down in self.down:
            skipped.append(features)
            features = down(features)
        features = self.dropout(features)
        for up, join in zip(self.up, self.join, strict=True):
            features = join(torch.cat([skipped.pop(), up(features)], dim=1))
        logits: Tensor = self.last(features)
        return logits
