"""A transformer block in two styles. Shapes: B batch, T time, C width, H heads, D = C / H."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peerd.task.language import BlockStyle

NORM_EPSILON = 1e-5
ROTARY_BASE = 10_000.0

Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, (T, 1, 1, D)


@dataclass(frozen=True)
class Shape:
    style: BlockStyle
    layers: int
    heads: int
    width: int
    vocabulary: int
    positions: int

    @property
    def modern(self) -> bool:
        return self.style == "modern"

    def norm(self) -> nn.Module:
        if self.modern:
            return nn.RMSNorm(self.width, NORM_EPSILON, elementwise_affine=False)
        return nn.LayerNorm(self.width, NORM_EPSILON)


class KeyValueCache:
    """One block's keys and values of the tokens so far, (B, H, positions, D) each."""

    def __init__(self, positions: int) -> None:
        self.positions = positions
        self.length = 0
        self.keys = self.values = torch.empty(0)

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        batch, heads, time, depth = keys.shape
        if not self.length:
            self.keys = keys.new_empty(batch, heads, self.positions, depth)
            self.values = torch.empty_like(self.keys)
        self.keys[:, :, self.length : self.length + time] = keys
        self.values[:, :, self.length : self.length + time] = values
        self.length += time
        return self.keys[:, :, : self.length], self.values[:, :, : self.length]


def rotation_at(positions: Tensor, depth: int) -> Rotation:
    steps = torch.arange(0, depth, 2, device=positions.device, dtype=torch.float32)
    angles = (positions[:, None] * ROTARY_BASE ** (-steps / depth))[:, None, None]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([sin, -sin], -1)


class Attention(nn.Module):
    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, dropout
        self.qkv = nn.Linear(shape.width, 3 * shape.width, bias=not shape.modern)
        self.out = nn.Linear(shape.width, shape.width, bias=not shape.modern)

    def forward(self, x: Tensor, rotation: Rotation | None, cache: KeyValueCache | None) -> Tensor:
        qk, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).split([2, 1], 2)  # (B, T, _, H, D)
        if rotation is not None:
            cos, sin = rotation
            depth = qk.shape[-1]
            qk = qk * cos + qk.roll(depth // 2, -1) * sin
            qk = F.rms_norm(qk, (depth,), eps=NORM_EPSILON).to(v.dtype)
        q, k, v = (part.transpose(1, 2) for part in (*qk.unbind(2), v.squeeze(2)))  # (B, H, T, D)
        mask = None
        if cache is not None:
            past = cache.length
            k, v = cache.extend(k, v)
            if past:  # is_causal would line the new queries up with the oldest keys
                mask = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(past)
        mixed = F.scaled_dot_product_attention(
            q, k, v, mask, self.dropout if self.training else 0.0, is_causal=mask is None
        )
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.modern = shape.modern
        self.up = nn.Linear(shape.width, 4 * shape.width, bias=not shape.modern)
        self.down = nn.Linear(4 * shape.width, shape.width, bias=not shape.modern)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(self.activation(self.up(x)))
        return result

    def activation(self, x: Tensor) -> Tensor:
        if self.modern:
            return F.relu(x).square()
        if self.training:
            return F.gelu(x, approximate="tanh")
        # The same function as GPT-2 spells it. The fused one is faster but rounds differently,
        # which moves a pretrained model's logits by up to 1e-4.
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))))


class Block(nn.Module):
    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.attention_norm = shape.norm()
        self.attention = Attention(shape, dropout)
        self.mlp_norm = shape.norm()
        self.mlp = Mlp(shape)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, rotation: Rotation | None, cache: KeyValueCache | None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), rotation, cache))
        result: Tensor = x + self.dropout(self.mlp(self.mlp_norm(x)))
        return result
