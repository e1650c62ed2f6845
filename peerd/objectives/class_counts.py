"""The counts that score classes or several labels, and their pooled figures. It needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from peerd.objectives.histograms import (
    area_interval,
    area_under_roc,
    histograms_shape,
    ranking_figures,
)
from peerd.privacy.small_cells import Counts, hide_confusion, hide_parts, is_small, shown

MAX_POOLED_CLASSES = 100  # with more, only the loss and the accuracy are pooled


def pooled_shapes(classes: int) -> dict[str, tuple[int, ...]]:
    """Of two classes only the second needs a histogram, since the first's is its mirror."""
    if classes > MAX_POOLED_CLASSES:
        return {}
    histograms = histograms_shape(1 if classes == 2 else classes)
    return {"confusion": (classes, classes), "histograms": histograms}


def class_headlines(
    counts: Mapping[str, Counts], samples: int, correct: int, min_cell: int
) -> dict[str, Any]:
    """The accuracy and the AUROC, which is the mean over the classes."""
    if not counts:
        tells = is_small(np.array([correct, samples - correct]), min_cell).any()
        return {"accuracy": None if tells else correct / samples}
    _, tells = hide_confusion(counts["confusion"], min_cell)
    figures = {"accuracy": None if tells else correct / samples}
    if counts["histograms"].sum(axis=2).min() < min_cell:
        return figures | {"auroc": None, "auroc_interval": None}
    return figures | _mean_area(counts["histograms"])


def _mean_area(histograms: Counts) -> dict[str, Any]:
    if not len(histograms):
        return {"auroc": None, "auroc_interval": None}
    # The areas' covariances are unknown. The mean of their errors bounds the error of the mean.
    area, error = np.mean(list(map(area_under_roc, histograms)), axis=0).tolist()
    return {"auroc": area, "auroc_interval": area_interval(area, error)}


def class_details(
    counts: Mapping[str, Counts], names: Sequence[str], min_cell: int
) -> dict[str, Any]:
    """With two classes, the curves are the second's and stand at the top. Else each has its own."""
    if not counts:
        return {}
    matrix, histograms = counts["confusion"], counts["histograms"]
    hidden, _ = hide_confusion(matrix, min_cell)
    support = shown(matrix.sum(axis=1), hide_parts(matrix.sum(axis=1), min_cell))
    classes: list[dict[str, Any]] = [
        {
            "name": name,
            "support": support[at],
            "recall": None if hidden[at, at] else _share(matrix[at, at], matrix[at]),
            "precision": None if hidden[:, at].any() else _share(matrix[at, at], matrix[:, at]),
        }
        for at, name in enumerate(names)
    ]
    figures = {"confusion": shown(matrix, hidden), "classes": classes}
    if len(names) == 2:
        curves = ranking_figures(histograms[0], min_cell, keep_half=not hidden.any())
        return curves | {"positive": names[1]} | figures
    for entry, histogram in zip(classes, histograms, strict=True):
        entry |= ranking_figures(histogram, min_cell)
        if entry["support"] is None:  # the curves' points would add up to it
            entry |= {"thresholds": [], "calibration": []}
    areas = [entry["auprc"] for entry in classes]
    return {"auprc": None if None in areas else sum(areas) / len(areas)} | figures


def label_headlines(histograms: Counts, min_cell: int) -> dict[str, Any]:
    """The AUROC, which is the mean over the labels that have enough of both answers."""
    return _mean_area(histograms[histograms.sum(axis=2).min(axis=1) >= min_cell])


def label_details(
    histograms: Counts, names: Sequence[str], samples: int, min_cell: int
) -> dict[str, Any]:
    labels = []
    for name, histogram in zip(names, histograms, strict=True):
        answers = np.append(histogram.sum(axis=1), samples - histogram.sum())  # no, yes, unknown
        no, yes, unknown = shown(answers, hide_parts(answers, min_cell))
        entry = {"name": name, "positives": yes, "known": None}
        if unknown is not None:
            entry["known"] = samples - unknown
        entry |= ranking_figures(histogram, min_cell)
        if None in (no, yes):  # the curves' points would add up to it
            entry |= {"thresholds": [], "calibration": []}
        labels.append(entry)
    areas: list[Any] = [entry["auprc"] for entry in labels if entry["auprc"] is not None]
    return {"auprc": sum(areas) / len(areas) if areas else None, "labels": labels}


def _share(part: int, parts: Counts) -> float | None:
    return float(part / parts.sum()) if parts.any() else None
