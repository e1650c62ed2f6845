"""Read a column of numbers, with a decimal point or a decimal comma.

"1,234" and "1.234" can each mean a thousand or about one. The column's other cells decide, then
the site's `decimal_mark`. Other columns can confirm a decimal mark, but never make it a thousands
separator, since one export may mix both marks. Where nothing decides, the user is asked.
"""

import math
import re
from array import array
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.tables.sheet import Sheet
from peerd.task.cells import MAX_MAGNITUDE, MISSING_MARKS, Cell, cell_key, fold

UNKNOWN_WORDS = (
    MISSING_MARKS - {"none", "nil"}
    | {"unknown", "not known", "not recorded"}
    | {"not done", "not measured", "refused"}
)

_PLAIN = re.compile(r"[-+0-9.eE \tna]*")
_WHOLE = re.compile(r"[+-]?[0-9]+(e[+-]?[0-9]+)?")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_SPACED = re.compile(r"[+-]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]*)?")
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}([{group}][0-9]{{2}})*([{group}][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?(e[+-]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


def parse_number(cell: str) -> tuple[float, str, bool] | None:
    """The value, its decimal mark if it shows one, and whether that could group thousands."""
    text = fold(cell)
    if text in ("true", "false"):
        return float(text == "true"), "", False
    if spaced := _SPACED.fullmatch(text):
        text = re.sub("[ '\u2019]", "", text)
    if _WHOLE.fullmatch(text):
        return float(text), "", False
    if not spaced and (either := _EITHER.fullmatch(text)):
        return float(text.replace(",", ".")), either[1], True
    for mark, group in (".,", ",."):
        if _WITH_MARK[mark].fullmatch(text):
            return float(text.replace(group, "").replace(",", ".")), mark, False
    return None


class NumberColumn:
    def __init__(self, sheet: Sheet, name: str, missing: Sequence[Cell] = ()) -> None:
        self._sheet, self._name = sheet, name
        labels = sheet.value_labels.get(name, {})  # such as 999 for "Missing"
        missing = [
            *missing,
            *(cell for cell, label in labels.items() if fold(label) in UNKNOWN_WORDS),
        ]
        self._marks = MISSING_MARKS | {cell_key(mark) for mark in missing}
        self._blanks = {""}  # the spellings of "missing" met so far
        self._values = array("d")
        self._doubtful = {".": array("q"), ",": array("q")}
        self._first_doubt: dict[str, tuple[int, str]] = {}
        self._proof = ""  # the cell that showed the decimal mark
        self.mark = ""

    def is_missing(self, cell: str) -> bool:
        return cell_key(cell) in self._marks

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        values = self._plain(cells)
        if values is None:
            rows = enumerate(zip(cells, lines, strict=True), len(self._values))
            values = np.array([self._one(cell, line, index) for index, (cell, line) in rows])
        self._values.frombytes(values.tobytes())

    def finish(self, file_mark: str) -> NDArray[np.float64]:
        """The values, NaN where missing. `file_mark` is what the other columns agree on."""
        values, self._values = np.frombuffer(self._values), array("d")
        mark = self.mark or self._sheet.dialect.decimal_mark
        for seen, (line, cell) in self._first_doubt.items():
            usual = file_mark or ("." if self._sheet.delimiter in (",", None) else "")
            if not mark and seen != usual:
                whole = cell.replace(seen, "")
                sentence = f'"{cell}" could be {whole} or have three decimals; write {whole} or '
                raise problem(
                    self._sheet.place(line, self._name),
                    f"{sentence}{cell}0, or set `decimal_mark` in config.toml",
                )
            if mark and mark != seen:
                thousands = np.frombuffer(self._doubtful[seen], np.int64)
                values[thousands] = np.rint(values[thousands] * 1000)
        codes = [float(mark) for mark in self._marks if isinstance(mark, Decimal)]
        values[np.isnan(values) | np.isin(values, codes)] = math.nan
        values += 0.0  # -0 is 0
        return values

    def _plain(self, cells: Sequence[str]) -> NDArray[np.float64] | None:
        """The quick way, for cells that hold no surprise."""
        blanks = self._blanks
        text = "\t".join(["nan" if cell in blanks else cell for cell in cells])
        if self.mark != "." and "." in text:
            return None
        if self.mark == ",":
            text = text.replace(",", ".")
        if not _PLAIN.fullmatch(text):
            return None
        try:
            values = np.array(list(map(float, text.split("\t"))))
        except ValueError:
            return None
        usable = len(values) == len(cells) and not (np.abs(values) > MAX_MAGNITUDE).any()
        return values if usable else None

    def _one(self, cell: str, line: int, index: int) -> float:
        if cell in self._blanks or self.is_missing(cell):
            if len(self._blanks) < 100:
                self._blanks.add(cell)
            return math.nan
        cell, place = cell.strip(), self._sheet.place
        if (parsed := parse_number(cell)) is None:
            fix = "correct it, leave the cell empty, or list it under `missing` in the task"
            if cell.startswith("="):
                fix = "open the file in a spreadsheet and save it, so that formulas are computed"
            raise problem(place(line, self._name), f'"{cell[:60]}" is not a number; {fix}')
        value, mark, doubtful = parsed
        if abs(value) > MAX_MAGNITUDE:
            sentence = f'"{cell[:60]}" is beyond {MAX_MAGNITUDE:g}; correct it or use a larger unit'
            raise problem(place(line, self._name), sentence)
        if doubtful:
            self._doubtful[mark].append(index)
            self._first_doubt.setdefault(mark, (line, cell))
        elif mark and not self.mark:
            self.mark, self._proof = mark, f'"{cell}" on line {line}'
        elif mark and mark != self.mark:
            sentence = f'"{cell}" and {self._proof} have different decimal marks; use one of them'
            raise problem(place(line, self._name), sentence)
        return value
