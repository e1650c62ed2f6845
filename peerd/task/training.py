"""The task's [training] table: what a site does between two rounds."""

from typing import Literal

from peerd.membership.keys import sha256
from peerd.task.fields import Count, Fraction, Natural, NonNegative, Positive, Section


class Training(Section, frozen=True, kw_only=True):
    rounds: Count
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
    proximal: NonNegative = 0.0  # FedProx's mu
    seed: Natural = 0


def derive_seed(*parts: object) -> int:
    return int.from_bytes(sha256(repr(parts).encode())[:7])
