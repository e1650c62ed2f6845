"""The task's [aggregation] table: how updates become the next shared model."""

from collections.abc import Iterator, Set
from typing import Annotated, Any, Literal

from msgspec import Meta

from peerd.membership.seats import MAX_ROSTER
from peerd.task.fields import Complaint, Fraction, Positive, Section, only_read, unused
from peerd.task.linear import EXACT, LinearModel

FEWEST_PEERS = {"secure": 3, "mean": 2, "robust": 3}
MAX_RANK = 256  # above it, a product with the basis would no longer be exact
# The keys that say who takes part in a sum, and not what becomes of an update.
OF_THE_ROSTER = {"kind", "min_peers", "required", "hub", "straggler_seconds", "stall_seconds"}


class Outer(Section, frozen=True, kw_only=True):
    """SGD with Nesterov momentum on the mean update."""

    learning_rate: Positive = 0.7
    momentum: Fraction = 0.9


class Aggregation(Section, frozen=True, kw_only=True):
    kind: Literal["secure", "mean", "robust"] = "secure"
    min_peers: Annotated[int, Meta(ge=1)] = 3
    required: tuple[str, ...] = ()  # names of the sites without which no round goes ahead
    weights: Literal["samples", "equal"] = "samples"
    bits: Literal[8, 16, 32] = 32
    rank: Annotated[int, Meta(ge=1, le=MAX_RANK)] | None = None  # at which matrices travel
    overlap: bool = False  # sites train on during the exchange
    hub: str | None = None  # the hub's seat name, in the federated scheme
    trim: Annotated[float, Meta(gt=0, lt=0.5)] = 0.3  # robust: the share dropped at each end
    max_update: Positive | None = None  # a mean that moves a parameter further is refused
    straggler_seconds: Positive = 60.0
    stall_seconds: Positive = 30.0
    outer: Outer | None = None

    @property
    def carries_work(self) -> bool:
        """Whether a site's own weights hold work that is not in the head when a round ends."""
        return self.bits == 8 or self.rank is not None or self.overlap

    @property
    def sliced(self) -> bool:
        """Whether members own slices, and so may own larger or smaller ones."""
        return self.hub is None and self.kind != "robust"

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if isinstance(task.model, LinearModel):
            yield from only_read(OF_THE_ROSTER, given, EXACT)
            if self.kind == "robust":
                yield "kind", 'trims updates, and a "linear" model needs whole sums; remove it'
        if task.scheme == "local":
            # These values say what one site does anyway; any other would promise more.
            true = {"min_peers": self.min_peers == 1, "kind": self.kind == "mean"}
            read = {"outer", "max_update", *filter(true.get, true)}
            yield from only_read(read, given, 'with scheme = "local"')
            return
        if task.scheme != "federated":
            yield from unused(["hub"], given, 'unless scheme is "federated"')
        elif not (self.hub or "").strip():
            yield "hub", "is empty; give the name of the hub's seat"
        if self.kind != "robust":
            yield from unused(["trim"], given, 'unless kind is "robust"')
        else:
            if self.bits != 32:
                yield from unused(["bits"], given, 'with kind = "robust"')
            if self.rank is not None:
                yield "rank", 'cannot go with kind = "robust", which trims whole updates; remove it'
            if self.weights == "samples":
                yield from unused(
                    ["weights"], given, 'with kind = "robust", which weighs sites equally'
                )
        yield from self._slow_link_complaints(task)
        if self.min_peers < (fewest := FEWEST_PEERS[self.kind]):
            if self.min_peers == 1:
                instead = 'scheme = "local" for one site'
            else:
                instead = 'kind = "mean", which is not private, for two sites'
            needs = f'is too low for kind = "{self.kind}"'
            yield "min_peers", f"{needs}; set {fewest} or more, or use {instead}"
        if not all(name.strip() for name in self.required):
            yield "required", "lists an empty name; give the sites' names as they were invited"
        elif len(set(self.required)) < len(self.required):
            yield "required", "lists a name twice; remove one"
        elif self.hub in self.required:
            yield "required", "lists the hub, which trains nothing and is always needed; remove it"
        elif len(self.required) > MAX_ROSTER:
            yield "required", f"is more than a round can hold; list {MAX_ROSTER} sites or fewer"
        if self.min_peers > MAX_ROSTER:
            yield "min_peers", f"is more than a round can hold; set {MAX_ROSTER} or less"

    def _slow_link_complaints(self, task: Any) -> Iterator[Complaint]:
        if task.training.rounds == 1:
            if self.rank is not None:
                yield "rank", "has no effect in a single round, as the last goes whole; remove it"
            if self.overlap:
                yield "overlap", "has no effect in a single round, as nothing follows; remove it"
        if self.rank is None:
            return
        if self.max_update is not None:
            cause = "the last round brings what many rounds have left, and would be refused"
            yield "rank", f"cannot go with max_update: {cause}; remove one of them"
        if getattr(task.model, "fine_tune", None) == "lora" and self.rank >= task.model.lora.rank:
            adapters = f"adapters of rank {task.model.lora.rank}, which go whole"
            yield "rank", f"has no effect on {adapters}; remove it, or set a lower one"
