"""A time until an event, which may be censored, learned by Cox's partial likelihood.

Cox (1972), "Regression models and life-tables", with ties as in Efron (1977), "The efficiency of
Cox's likelihood function for censored data". A sample is compared only with samples of its own
site, so the model is stratified by site.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from peerd.objectives.objective import Figures, Loss, Objective, Ranked, Sums, ratio
from peerd.task.data import Labelled
from peerd.task.schema import Task

MAX_RISK_GAP = 600.0  # below the largest risk; a hazard that is smaller still would round to zero


class Survival(Objective):
    """The output is a risk: the logarithm of a relative hazard. Targets are (time, event)."""

    details = dict.fromkeys(("events", "pairs", "concordant"), ())
    headlines = ("samples", "events", "loss", "concordance")
    compared_by, higher_is_better = "concordance", True
    predicted = "risk"
    compares_samples = True

    @classmethod
    def applies(cls, task: Task) -> bool:
        return isinstance(task.data, Labelled) and task.data.predicts("time")

    def targets(self, labels: Tensor) -> Tensor:
        return labels.double()

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        loss = RiskSets.of(targets).loss(outputs.double()).float()
        return Loss(loss, loss)

    def add_details(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        times, events = targets.cpu().numpy().T
        concordant, pairs = count_pairs(times, events > 0, outputs.double().cpu().numpy())
        sums["events"] += events.sum()
        sums["pairs"] += pairs
        sums["concordant"] += concordant

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        return super().finish(sums) | {
            "events": int(sums["events"]),
            "concordance": ratio(sums["concordant"], sums["pairs"]),
        }

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        return {"kind": "risk"}


class RiskSets(NamedTuple):
    """For each event, the samples that it is compared with: those whose time is not earlier.

    The k-th latest time of an event has two bins: 2k for the censored samples that are last at
    risk then, and 2k + 1 for its events. So a risk set is a running sum of bins.
    """

    bins: Tensor  # (samples,)
    events: Tensor  # (samples,) bool
    gone: Tensor  # (events,) Efron's share of the tied events that no longer counts as at risk

    @classmethod
    def of(cls, targets: Tensor) -> Self:
        times, events = -targets[:, 0], targets[:, 1] > 0
        latest_first, own, tied = times[events].unique(return_inverse=True, return_counts=True)
        ranks = own.argsort(stable=True).argsort() - (tied.cumsum(0) - tied)[own]
        bins = 2 * torch.searchsorted(latest_first, times) + events
        return cls(bins, events, ranks.double() / tied[own])

    def totals(self, parts: Iterable[tuple[slice, Tensor]], width: int) -> Tensor:
        """(events, width): each risk set's sum of the samples' values, which come in parts."""
        binned = self.gone.new_zeros(int(self.bins.max()) + 1, width)
        for part, values in parts:
            binned.index_add_(0, self.bins[part], values)
        own = self.bins[self.events]
        return binned.cumsum(0)[own] - self.gone[:, None] * binned[own]

    def total_hazards(self, hazards: Tensor) -> Tensor:
        return self.totals([(slice(None), hazards[:, None])], 1)

    @staticmethod
    def relative(risks: Tensor) -> Tensor:
        return (risks - risks.detach().max()).clamp(min=-MAX_RISK_GAP)

    def loss(self, risks: Tensor) -> Tensor:
        """The negative logarithm of the partial likelihood."""
        risks = self.relative(risks)
        return (self.total_hazards(risks.exp())[:, 0].log() - risks[self.events]).sum()


def count_pairs(
    times: NDArray[Any], events: NDArray[np.bool_], risks: NDArray[Any]
) -> tuple[float, float]:
    """Of the pairs in which one sample is known to have had its event first: in how many it has
    the higher risk, a tie counting as half, and how many there are (Harrell and others 1982).
    """
    order = np.lexsort((events, -times))  # the latest first, and the censored before their ties
    times, events, ranks = -times[order], events[order], np.unique(risks, return_inverse=True)[1]
    ranks, censored = ranks[order], np.r_[0, np.cumsum(~events)]
    first, end = (np.searchsorted(times, times[events], side) for side in ("left", "right"))
    later = first + censored[end] - censored[first]  # so many outlived each event
    # That prefix is one block for each bit of its length, and each block is searched sorted.
    size, doubled = len(ranks), 0
    for bit in range(size.bit_length()):
        keys, has = np.sort((np.arange(size) >> bit) * size + ranks), (later >> bit) & 1 == 1
        blocks = (later[has] >> bit) - 1
        for side in ("left", "right"):
            found = np.searchsorted(keys, blocks * size + ranks[events][has], side)
            doubled += int((found - (blocks << bit)).sum())
    return doubled / 2, float(later.sum())
