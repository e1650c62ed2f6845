"""LoRA (Hu et al. 2021): a frozen linear layer plus a trained product of two thin matrices."""

import hashlib
import math
from fnmatch import fnmatchcase

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peerd.errors import ConfigError
from peerd.task.language import Lora


class LoraLinear(nn.Module):
    """Computes with weight + scale * lora_b @ lora_a. The base's tensors keep their names."""

    def __init__(self, base: nn.Linear, settings: Lora, seed: str) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self.scale = settings.alpha / settings.rank
        first = first_factor(settings.rank, base.in_features, seed)
        self.lora_a = nn.Parameter(first, requires_grad=not settings.freeze_first)
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, settings.rank))

    def forward(self, x: Tensor) -> Tensor:
        change = F.linear(F.linear(x, self.lora_a) * self.scale, self.lora_b)
        return F.linear(x, self.weight, self.bias) + change

    def merged_weight(self) -> Tensor:
        return self.weight + self.scale * self.lora_b @ self.lora_a


def first_factor(rank: int, inputs: int, seed: str) -> Tensor:
    """Uniform within 1 / sqrt(inputs), with the same bits on every CPU.

    A frozen factor is never sent, and torch's generators differ between CPUs. So this uses
    hashed integers and one correctly rounded multiplication.
    """
    stream = hashlib.shake_128(seed.encode()).digest(2 * rank * inputs)
    integers = np.frombuffer(stream, "<i2").reshape(rank, inputs)
    return torch.from_numpy(integers.astype(np.float32) * np.float32(2**-15 / math.sqrt(inputs)))


def add_adapters(model: nn.Module, settings: Lora, seed: int) -> None:
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    chosen: set[str] = set()
    for pattern in settings.targets:
        names = {n for n in layers if fnmatchcase(n, pattern) or fnmatchcase(n, f"*.{pattern}")}
        if not names:
            raise ConfigError(
                f'model.lora.targets has "{pattern}", which matches no layer; each blocks.N has '
                "attention.qkv, attention.out, mlp.up and mlp.down."
            )
        chosen |= names
    for name in chosen:
        model.set_submodule(name, LoraLinear(layers[name], settings, f"{seed}:{name}"))


def adapters(model: nn.Module) -> dict[str, LoraLinear]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, LoraLinear)}
