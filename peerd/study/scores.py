"""A round's scores over all sites' held-out samples: each site's terms, and their sum's figures.

The reals are the samples, the targets counted and their loss, and then the objective's other sums.
"""

from typing import TYPE_CHECKING

import numpy as np

from peerd.aggregation.totals import MAX_COUNTS, MAX_REALS, Totals
from peerd.errors import ConfigError, PeerdError
from peerd.objectives.class_counts import class_details, label_details
from peerd.study.headlines import (
    Figures,
    class_counts_in,
    cut_up,
    headline_scores,
    label_histograms_in,
    own_scores,
)
from peerd.task.schema import Task

if TYPE_CHECKING:
    from peerd.objectives.objective import Objective, Sums


def score_terms(objective: "Objective", sums: "Sums") -> Totals:
    """One site's terms, from its detailed sums."""
    reals, counts = (
        np.concatenate([[], *(np.ravel(sums[name]) for name in names)])
        for names in _pooled_names(objective)
    )
    if len(reals) > MAX_REALS or len(counts) > MAX_COUNTS:
        raise ConfigError(
            f"The task's scores take {len(reals):,} sums and {len(counts):,} counts, and at most "
            f"{MAX_REALS:,} and {MAX_COUNTS:,} can be pooled; remove study.evaluate."
        )
    return Totals(reals.tolist(), counts.astype(np.int64).tolist())


def pooled_scores(task: Task, totals: Totals, *, detailed: bool = True) -> Figures:
    """All of the objective's figures; without `detailed`, those that make a learning curve."""
    figures, min_cell = headline_scores(task, totals), task.study.min_cell
    if figures["loss"] is None:
        return figures
    if (counts := class_counts_in(task, totals)) is not None:
        names = getattr(task.data, "class_names", [])
        return figures | (class_details(counts, names, min_cell) if detailed else {})
    if (histograms := label_histograms_in(task, totals)) is not None:
        names, samples = getattr(task.data, "labels", []), totals.samples
        return figures | (label_details(histograms, names, samples, min_cell) if detailed else {})
    from peerd.objectives.choose import objective_for  # torch

    objective = objective_for(task)
    own = objective.finish_pooled(_as_sums(objective, totals), min_cell) | own_scores(task, totals)
    return figures | {key: own[key] for key in own if detailed or key in objective.headlines}


def _pooled_names(objective: "Objective") -> tuple[list[str], list[str]]:
    details = [name for name in objective.details if name not in objective.not_pooled]
    names = ["samples", "counted", "loss", *objective.running, *details]
    return [n for n in names if n not in objective.counts], list(objective.counts)


def _as_sums(objective: "Objective", totals: Totals) -> "Sums":
    sums, (reals, counts) = objective.sums(detailed=True), _pooled_names(objective)
    for names, values in ((reals, totals.reals), (counts, totals.counts)):
        parts = cut_up(values, {name: np.shape(sums[name]) for name in names})
        if parts is None:
            raise PeerdError("The pooled scores do not fit the task; use the sites' own peerd.")
        for name, part in parts.items():
            sums[name] = part
    return sums
