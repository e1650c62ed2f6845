"""A column whose cells must each be one of the values that the task lists."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.labels import MISSING, UNKNOWN, Vocabulary
from peerd.data.tables.sheet import Sheet


class CodeColumn:
    def __init__(self, sheet: Sheet, name: str, vocabulary: Vocabulary, kind: str) -> None:
        self._sheet, self._name, self._vocabulary, self._kind = sheet, name, vocabulary, kind
        self._codes = array("h")

    def __contains__(self, cell: object) -> bool:
        return self._vocabulary.code(str(cell)) >= 0

    def is_missing(self, cell: str) -> bool:
        return self._vocabulary.code(cell) == MISSING

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        codes = self._vocabulary.codes(cells)
        if codes[first := int(codes.argmin())] == UNKNOWN:
            sentence = self._vocabulary.refusal(cells[first], self._kind)
            raise problem(self._sheet.place(lines[first], self._name), sentence)
        self._codes.frombytes(codes.tobytes())

    def finish(self, file_mark: str) -> NDArray[np.int16]:
        codes, self._codes = np.frombuffer(self._codes, np.int16), array("h")
        return codes
