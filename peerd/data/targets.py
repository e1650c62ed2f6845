"""Read the columns that a model learns to predict, from a table or from a list of images."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.labels import Vocabulary
from peerd.data.tables.codes import CodeColumn
from peerd.data.tables.delimited import Row
from peerd.data.tables.numbers import NumberColumn
from peerd.data.tables.sheet import Sheet
from peerd.errors import DataError
from peerd.task.cells import Cell, heading_key
from peerd.task.data import Labelled

EVENT_VALUES: dict[str, list[Cell]] = {
    "censored": [0, "false", "no", "alive", "living"],
    "event": [1, "true", "yes", "dead", "died", "deceased"],
}
FLAG_VALUES: dict[str, list[Cell]] = {
    "no": [*EVENT_VALUES["censored"], "n", "negative", "absent"],
    "yes": [*EVENT_VALUES["event"], "y", "positive", "present"],
}
# Under these headings a 1 means that there was no event, as in CDISC's CNSR.
CENSORED = re.compile(r"cnsr|(is|was|right|os|pfs|dfs)?censored")
UNKNOWN_FLAGS = ("unknown", "uncertain")


class FlagValues(Vocabulary):
    def __init__(self, missing: Sequence[Cell] = ()) -> None:
        super().__init__(FLAG_VALUES, [*UNKNOWN_FLAGS, *missing])

    def refusal(self, cell: str, kind: str) -> str:
        return (
            f'"{cell.strip()[:60]}" is neither a yes nor a no; write 1 or 0, or list it in '
            "data.missing if it means that the label is unknown"
        )


class EventValues(Vocabulary):
    def refusal(self, cell: str, kind: str) -> str:
        return (
            f'"{cell.strip()[:60]}" does not say whether the event happened; '
            "write 1 if it did, and 0 if the time is censored"
        )


class CensoringValues(Vocabulary):
    """Only words, since a 1 or a yes could mean either."""

    def __init__(self, missing: Sequence[Cell]) -> None:
        either = (0, 1, "false", "true", "no", "yes")
        words = {name: [v for v in own if v not in either] for name, own in EVENT_VALUES.items()}
        super().__init__(words, missing)

    def refusal(self, cell: str, kind: str) -> str:
        return (
            "by its name the column marks censored times, which is the reverse of data.event; "
            "give a column with another name, in which 1 means that the event happened"
        )


def _event_column(_: Labelled, sheet: Sheet, heading: str, missing: Sequence[Cell]) -> CodeColumn:
    if CENSORED.fullmatch(heading_key(heading)):
        return CodeColumn(sheet, heading, CensoringValues(missing), "values")
    return CodeColumn(sheet, heading, EventValues(EVENT_VALUES, missing), "values")


class TimeColumn(NumberColumn):
    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        super().extend(cells, lines)
        times = np.frombuffer(self._values[-len(cells) :])
        if (times < 0).any():
            at = int((times < 0).argmax())
            sentence = f'"{cells[at].strip()[:60]}" is a negative time; correct or remove it'
            raise problem(self._sheet.place(lines[at], self._name), sentence)


TargetColumn = NumberColumn | CodeColumn

# For each `Target.kind`: from the data's settings, the sheet, the heading and its missing marks.
READERS: dict[str, Callable[[Labelled, Sheet, str, Sequence[Cell]], TargetColumn]] = {
    "class": lambda data, sheet, heading, missing: CodeColumn(
        sheet, heading, Vocabulary(data.class_values, missing), "classes"
    ),
    "number": lambda _, sheet, heading, missing: NumberColumn(sheet, heading, missing),
    "time": lambda _, sheet, heading, missing: TimeColumn(sheet, heading, missing),
    "event": _event_column,
    "flag": lambda _, sheet, heading, missing: CodeColumn(
        sheet, heading, FlagValues(missing), "values"
    ),
}


class TargetColumns:
    """`positions` are those of `data.targets` in the sheet."""

    def __init__(self, data: Labelled, sheet: Sheet, positions: Sequence[int]) -> None:
        self._sheet, self._positions = sheet, positions
        self._headings = [sheet.header[1][at].strip() for at in positions]
        self._any_will_do = data.predicts("flag")
        self.columns = [
            READERS[target.kind](data, sheet, heading, data.missing_in(target.column))
            for target, heading in zip(data.targets, self._headings, strict=True)
        ]

    def take(self, rows: list[Row], skipped: Counter[str]) -> list[Row]:
        """Read the targets of the rows that have them all, or any of several labels.

        Returns those rows.
        """
        blank = np.zeros((len(self.columns), len(rows)), bool)
        for found, column, at in zip(blank, self.columns, self._positions, strict=True):
            if blanks := set(filter(column.is_missing, {cells[at] for _, cells in rows})):
                found[:] = [cells[at] in blanks for _, cells in rows]
        lacking = blank.all(axis=0) if self._any_will_do else blank.any(axis=0)
        kept = [rows[at] for at in np.flatnonzero(~lacking).tolist()]
        skipped += Counter({"no label": len(rows) - len(kept)})
        lines = [line for line, _ in kept]
        for column, at in zip(self.columns, self._positions, strict=True) if kept else ():
            column.extend([cells[at] for _, cells in kept], lines)
        return kept

    def finish(self, file_mark: str) -> NDArray[Any]:
        """(rows,) for one target, and (rows, targets) for several."""
        values = [column.finish(file_mark) for column in self.columns]
        return values[0] if len(values) == 1 else np.stack(values, axis=1)

    def none_labelled(self) -> DataError:
        names = " and ".join(f'"{heading}"' for heading in self._headings)
        return problem(self._sheet.name, f"no row has a label; fill in the column {names}")
