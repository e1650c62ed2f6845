"""A round's scores over all sites' held-out samples: each site's terms, and their sum's figures.

The reals are the samples, the targets counted and their loss, and then the objective's other sums.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from peerd.aggregation.totals import MAX_COUNTS, MAX_REALS, Totals
from peerd.errors import ConfigError, PeerdError
from peerd.objectives.class_counts import class_details, class_headlines, pooled_shapes
from peerd.privacy.small_cells import Counts
from peerd.task.schema import Task

if TYPE_CHECKING:
    from peerd.objectives.objective import Objective, Sums

Figures = dict[str, Any]  # a figure that is hidden or undefined is None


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


def headline_scores(task: Task, totals: Totals) -> Figures:
    """The samples and the loss, and for classes the accuracy and the AUROC. It loads no torch."""
    min_cell = task.study.min_cell
    if totals.samples < min_cell or totals.reals[1] < 1:
        return {"samples": None if totals.samples else 0, "loss": None}
    figures: Figures = {"samples": totals.samples, "loss": totals.reals[2] / totals.reals[1]}
    if (counts := _class_counts(task, totals)) is not None:
        figures |= class_headlines(counts, totals.samples, round(totals.reals[3]), min_cell)
    return figures


def pooled_scores(task: Task, totals: Totals, *, detailed: bool = True) -> Figures:
    """All of the objective's figures; without `detailed`, those that make a learning curve."""
    figures, min_cell = headline_scores(task, totals), task.study.min_cell
    if figures["loss"] is None:
        return figures
    if (counts := _class_counts(task, totals)) is not None:
        names = getattr(task.data, "class_names", [])
        return figures | (class_details(counts, names, min_cell) if detailed else {})
    from peerd.objectives.choose import objective_for  # torch

    objective = objective_for(task)
    own = objective.finish_pooled(_as_sums(objective, totals), min_cell)
    return figures | {key: own[key] for key in own if detailed or key in objective.headlines}


def _pooled_names(objective: "Objective") -> tuple[list[str], list[str]]:
    details = [name for name in objective.details if name not in objective.not_pooled]
    names = ["samples", "counted", "loss", *objective.running, *details]
    return [n for n in names if n not in objective.counts], list(objective.counts)


def _as_sums(objective: "Objective", totals: Totals) -> "Sums":
    sums, (reals, counts) = objective.sums(detailed=True), _pooled_names(objective)
    for names, values in ((reals, totals.reals), (counts, totals.counts)):
        parts = _cut(values, {name: np.shape(sums[name]) for name in names})
        if parts is None:
            raise PeerdError("The pooled scores do not fit the task; use the sites' own peerd.")
        for name, part in parts.items():
            sums[name] = part
    return sums


def _class_counts(task: Task, totals: Totals) -> dict[str, Counts] | None:
    """None unless each sample has one class: only then do the totals have this layout."""
    classes = len(getattr(task.data, "class_names", ()))
    is_plain = classes and len(totals.reals) >= 4 and (totals.counts or len(totals.reals) == 4)
    return _cut(totals.counts, pooled_shapes(classes)) if is_plain else None


def _cut(values: list[Any], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any] | None:
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    if ends[-1] != len(values):
        return None
    parts = np.split(np.array(values), ends[1:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=False)}
