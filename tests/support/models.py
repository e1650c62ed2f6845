"""Models that tests name as factories or attach."""

import os
import time

import torch
from torch import nn


class Awkward(nn.Module):
    """Everything that a stock state_dict can hold."""

    def __init__(self, width=4):
        super().__init__()
        self.embedding = nn.Embedding(6, width)
        self.head = nn.Linear(width, 6, bias=False)
        self.head.weight = self.embedding.weight
        self.norm = nn.BatchNorm1d(width)
        self.frozen = nn.Parameter(torch.arange(1000.0), requires_grad=False)
        self.strided = nn.Parameter(torch.randn(3, 5).t())
        self.phase = nn.Parameter(torch.randn(3, dtype=torch.complex64))
        self.scalar = nn.Parameter(torch.randn(()))
        for name in ("bfloat16", "float16", "float64"):
            self.register_parameter(
                f"in_{name}", nn.Parameter(torch.randn(3).to(getattr(torch, name)))
            )
        self.register_buffer("empty", torch.empty(0, 3))
        self.register_buffer("also_empty", torch.empty(0, 3))
        self.register_buffer("flags", torch.tensor([True, False]))
        self.register_buffer("small", torch.tensor([1, 2], dtype=torch.int16))
        self.register_buffer("mask", torch.full((3, 3), -torch.inf).triu(1))
        self.register_buffer("window", self.strided.detach()[1])
        self.register_buffer("scratch", torch.randn(2), persistent=False)


class ResNet18(nn.Module):
    """transformers' own, in the configuration of microsoft/resnet-18."""

    def __init__(self):
        from transformers import ResNetConfig, ResNetForImageClassification

        super().__init__()
        sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
        self.stock = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes))

    def forward(self, images):
        return self.stock(images).logits


def normed(dtype="float32", outputs=2):
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, outputs)
    return nn.Sequential(*layers).to(getattr(torch, dtype))


class Sleepy(nn.Linear):
    """Slow at a site whose daemon has the variable SECONDS_PER_BATCH."""

    def __init__(self):
        super().__init__(4, 2)

    def forward(self, rows):
        if self.training:
            time.sleep(float(os.environ.get("SECONDS_PER_BATCH", 0)))
        return super().forward(rows)


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(5, 2)

    def forward(self, rows, mask):
        return super().forward(rows * mask)


class Squeezed(nn.Linear):
    """Loses the batch dimension of a single row."""

    def forward(self, rows):
        return super().forward(rows).squeeze()


def lazy():
    return nn.LazyLinear(2)


def failing():
    raise ValueError("no such width")


def bigrams(reads=265, predicts=256):
    return nn.Embedding(reads, predicts)


class SqueezedBigrams(nn.Embedding):
    def __init__(self):
        super().__init__(265, 265)

    def forward(self, tokens):
        return super().forward(tokens).squeeze()


def recurrent():
    """Returns a tuple."""
    return nn.RNN(4, 2)
