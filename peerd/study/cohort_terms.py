"""One site's terms of the cohort: counts, sums and histograms of its rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.totals import Totals
from peerd.data.examples import Examples, LabelledExamples
from peerd.data.tables.examples import TableExamples
from peerd.privacy.small_cells import Counts
from peerd.study.columns import CohortLayout, CohortSums, NumberSums, bin_edges
from peerd.task.data import Labelled, TableData
from peerd.task.schema import Task


def cohort_terms(task: Task, examples: Examples, *more: Examples) -> Totals:
    """Over all rows of each distinct part. `examples` must have the swarm's statistics."""
    assert isinstance(task.data, Labelled) and isinstance(examples, LabelledExamples)
    layout, parts = CohortLayout.of(task), dict.fromkeys([examples, *more])
    found, samples = [_columns(task.data, part) for part in parts], sum(map(len, parts))

    def column(name: str) -> NDArray[Any]:
        return np.concatenate([values[name] for values in found])

    groups = np.zeros(samples, np.int64)
    if layout.label and layout.groups > 1:
        groups = column(layout.label).astype(np.int64)

    def count(places: NDArray[Any], rows: int) -> Counts:
        cells = places.astype(np.int64) % rows * layout.groups + groups  # -1 is the last row
        return np.bincount(cells, minlength=rows * layout.groups).reshape(rows, -1)

    pairs = zip(examples.scaling.centres.tolist(), examples.scaling.spreads.tolist(), strict=True)
    numbers, scales = {}, dict(zip(task.data.scaled, pairs, strict=True))
    for name in layout.numeric:
        values, (centre, spread) = column(name).astype(np.float64), scales.get(name, (0.0, 0.0))
        missing = np.isnan(values)
        distances = np.where(missing, 0.0, values - centre)
        bins = np.searchsorted(bin_edges(centre, spread, layout.bins), values) - 1
        sums = [np.bincount(groups, distances**power, layout.groups) for power in (1, 2)]
        table = count(np.where(missing, -1, bins), layout.bins + 1)
        numbers[name] = NumberSums(centre, spread, np.transpose(sums), table)
    categories = {name: count(column(name), len(v) + 1) for name, v in layout.categorical.items()}
    return layout.pack(CohortSums(samples, numbers, categories))


def _columns(data: Labelled, examples: Examples) -> dict[str, NDArray[Any]]:
    """Numbers with NaN, or codes with -1, where one is missing."""
    assert isinstance(examples, LabelledExamples) and examples.labels is not None
    targets = examples.labels.reshape(len(examples), -1).T
    columns = dict(zip((target.column for target in data.targets), targets, strict=True))
    if isinstance(data, TableData) and isinstance(examples, TableExamples):
        columns |= zip(data.numeric, examples.table.numbers, strict=True)
        columns |= zip(data.categorical, examples.table.codes, strict=True)
    return columns
