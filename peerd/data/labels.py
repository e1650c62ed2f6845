"""Match what a file says against the classes or the values that the task lists."""

import difflib
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from peerd.data.tables.numbers import parse_number
from peerd.task.cells import MISSING_MARKS, Cell, cell_key, fold, key_among, text_of
from peerd.task.data import Labelled

MISSING = -1
UNKNOWN = -2

_REMEMBERED_SPELLINGS = 100_000


class Vocabulary:
    """Gives each listed value the number of its group."""

    def __init__(self, groups: Mapping[str, Sequence[Cell]], missing: Sequence[Cell] = ()) -> None:
        self._listed = [text_of(value) for values in groups.values() for value in values]
        self._key = key_among([value for values in groups.values() for value in values])
        # Later entries win: "None" is a value where the task lists it, and else a missing one.
        self._codes: dict[str | Decimal, int] = {}
        for code, (name, values) in enumerate(groups.items()):
            for value in map(self._key, values):
                if value in ("true", "false"):
                    self._codes[Decimal(value == "true")] = code
            if isinstance(key := cell_key(name), str):
                self._codes[key] = code
        self._codes |= dict.fromkeys([*MISSING_MARKS, *map(self._key, missing)], MISSING)
        for code, values in enumerate(groups.values()):
            self._codes |= dict.fromkeys(map(self._key, values), code)
        self._spellings: dict[str, int] = {}
        self._quoted = {  # such as "401.1", which is a code rather than a number
            key
            for values in groups.values()
            for value in values
            if isinstance(value, str)
            and isinstance(key := self._key(value), Decimal)
            and key != key.to_integral_value()
        }

    def confused(self) -> tuple[str, str] | None:
        """Two codes that were met, such as 401.1 and 401.10, and that counted as one."""
        met: dict[object, str] = {}
        for cell in map(fold, self._spellings if self._quoted else ()):
            if (key := self._key(cell)) in self._quoted and met.setdefault(key, cell) != cell:
                return met[key], cell
        return None

    def code(self, cell: str) -> int:
        if (code := self._spellings.get(cell)) is not None:
            return code
        code = self._codes.get(self._key(cell), UNKNOWN)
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
        spellings = {fold(value): value for value in self._listed}
        near = difflib.get_close_matches(fold(cell)[:60], spellings, 1, 0.75)
        value, fix = cell.strip()[:60], "correct it or add it to the task"
        if near:
            meant = spellings[near[0]]
            fix = f'write "{meant}" or add it to the task'
            if kind == "classes":
                fix += f', where classes = {{ "{meant}" = ["{meant}", "{value}"], ... }} takes both'
        return f'"{value}" is not among the task\'s {kind} ({listed}); {fix}'


def count_answers(
    data: Labelled, labels: NDArray[np.generic] | None, answer: int
) -> dict[str, int]:
    """For each of several labels, the samples with this answer."""
    if labels is None or data.labels is None:
        return {}
    counts = (labels.reshape(len(labels), -1) == answer).sum(axis=0)
    return dict(zip(data.labels, counts.tolist(), strict=True))


def count_unknown(data: Labelled, labels: NDArray[np.generic] | None) -> dict[str, int]:
    return {name: count for name, count in count_answers(data, labels, MISSING).items() if count}


def count_classes(data: Labelled, labels: NDArray[np.generic] | None) -> dict[str, int]:
    """The samples of each class, or those that have each of several labels."""
    if labels is None or not (names := data.class_names):
        return count_answers(data, labels, 1)
    counts = np.bincount(labels.astype(np.int64), minlength=len(names))
    return dict(zip(names, counts.tolist(), strict=True))
