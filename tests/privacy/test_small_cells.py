"""By trying every table that fits what is shown: a small count could as well be a large one."""

import itertools

import numpy as np
import pytest

from peerd.privacy.small_cells import hide_confusion, hide_parts, hide_rows, is_small

MIN_CELL = 3


def tables(rows, columns):
    random = np.random.default_rng(0)
    return [random.choice([0, 1, 2, 3, 4, 6], (rows, columns)) for _ in range(150)]


def fillings(counts, hidden):
    """All ways to share the hidden counts' sum out among their places."""
    total, places = counts[hidden].sum(), int(hidden.sum())
    for bars in itertools.combinations_with_replacement(range(total + 1), max(places - 1, 0)):
        filled = counts.copy()
        filled[hidden] = np.diff([0, *bars, total])[:places]
        yield filled


@pytest.mark.parametrize(
    ("counts", "hidden"),
    [
        ([0, 7, 9], [0, 0, 0]),
        ([2, 0, 50, 9], [1, 0, 0, 1]),
        ([1, 1, 50, 9], [1, 1, 0, 1]),
        ([4, 4, 50], [1, 1, 0]),
        ([1, 1, 0], [1, 1, 1]),
    ],
)
def test_the_parts_of_a_total(counts, hidden):
    assert hide_parts(np.array(counts), 5).tolist() == list(map(bool, hidden))


def test_no_small_cell_follows_from_the_margins():
    for table in tables(4, 2):
        if is_small(table.sum(axis=0), MIN_CELL).any():
            continue
        hidden, overall = hide_rows(table, MIN_CELL), table.sum(axis=1)
        known = ~hide_parts(overall, MIN_CELL)
        first, second = (np.array(list(fillings(column, hidden))) for column in table.T)
        fits = ((first[:, None] + second)[..., known] == overall[known]).all(axis=2)
        largest = np.array([first[fits.any(axis=1)].max(0), second[fits.any(axis=0)].max(0)]).T
        assert (largest[is_small(table, MIN_CELL)] >= MIN_CELL).all(), table


@pytest.mark.parametrize("classes", [2, 3])
def test_no_small_cell_follows_from_the_supports_and_the_accuracy(classes):
    for matrix in tables(classes, classes):
        hidden, hides_accuracy = hide_confusion(matrix, MIN_CELL)
        assert hidden[is_small(matrix, MIN_CELL)].all()
        if hide_parts(matrix.sum(axis=1), MIN_CELL).any():
            continue
        rows = [np.array(list(fillings(*row))) for row in zip(matrix, hidden, strict=True)]
        rights = [set(options[:, at]) for at, options in enumerate(rows)]
        for at, options in enumerate(rows):
            others = set(map(sum, itertools.product(*rights[:at], *rights[at + 1 :])))
            fits = np.isin(matrix.trace() - options[:, at], list(others)) | hides_accuracy
            small = is_small(matrix[at], MIN_CELL)
            assert (np.ptp(options[fits], axis=0)[small] > 0).all(), matrix
