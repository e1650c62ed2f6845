"""Read a column of many codes, such as diagnoses, as one yes or no for each that the task lists."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from peerd.data.tables.sheet import Sheet
from peerd.task.cells import code_key, split_codes


class CodeListColumn:
    def __init__(self, sheet: Sheet, name: str, listed: Sequence[str]) -> None:
        self._name, self._labels = name, sheet.value_labels.get(name, {})
        self._listed = {code_key(code): at for at, code in enumerate(listed)}
        self._prefixes = {len(key) - 1 for key in self._listed if key.endswith("*")}
        self._parts: list[NDArray[np.bool_]] = []
        self._unlisted = 0

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        found = {cell: self._found(cell) for cell in set(cells)}
        flags = np.zeros((len(self._listed), len(cells)), bool)
        for row, cell in enumerate(cells):
            for at in found[cell] or ():
                flags[at, row] = True
            self._unlisted += found[cell] == []
        self._parts.append(flags)

    def _found(self, cell: str) -> list[int] | None:
        """The positions of the listed codes that the cell has. None if it has no code at all."""
        keys = [*map(code_key, split_codes(cell) + split_codes(self._labels.get(cell, "")))]
        keys += [f"{key[:length]}*" for key in keys for length in self._prefixes]
        return [self._listed[key] for key in keys if key in self._listed] if keys else None

    def finish(self, file_mark: str) -> NDArray[np.bool_]:
        """(listed codes, rows)."""
        return np.concatenate(self._parts, axis=1)

    def notes(self) -> list[str]:
        unlisted = f'Rows whose codes in "{self._name}" are all unlisted: {self._unlisted:,}.'
        return [unlisted] if self._unlisted else []
