"""The task's [privacy] table: differential privacy."""

import math
from collections.abc import Iterator, Set
from typing import Annotated, Any, Literal

from msgspec import Meta

from peerd.task.fields import Complaint, Count, Section, unused
from peerd.task.model import ExternalModel

# A target epsilon keeps this share of the rounds in hand, for updates that were paid for and lost.
SPARE_ROUNDS = 0.05


class Privacy(Section, frozen=True, kw_only=True):
    unit: Literal["site", "record"]
    # The largest L2 norm of a round's update (site) or of one record's gradient (record).
    radius: Annotated[float, Meta(ge=1e-9, le=1e9)]
    noise_multiplier: Annotated[float, Meta(ge=1e-6, le=1e6)] | None = None
    epsilon: Annotated[float, Meta(ge=0.05, le=1e9)] | None = None
    delta: Annotated[float, Meta(ge=1e-15, le=0.1)] = 1e-5
    # Above 1, each site adds only its share of the noise, and relies on the others for the rest.
    honest_members: Count = 1

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if self.noise_multiplier is None and self.epsilon is None:
            yield "", "does not say how much noise to add; set epsilon or noise_multiplier"
        if self.noise_multiplier is not None:
            yield from unused(["epsilon"], given, "beside noise_multiplier")
        if (bits := task.aggregation.bits) != 32:
            yield (
                "",
                f"needs more precision than aggregation.bits = {bits} has; remove that setting",
            )
        if task.aggregation.rank is not None:
            cause = "its rounding and cutting could take the noise away"
            yield "", f"cannot go with aggregation.rank: {cause}; remove that setting"
        if getattr(task.model, "norm", None) == "batch":
            yield "", 'cannot cover the statistics of BatchNorm; set model.norm = "group"'
        if self.unit == "record":
            yield from unused(["honest_members"], given, 'with unit = "record"')
            yield from _record_complaints(task)
        elif self.honest_members > 1 and not task.secure:
            yield "honest_members", "needs secure aggregation to hide each share; remove it"
        elif self.honest_members > task.min_peers:
            yield "honest_members", f"is above min_peers; set it to {task.min_peers} or less"
        elif self.honest_members > 1 and task.aggregation.max_update is not None:
            # Cutting a share would lose its noise, and not cutting it would get the mean refused.
            yield "honest_members", "cannot go with aggregation.max_update; remove one of them"


def _record_complaints(task: Any) -> Iterator[Complaint]:
    if isinstance(task.model, ExternalModel):
        yield "unit", 'cannot be "record" in a script of your own; use "site" or a custom model'
    if getattr(task.data, "time", None) is not None:
        yield "unit", 'cannot be "record" in survival, whose loss compares records; use "site"'
    if task.aggregation.overlap:
        cause = "later steps would build on steps that were never paid for"
        yield "unit", f'cannot be "record" with aggregation.overlap: {cause}; remove that setting'
    if task.training.round_seconds is not None:
        yield "unit", 'is "record", which pays by the step; use round_steps for round_seconds'
    if task.training.precision != "float32":
        yield "unit", 'is "record", which clips in float32; remove training.precision'


def paid_rounds(rounds: int) -> int:
    """How many updates a target epsilon must pay for."""
    return rounds + math.ceil(rounds * SPARE_ROUNDS)
