"""The task's [training] table: what a site does between two rounds."""

from collections.abc import Iterator, Set
from typing import Any, Literal

from peerd.membership.keys import sha256
from peerd.task.data import Labelled
from peerd.task.fields import (
    Complaint,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Section,
    only_read,
    unused,
)
from peerd.task.linear import EXACT, LinearModel
from peerd.task.model import ExternalModel


class Training(Section, frozen=True, kw_only=True):
    rounds: Count
    patience: Count | None = None  # rounds without a lower pooled loss, after which all stop
    # At most one of these three; one epoch if none is given.
    round_epochs: Count | None = None
    round_steps: Count | None = None
    round_seconds: Positive | None = None
    batch_size: Count = 32
    gradient_accumulation: Count = 1
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    learning_rate: Positive = 0.001
    min_learning_rate: NonNegative | None = None  # the floor of a cosine decay; none without it
    warmup_steps: Natural = 0
    momentum: Fraction = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = None
    ortho_grad: bool = False
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    loss_scale: Positive | None = None  # the first scale; float16 scales the loss even without it
    tensor_statistics: bool = False
    label_smoothing: Fraction = 0.0
    class_weights: Literal["balanced"] | list[Positive] | None = None
    proximal: NonNegative = 0.0  # FedProx's mu
    seed: Natural = 0

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if isinstance(task.model, ExternalModel):
            yield from only_read(
                {"rounds"}, given, "with an external model, whose script trains it"
            )
        if isinstance(task.model, LinearModel):
            yield from only_read({"rounds"}, given, EXACT)
        if self.patience and not task.study.evaluate:
            yield "patience", "goes by the pooled loss; set evaluate = true under [study]"
        bounds = [key for key in given if key in ("round_epochs", "round_steps", "round_seconds")]
        if len(bounds) > 1:
            yield bounds[1], f"and {bounds[0]} both set the length of a round; keep one"
        other = "betas" if self.optimizer == "sgd" else "momentum"
        yield from unused([other], given, f'with the optimizer "{self.optimizer}"')
        if isinstance(task.data, Labelled) and task.data.predicts("time") and self.batch_size < 2:
            yield (
                "batch_size",
                "is too small, as survival compares a batch's samples; raise it",
            )
        if (self.min_learning_rate or 0) > self.learning_rate:
            yield "min_learning_rate", f"is above learning_rate; set {self.learning_rate} or less"
        if isinstance(task.data, Labelled) and task.data.classes is None:
            yield from unused(["label_smoothing"], given, "on a task without classes")
        if self.class_weights is not None:
            yield from (("class_weights", why) for why in self._weights_complaints(task))

    def _weights_complaints(self, task: Any) -> Iterator[str]:
        data = task.data
        names = (data.class_names or data.labels) if isinstance(data, Labelled) else None
        if not names:
            yield "has no effect without data.classes or data.labels; remove it"
        elif isinstance(self.class_weights, list) and len(self.class_weights) != len(names):
            each = "label" if data.labels else "class"
            yield f"needs {len(names)} numbers; give one for each {each}, in their order"
        elif self.class_weights == "balanced" and task.privacy is not None:
            yield (
                'is "balanced", which sums exact counts that [privacy] does not cover; '
                "give the weights as numbers"
            )


def derive_seed(*parts: object) -> int:
    return int.from_bytes(sha256(repr(parts).encode())[:7])
