"""Continue a sequence one token at a time."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from peerd.errors import PeerdError
from peerd.models.gpt.model import Gpt

KEPT_SHARE = 0.75  # of a full context, when its oldest tokens make room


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
