"""Hide small counts, and the counts that would give them away by subtraction.

A count is small if it is above zero and below `min_cell`. Enough is hidden with it that, for all
that the shown counts and totals tell, it could as well be `min_cell`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Hidden = NDArray[np.bool_]


def is_small(counts: Any, min_cell: int) -> Any:
    return (counts > 0) & (counts < min_cell)


def shown(counts: Counts, hidden: Hidden) -> Any:
    """Nested lists, with None for each hidden count."""
    return np.where(hidden, None, counts).tolist()  # type: ignore[call-overload]


def hide_parts(counts: Counts, min_cell: int) -> Hidden:
    """For the parts of a total that is known."""
    hidden: Hidden = is_small(counts, min_cell)
    if not hidden.any():
        return hidden
    for place in np.argsort(counts, kind="stable"):
        if counts[place] >= min_cell and _largest_possible(counts[hidden]) < min_cell:
            hidden[place] = True
    return hidden | (_largest_possible(counts[hidden]) < min_cell)


def _largest_possible(hidden: Counts) -> int:
    """Zeros are shown, so each of the others is at least one."""
    return int(hidden.sum()) - (len(hidden) - 1)


def hide_rows(table: Counts, min_cell: int) -> Hidden:
    """For a table whose column totals are known, and whose row totals went through `hide_parts`.

    Rows are hidden whole, so a cell is bounded only by its row's total and by its column's total
    over the hidden rows. No column's total may be small.
    """
    hidden: Hidden = hide_parts(table.sum(axis=1), min_cell) | is_small(table, min_cell).any(axis=1)
    order = np.argsort(table.sum(axis=1), kind="stable")
    for column in table.T:
        for row in order[column[order] > 0]:
            if is_small(column[hidden].sum(), min_cell):
                hidden[row] = True
    return hidden


def hide_confusion(matrix: Counts, min_cell: int) -> tuple[Hidden, bool]:
    """Which cells to hide, given each true class's total, and whether to hide the accuracy.

    The accuracy is the sum of the diagonal. So a row whose diagonal is hidden is hidden whole,
    with as many more as it takes for their right and their wrong answers both to be many.
    """
    support, right = matrix.sum(axis=1), matrix.diagonal()
    hidden = np.array([hide_parts(row, min_cell) for row in matrix])
    whole = hidden.diagonal() | hide_parts(support, min_cell)

    def tells() -> bool:
        answers = np.array([right[whole].sum(), (support - right)[whole].sum()])
        return bool(whole.sum() == 1 or is_small(answers, min_cell).any())

    for row in np.argsort(right - support, kind="stable"):
        if support[row] and tells():
            whole[row] = True
    return hidden | whole[:, None], tells()


def safe_cuts(table: Counts, min_cell: int) -> list[int]:
    """Where to cut a sequence of rows into runs in which no column's sum is small.

    Each number ends a run. Curves drawn through these places alone give no small count away,
    however their points are subtracted. Without any, even the whole has a small sum.
    """
    sums = np.vstack([np.zeros_like(table[:1]), table.cumsum(axis=0)])
    cuts = [0]
    for end in range(1, len(sums)):
        run, rest = sums[end] - sums[cuts[-1]], sums[-1] - sums[end]
        if run.any() and rest.any() and not is_small(np.append(run, rest), min_cell).any():
            cuts.append(end)
    return [] if is_small(sums[-1], min_cell).any() else [*cuts[1:], len(table)]
