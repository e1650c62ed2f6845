"""A column whose cells must each be one of the values that the task lists."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.labels import MISSING, UNKNOWN, Vocabulary
from peerd.data.tables.numbers import parse_number
from peerd.data.tables.sheet import Sheet
from peerd.task.cells import fold

ANSWERS = {"no": "0", "yes": "1"}


class CodeColumn:
    def __init__(self, sheet: Sheet, name: str, vocabulary: Vocabulary, kind: str) -> None:
        self._sheet, self._name, self._vocabulary, self._kind = sheet, name, vocabulary, kind
        self._codes = array("h")
        # A task may list a file's stored values or their labels. The better match holds for all.
        labels = {
            c: self._as_listed(label) for c, label in sheet.value_labels.get(name, {}).items()
        }
        by_label = sum(label in self for label in labels.values())
        use_labels = by_label and by_label >= sum(cell in self for cell in labels)
        use_labels = use_labels or any(map(self._contradicts, labels, labels.values()))
        kept = {cell for cell in labels if vocabulary.code(cell) == MISSING}
        self._labels = {c: labels[c] for c in labels.keys() - kept} if use_labels else {}

    def _as_listed(self, label: str) -> str:
        """SPSS users often store yes and no as 1 and 2, where the task lists 1 and 0."""
        digit = ANSWERS.get(fold(label))
        is_binary = "0" in self and "1" in self and "2" not in self
        return digit if digit and is_binary and label not in self else label

    def _contradicts(self, cell: str, label: str) -> bool:
        """As a 1 that is labelled "Alive" does, in a column of events."""
        both = cell in self and label in self and not parse_number(label)
        return both and self._vocabulary.code(cell) != self._vocabulary.code(label)

    def __contains__(self, cell: object) -> bool:
        return self._vocabulary.code(str(cell)) >= 0

    def is_missing(self, cell: str) -> bool:
        return self._vocabulary.code(self._labels.get(cell, cell)) == MISSING

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if self._labels:
            cells = [self._labels.get(cell, cell) for cell in cells]
        codes = self._vocabulary.codes(cells)
        if codes[first := int(codes.argmin())] == UNKNOWN:
            sentence = self._vocabulary.refusal(cells[first], self._kind)
            sentence += "" if cells[first].isascii() else self._sheet.encoding_hint
            raise problem(self._sheet.place(lines[first], self._name), sentence)
        self._codes.frombytes(codes.tobytes())

    def finish(self, file_mark: str) -> NDArray[np.int16]:
        if pair := self._vocabulary.confused():
            both = f'"{pair[0]}" and "{pair[1]}" would count as one value'
            fix = "list both in quotes if they are different codes, and else without quotes"
            raise problem(f'{self._sheet.name}, column "{self._name}"', f"{both}; {fix}")
        codes, self._codes = np.frombuffer(self._codes, np.int16), array("h")
        return codes
