"""What training minimises and what it reports. Everything is a sum, so batches add up exactly."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from peerd.api.reports import Metrics
from peerd.data.examples import IGNORED
from peerd.task.language import TextData
from peerd.task.schema import Task

MAX_EXPONENT = 700.0  # exp() of more would overflow


class Score(NamedTuple):
    loss: Tensor  # summed cross-entropy in nats, or summed squared error
    correct: int  # 0 for regression
    counted: int  # the targets that are not IGNORED
    objective: Tensor  # `loss` with label smoothing: the one to differentiate


def count_targets(targets: Tensor) -> int:
    return targets.numel() if targets.is_floating_point() else int((targets != IGNORED).sum())


def score(outputs: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Score:
    """Score logits (B, classes) or (B, T, vocab), or for float targets, values (B,)."""
    if targets.is_floating_point():
        loss = (outputs.float().reshape(targets.shape) - targets).square().sum()
        return Score(loss, 0, targets.numel(), loss)
    logits, targets = outputs.flatten(0, -2), targets.flatten()  # (N, classes), (N,)
    log_odds = functional.log_softmax(logits, dim=-1, dtype=torch.float32)
    objective = loss = functional.nll_loss(log_odds, targets, ignore_index=IGNORED, reduction="sum")
    if label_smoothing:
        uniform = -log_odds.mean(dim=-1)[targets != IGNORED].sum()
        objective = (1 - label_smoothing) * loss + label_smoothing * uniform
    return Score(loss, int((guesses(logits) == targets).sum()), count_targets(targets), objective)


def guesses(logits: Tensor) -> Tensor:
    """The likeliest class of each row."""
    if logits.device.type == "cpu" and logits.dtype == torch.float32:
        # Ten times as fast as torch's argmax, which is not vectorised.
        return torch.from_numpy(logits.detach().numpy().argmax(axis=-1))
    return logits.argmax(dim=-1)


@dataclass
class Tally:
    """Scores added up over any number of batches."""

    loss: float = 0.0
    correct: float = 0.0
    counted: float = 0.0
    samples: float = 0.0

    @classmethod
    def of(cls, scored: Score, samples: int) -> "Tally":
        return cls(scored.loss.item(), scored.correct, scored.counted, samples)

    def add(self, other: "Tally") -> None:
        self.loss += other.loss
        self.correct += other.correct
        self.counted += other.counted
        self.samples += other.samples

    def metrics(self, task: Task) -> Metrics:
        """Means over the counted targets; nothing where there were none."""
        if not self.counted:
            return {}
        metrics = {"loss": self.loss / self.counted, "samples": self.samples}
        if isinstance(task.data, TextData):
            metrics["perplexity"] = math.exp(min(metrics["loss"], MAX_EXPONENT))
            metrics["tokens"] = self.counted
        elif task.data is None or task.data.classes is None:
            return metrics
        return metrics | {"accuracy": self.correct / self.counted}


def finite(metrics: Metrics) -> Metrics:
    """JSON has no NaN and no infinity."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
