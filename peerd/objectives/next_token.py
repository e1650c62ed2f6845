"""The next token at each place in a text, learned by cross-entropy."""

import math

import torch
from torch import Tensor, nn

from peerd.api.reports import Metrics
from peerd.data.examples import IGNORED
from peerd.errors import ConfigError, printable
from peerd.objectives.classes import CrossEntropy
from peerd.objectives.objective import Figures, Ranked, Sums
from peerd.task.language import TextData
from peerd.task.schema import Task
from peerd.task.transformers import TunedModel

MAX_EXPONENT = 700.0  # exp() of more would overflow


class NextToken(CrossEntropy):
    """Inputs and targets are (B, T), and outputs (B, T, vocabulary). Every token weighs alike."""

    expected = "one row of logits for each token"
    headlines = ("samples", "tokens", "loss", "perplexity", "accuracy")
    no_predictions = "is a language model; use `peerd generate`"

    @classmethod
    def applies(cls, task: Task) -> bool:
        return isinstance(task.data, TextData)

    def outputs(self, model: nn.Module, inputs: Tensor) -> Tensor:
        outputs, vocabulary = self.call(model, inputs), self.examples.vocabulary
        logits = outputs.shape[-1] if outputs.dim() else 1
        outputs = self.shaped(outputs, (*inputs.shape, logits))
        if logits < vocabulary:  # special tokens are rare, so it would fail only much later
            raise ConfigError(
                f"The model gives {logits} logits for a token, and the tokenizer has "
                f"{vocabulary} with its special ones; make the model read and predict them all."
            )
        return outputs

    def scored_outputs(
        self, model: nn.Module, inputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits cost most, so peerd's own kinds give only those (N, vocabulary) that count."""
        if isinstance(self.task.model, TunedModel) and not (wanted := targets != IGNORED).all():
            return self.call(model, inputs, wanted), targets[wanted]
        return super().scored_outputs(model, inputs, targets)

    def call(self, model: nn.Module, inputs: Tensor, *more: Tensor) -> Tensor:
        try:
            return super().call(model, inputs, *more)
        except IndexError as error:
            if not (vocabulary := self.examples.vocabulary):
                raise
            raise ConfigError(
                f"The model cannot read this text ({printable(str(error))}); make it read "
                f"{inputs.shape[1]} positions, and the tokenizer's {vocabulary} tokens with its "
                "special ones."
            ) from None

    def record_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A record's loss is the mean over its own tokens."""
        tokens = (targets != IGNORED).sum(dim=1).clamp(min=1)  # (B,)
        rows = [self.loss(*row).minimised for row in zip(outputs, targets, strict=True)]
        return (torch.stack(rows) / tokens).sum()

    def metrics(self, sums: Sums) -> Metrics:
        metrics = super().metrics(sums)
        perplexity = math.exp(min(metrics["loss"], MAX_EXPONENT))
        accuracy = metrics.pop("accuracy")  # shown last
        return metrics | {"perplexity": perplexity, "tokens": sums["counted"], "accuracy": accuracy}

    def pace(self, sums: Sums, seconds: float, seen: int) -> Metrics:
        return {"tokens_per_second": sums["counted"] / seconds, "tokens_seen": seen}

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        perplexity = self.metrics(sums)["perplexity"]
        return super().finish(sums) | {"tokens": int(sums["counted"]), "perplexity": perplexity}
