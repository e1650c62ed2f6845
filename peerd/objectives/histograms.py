"""AUROC, AUPRC and curves from histograms of log odds, which add up over batches and sites.

A histogram is (2, bins): the negative samples and then the positive ones, by rising score. Samples
in one bin count as tied. This file needs no torch.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.privacy.small_cells import Counts, safe_cuts

Floats = NDArray[np.float64]

Z_95 = 1.959963984540054
CALIBRATION_GROUPS = 10
MAX_BINS, MAX_CELLS = 4096, 8200  # of one label, and of all labels' histograms together
MIN_BINS = 256
# Bins are even near log odds of 0, where a young model's scores crowd, and grow with the distance.
EVEN_LOG_ODDS, MAX_LOG_ODDS = 0.25, 60.0

_TAIL = [digit / 10**power for power in (6, 5, 4, 3) for digit in (1, 2, 5)]
# The probabilities at which curves may have a point. Each is the edge of a bin.
THRESHOLDS = [*_TAIL, *(n / 100 for n in range(1, 100)), *(round(1 - p, 6) for p in _TAIL[::-1])]
_THRESHOLD_LOG_ODDS = np.array([math.log(p / (1 - p)) for p in THRESHOLDS])


def histograms_shape(labels: int) -> tuple[int, int, int]:
    return labels, 2, max(MIN_BINS, min(MAX_BINS, MAX_CELLS // (4 * labels) * 2))


@functools.cache
def _edges(bins: int) -> Floats:
    reach = math.asinh(MAX_LOG_ODDS / EVEN_LOG_ODDS)
    spread = EVEN_LOG_ODDS * np.sinh(np.linspace(-reach, reach, bins - 1 - len(THRESHOLDS)))
    return np.sort(np.concatenate([spread, _THRESHOLD_LOG_ODDS]))


def add_samples(
    histograms: NDArray[Any], log_odds: NDArray[Any], positive: NDArray[Any], known: Any = True
) -> None:
    """`histograms` is (labels, 2, bins), and the others are (samples, labels)."""
    bins = np.searchsorted(_edges(histograms.shape[-1]), log_odds)
    np.add.at(histograms, (np.arange(len(histograms)), positive.astype(np.intp), bins), known)


def area_under_roc(histogram: Counts) -> tuple[float, float]:
    """The area, and its standard error by DeLong et al. 1988. Both kinds of sample must occur."""
    sizes = histogram.sum(axis=1)
    shares = histogram / sizes[:, None]
    below = shares.cumsum(axis=1) - shares / 2
    placements = np.array([1 - below[1], below[0]])  # the share of the other kind that it beats
    area = float(shares[1] @ placements[1])
    variances = (shares * (placements - area) ** 2).sum(axis=1) / np.maximum(sizes - 1, 1)
    return area, math.sqrt(variances.sum())


def area_interval(area: float, error: float) -> list[float] | None:
    """At 95%, on the scale of log odds, so that it stays between 0 and 1."""
    if not (1e-12 < area < 1 - 1e-12 and error):
        return None
    centre, reach = math.log(area / (1 - area)), Z_95 * error / (area * (1 - area))
    return _probability(np.array([centre - reach, centre + reach])).tolist()  # type: ignore[no-any-return]


def average_precision(histogram: Counts) -> float:
    """The area under the precision-recall curve, in steps, as scikit-learn has it."""
    negatives, positives = histogram[:, ::-1]
    precisions = positives.cumsum() / np.maximum((negatives + positives).cumsum(), 1)
    return float(positives @ precisions / positives.sum())


def ranking_figures(histogram: Counts, min_cell: int, *, keep_half: bool = False) -> dict[str, Any]:
    """All that one label's histogram tells, with no small count in it or between its points.

    With `keep_half` the curves are cut at a probability of 0.5, as a confusion matrix is.
    """
    if histogram.sum(axis=1).min() < min_cell:
        areas = dict.fromkeys(("auroc", "auroc_interval", "auprc"))
        return areas | {"thresholds": [], "calibration": []}
    area, error = area_under_roc(histogram)
    return {
        "auroc": area,
        "auroc_interval": area_interval(area, error),
        "auprc": average_precision(histogram),
    } | _curves(histogram, min_cell, keep_half)


def _curves(histogram: Counts, min_cell: int, keep_half: bool) -> dict[str, Any]:
    edges = _edges(histogram.shape[-1])
    starts = np.append(0, np.searchsorted(edges, _THRESHOLD_LOG_ODDS) + 1)
    steps = np.add.reduceat(histogram, starts, axis=1).T  # (thresholds + 1, 2)
    if keep_half:
        half = THRESHOLDS.index(0.5) + 1
        upper = safe_cuts(steps[half:], min_cell)
        cuts = [*safe_cuts(steps[:half], min_cell), *(half + cut for cut in upper)]
    else:
        cuts = safe_cuts(steps, min_cell)
    below, (negatives, positives) = steps.cumsum(axis=0), histogram.sum(axis=1)
    thresholds = [
        {
            "threshold": THRESHOLDS[cut - 1],
            "sensitivity": float(1 - below[cut - 1, 1] / positives),
            "specificity": float(below[cut - 1, 0] / negatives),
        }
        for cut in cuts[:-1]
    ]
    bounds = _probability(np.concatenate([[-np.inf], edges, [np.inf]]))
    expected = histogram.sum(axis=0) * (bounds[:-1] + bounds[1:]) / 2
    sums = np.column_stack([below, np.add.reduceat(expected, starts).cumsum()])
    return {"thresholds": thresholds, "calibration": _calibration(sums[np.array(cuts) - 1])}


def _calibration(sums: Floats) -> list[dict[str, float]]:
    """`sums` has the negatives, positives and expected positives up to each cut."""
    sizes = sums[:, 0] + sums[:, 1]
    wanted = np.linspace(0, sizes[-1], CALIBRATION_GROUPS + 1)[1:]
    ends = np.unique(np.abs(sizes - wanted[:, None]).argmin(axis=1))
    return [
        {
            "samples": round(negatives + positives),
            "predicted": expected / (negatives + positives),
            "observed": positives / (negatives + positives),
        }
        for negatives, positives, expected in np.diff(sums[ends], axis=0, prepend=0).tolist()
        if negatives + positives
    ]


def _probability(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)
