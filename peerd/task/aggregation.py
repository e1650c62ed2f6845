"""The task's [aggregation] table: how updates become the next shared model."""

from typing import Annotated, Literal

from msgspec import Meta

from peerd.task.fields import Fraction, Positive, Section


class Outer(Section, frozen=True, kw_only=True):
    """SGD with Nesterov momentum on the mean update."""

    learning_rate: Positive = 0.7
    momentum: Fraction = 0.9


class Aggregation(Section, frozen=True, kw_only=True):
    kind: Literal["secure", "mean", "robust"] = "secure"
    min_peers: Annotated[int, Meta(ge=1)] = 3
    weights: Literal["samples", "equal"] = "samples"
    bits: Literal[16, 32] = 32
    hub: str | None = None  # the hub's seat name, in the federated scheme
    trim: Annotated[float, Meta(gt=0, lt=0.5)] = 0.3  # robust: the share dropped at each end
    max_update: Positive | None = None  # a mean that moves a parameter further is refused
    straggler_seconds: Positive = 60.0
    stall_seconds: Positive = 30.0
    outer: Outer | None = None
