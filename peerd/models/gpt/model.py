"""The GPT: embeddings, a stack of blocks, and an output layer tied to the token embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from peerd.models.gpt.blocks import Block, KeyValueCache, Shape, rotation_at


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
