"""The pooled scores that can be read without the objective, and so without torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from peerd.aggregation.totals import Totals
from peerd.objectives.class_counts import class_headlines, label_headlines, pooled_shapes
from peerd.objectives.histograms import histograms_shape
from peerd.privacy.small_cells import Counts, is_small
from peerd.task.schema import Task

Figures = dict[str, Any]  # a figure that is hidden or undefined is None


def headline_scores(task: Task, totals: Totals) -> Figures:
    """The samples and the loss, and for classes and labels the AUROC, and a site's own scores."""
    min_cell = task.study.min_cell
    if totals.samples < min_cell or totals.reals[1] < 1:
        return {"samples": None if totals.samples else 0, "loss": None}
    figures: Figures = {"samples": totals.samples, "loss": totals.reals[2] / totals.reals[1]}
    if (counts := class_counts_in(task, totals)) is not None:
        figures |= class_headlines(counts, totals.samples, round(totals.reals[3]), min_cell)
    if (histograms := label_histograms_in(task, totals)) is not None:
        figures |= label_headlines(histograms, min_cell)
    return figures | own_scores(task, totals)


def own_scores(task: Task, totals: Totals) -> Figures:
    """Means of the last sums. A whole sum may count samples, so it is hidden as a count is."""
    names, samples = task.objective.scores if task.objective else (), totals.samples

    def mean(total: float) -> float | None:
        tells = total % 1 == 0 and is_small(min(total, samples - total), task.study.min_cell)
        return None if tells else total / samples

    last = totals.reals[len(totals.reals) - len(names) :]
    return dict(zip(names, map(mean, last), strict=False))


def label_histograms_in(task: Task, totals: Totals) -> Counts | None:
    labels = getattr(task.data, "labels", None)
    parts = cut_up(totals.counts, {"all": histograms_shape(len(labels))}) if labels else None
    return parts["all"] if parts else None


def class_counts_in(task: Task, totals: Totals) -> dict[str, Counts] | None:
    """None unless each sample has one class: only then do the totals have this layout."""
    classes = len(getattr(task.data, "class_names", ()))
    if task.objective and task.objective.outputs:
        return None
    reals = len(totals.reals) - len(task.objective.scores if task.objective else ())
    is_plain = classes and reals >= 4 and (totals.counts or reals == 4)
    return cut_up(totals.counts, pooled_shapes(classes)) if is_plain else None


def cut_up(values: list[Any], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any] | None:
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    if ends[-1] != len(values):
        return None
    parts = np.split(np.array(values), ends[1:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=False)}
