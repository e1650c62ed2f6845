"""The GPT: embeddings, a stack of blocks, and an output layer tied to the token embedding.

A block comes in two styles, and `generate` continues a sequence one token at a time.
Shapes: B batch, T time, C width, H heads, D = C / H.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from peerd.errors import PeerdError
from peerd.task.language import BlockStyle

NORM_EPSILON = 1e-5
ROTARY_BASE = 10_000.0

Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, (T, 1, 1, D)

KEPT_SHARE = 0.75  # of a full context, when its oldest tokens make room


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


def empty_embedding(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width))


class Gpt(nn.Module):
    """Its weights mean nothing until `initialise` or `load_state_dict` has run."""

    def __init__(
        self,
        shape: Shape,
        dropout: float = 0.0,
        layer_drop: float = 0.0,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.layer_drop = layer_drop
        self.gradient_checkpointing = gradient_checkpointing
        self.embedding = empty_embedding(shape.vocabulary, shape.width)
        self.positions = None if shape.modern else empty_embedding(shape.positions, shape.width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(shape, dropout) for _ in range(shape.layers))
        self.final_norm = shape.norm()

    def initialise(self) -> None:
        shape = self.shape
        for name, weight in self.named_parameters():
            if weight.dim() == 1:
                nn.init.constant_(weight, 0.0 if name.endswith("bias") else 1.0)
            elif name.endswith(("qkv.weight", "up.weight")):
                # GPT-2's fixed 0.02 leaves a narrow model nearly linear, and slow to start.
                nn.init.normal_(weight, std=shape.width**-0.5)
            elif name.endswith(("out.weight", "down.weight")):
                nn.init.normal_(weight, std=0.02 / (2 * shape.layers) ** 0.5)
            else:
                # With tied weights, a token's first logit for itself is about width x deviation.
                nn.init.normal_(weight, std=min(0.02, 2.5 / shape.width))

    def forward(self, tokens: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Logits (B, T, vocabulary), or (N, vocabulary) at the N places where `wanted` is true.

        With a large vocabulary the output layer is half of the work or more.
        """
        hidden = self.hidden(tokens)
        return self.logits(hidden if wanted is None else hidden[wanted])

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.embedding.weight)

    def hidden(self, tokens: Tensor, cache: list[KeyValueCache] | None = None) -> Tensor:
        """(B, T) to (B, T, C). With a cache, `tokens` follow those that it holds."""
        past = cache[0].length if cache else 0
        positions = torch.arange(past, past + tokens.shape[1], device=tokens.device)
        x: Tensor = self.embedding(tokens)
        rotation = None
        if self.positions is None:
            x = self.final_norm(x)  # it has no weights, so it serves here too
            rotation = rotation_at(positions, self.shape.width // self.shape.heads)
        else:
            x = x + self.positions(positions.expand_as(tokens))
        x = self.dropout(x)
        for index, block in enumerate(self.blocks):
            if self.skips(index):
                # Zero gradients rather than none, which data-parallel training and a model
                # whose only trained block is skipped both need.
                x = x + 0 * sum(weight.flatten()[0] for weight in block.parameters())
            elif self.gradient_checkpointing and self.training:
                x = checkpoint(block, x, rotation, None, use_reentrant=False)
            else:
                x = block(x, rotation, cache[index] if cache else None)
        result: Tensor = self.final_norm(x)
        return result

    def skips(self, index: int) -> bool:
        """Layer drop (Huang et al. 2016): block i of L, from 1, is skipped at a rate p * i / L."""
        chance = self.layer_drop * (index + 1) / self.shape.layers
        return self.training and chance > 0 and torch.rand(()).item() < chance

    def new_cache(self) -> list[KeyValueCache]:
        return [KeyValueCache(self.shape.positions) for _ in self.blocks]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 200
    temperature: float = 1.0  # 0 always takes the likeliest token
    top_k: int | None = None
    top_p: float = 1.0


def choose(logits: Tensor, sampling: Sampling, generator: torch.Generator | None) -> int:
    if logits.isnan().any() or not logits.max().isfinite():
        raise PeerdError("The model's output is not a number; load an earlier model.")
    if sampling.temperature == 0:
        return int(logits.argmax())
    logits, tokens = logits.cpu().double().topk(min(sampling.top_k or len(logits), len(logits)))
    chances = ((logits - logits[0]) / sampling.temperature).softmax(0)
    # The nucleus is the fewest likeliest tokens whose chances reach top_p (Holtzman et al. 2020).
    nucleus = chances[: int((chances.cumsum(0) < sampling.top_p).sum()) + 1]
    return int(tokens[torch.multinomial(nucleus, 1, generator=generator)])


@torch.no_grad()
def generate(
    model: Gpt,
    prompt: Sequence[int],
    sampling: Sampling,
    *,
    stops: Container[int] = (),
    generator: torch.Generator | None = None,
    cached: bool = True,
) -> Iterator[int]:
    model.eval()
    positions, device = model.shape.positions, model.embedding.weight.device
    context = list(prompt[-positions:])
    cache = model.new_cache() if cached else None
    for _ in range(sampling.max_tokens):
        if len(context) > positions:
            # Moving by one token would void the cache at every step.
            context = context[-int(positions * KEPT_SHARE) :]
            cache = model.new_cache() if cached else None
        unseen = torch.tensor([context[cache[0].length if cache else 0 :]], device=device)
        token = choose(model.logits(model.hidden(unseen, cache)[0, -1]), sampling, generator)
        if token in stops:
            return
        context.append(token)
        yield token
