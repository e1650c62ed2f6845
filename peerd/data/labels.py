"""Match what a file says against the classes or the values that the task lists."""

import difflib
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from peerd.data.tables.numbers import parse_number
from peerd.task.cells import MISSING_MARKS, Cell, cell_key, fold, text_of

MISSING = -1
UNKNOWN = -2

_REMEMBERED_SPELLINGS = 100_000


class Vocabulary:
    """Gives each listed value the number of its group."""

    def __init__(self, groups: Mapping[str, Sequence[Cell]], missing: Sequence[Cell] = ()) -> None:
        self._listed = [text_of(value) for values in groups.values() for value in values]
        # Later entries win: "None" is a value where the task lists it, and else a missing one.
        self._codes: dict[str | Decimal, int] = {}
        for code, (name, values) in enumerate(groups.items()):
            for value in map(cell_key, values):
                if value in ("true", "false"):
                    self._codes[Decimal(value == "true")] = code
            if isinstance(key := cell_key(name), str):
                self._codes[key] = code
        self._codes |= dict.fromkeys([*MISSING_MARKS, *map(cell_key, missing)], MISSING)
        for code, values in enumerate(groups.values()):
            self._codes |= dict.fromkeys(map(cell_key, values), code)
        self._spellings: dict[str, int] = {}

    def code(self, cell: str) -> int:
        if (code := self._spellings.get(cell)) is not None:
            return code
        code = self._codes.get(cell_key(cell), UNKNOWN)
        if code == UNKNOWN and (number := parse_number(cell)) and not number[2]:
            code = self._codes.get(cell_key(number[0]), UNKNOWN)  # such as "1,0" or "TRUE"
        if len(self._spellings) < _REMEMBERED_SPELLINGS:
            self._spellings[cell] = code
        return code

    def codes(self, cells: Sequence[str]) -> NDArray[np.int16]:
        distinct = {cell: self.code(cell) for cell in set(cells)}
        return np.array([distinct[cell] for cell in cells], np.int16)

    def refusal(self, cell: str, kind: str) -> str:
        """Why `cell` is none of the task's "classes" or "values"."""
        listed = ", ".join(self._listed[:12]) + (", ..." if len(self._listed) > 12 else "")
        near = difflib.get_close_matches(fold(cell)[:60], map(fold, self._listed), 1, 0.75)
        fix = f'write "{near[0]}"' if near else "correct it"
        value = cell.strip()[:60]
        return f'"{value}" is not among the task\'s {kind} ({listed}); {fix} or add it to the task'


def count_classes(names: Sequence[str], labels: NDArray[np.generic] | None) -> dict[str, int]:
    if labels is None or not names:
        return {}
    counts = np.bincount(labels.astype(np.int64), minlength=len(names))
    return dict(zip(names, counts.tolist(), strict=True))
