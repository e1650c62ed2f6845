"""Notice rows that may be no samples of their own: repeats, and figures at the foot."""

from array import array
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.splits import mixed
from peerd.data.tables.delimited import Row
from peerd.data.tables.sheet import Sheet

FOOT_ROWS = 3
MIN_SUMMED_ROWS = 5
MEAN_TOLERANCE = 0.002  # deviations; a mean is often rounded


class Repeats:
    """Compares whole rows, since a column that the task leaves out often tells patients apart."""

    def __init__(self, sheet: Sheet, targets: Collection[int]) -> None:
        named = (at for at, heading in enumerate(sheet.header[1]) if heading.strip())
        self._cells = itemgetter(*(at for at in named if at not in targets))
        self._hashes = array("q")

    def extend(self, rows: Sequence[Row]) -> None:
        self._hashes.extend([hash(self._cells(cells)) for _, cells in rows])

    def notes(self, labels: NDArray[Any]) -> list[str]:
        keys = np.frombuffer(self._hashes, np.uint64)
        different = _distinct(keys)
        if different == len(keys):
            return []
        with_labels = _distinct(mixed(keys, *labels.reshape(len(keys), -1).T))
        notes = []
        if repeats := len(keys) - with_labels:
            notes.append(
                f"Duplicates: {repeats:,} of {len(keys):,} rows repeat an earlier row in every "
                "column. Remove any that are the same patient, or they can be both trained on and "
                "held out."
            )
        if conflicts := with_labels - different:
            notes.append(
                f"Conflicting labels: {conflicts:,} of {len(keys):,} rows equal an earlier row in "
                "everything but the label."
            )
        return notes


def _distinct(keys: NDArray[np.uint64]) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def refuse_figures(sheet: Sheet, columns: Sequence[NDArray[Any]], lines: NDArray[np.int64]) -> None:
    """A row of sums or means often has no caption, and would be the largest patient of all."""
    for row in range(max(MIN_SUMMED_ROWS, len(lines) - FOOT_ROWS), len(lines)):
        kinds, compared = {"sums", "means"}, 0
        for column in columns:
            above = column[:row][~np.isnan(column[:row])]
            if np.isnan(column[row]) or len(above) < MIN_SUMMED_ROWS or not above.std():
                continue
            compared += 1
            if not np.isclose(column[row], above.sum()) or column[row] <= above.max():
                kinds.discard("sums")
            if abs(column[row] - above.mean()) > MEAN_TOLERANCE * above.std():
                kinds.discard("means")
            if not kinds:
                break
        # Whole numbers can hit a mean by chance, and a single column a short sum.
        by_chance = kinds == {"means"} and all(column[row] % 1 == 0 for column in columns)
        if (
            kinds
            and not by_chance
            and (compared > 1 or (compared and "sums" in kinds and row > 20))
        ):
            sentence = (
                f'the row holds the {max(kinds)} of those above it; delete it, or call it "Total"'
            )
            raise problem(sheet.place(int(lines[row])), sentence)
