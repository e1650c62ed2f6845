"""What a draft learns of one column, and how it writes values as TOML."""

import json
from collections.abc import Sequence
from decimal import Decimal

from peerd.data.tables.numbers import parse_number
from peerd.task.cells import MISSING_MARKS, Cell, cell_key

MAX_CLASSES = 1000
MAX_NUMBERED_CLASSES = 20  # a numeric label with more values is drafted as regression


class Profile:
    def __init__(self) -> None:
        self.present = self.numbers = 0
        self.whole = True
        self._marks: dict[str, Cell] = {}  # the column's spelling of "None" and "-"
        self._values: dict[str | Decimal, Cell] = {}  # one more than MAX_CLASSES at most

    def add(self, cell: str, *, may_be_missing: bool = True) -> None:
        if may_be_missing and (key := cell_key(cell)) in MISSING_MARKS:
            if key in ("none", "nil", "-"):
                self._marks[str(key)] = cell.strip()
            return
        self.present += 1
        value: Cell = cell.strip()
        if number := parse_number(cell):
            self.numbers += 1
            whole = number[0].is_integer() and not number[2]
            self.whole &= whole
            if cell_key(cell) not in ("true", "false") and abs(number[0]) < 2**53:
                value = int(number[0]) if whole else value if number[2] else number[0]
        if len(self._values) <= MAX_CLASSES:
            self._values.setdefault(cell_key(value), value)

    @property
    def numeric(self) -> bool:
        return self.numbers == self.present

    @property
    def values(self) -> list[Cell]:
        keys = sorted(self._values, key=lambda key: (isinstance(key, str), key))
        return [self._values[key] for key in keys]

    @property
    def classes(self) -> list[Cell]:
        """Among words "None" is often a class, as is "-" beside "+". Its rows must not be lost."""
        signs = any(str(value).strip("0123456789 ")[:1] == "+" for value in self._values)
        marks = [mark for key, mark in self._marks.items() if key != "-" or signs]
        return self.values if self.numeric else [*self.values, *marks]

    @property
    def usable_as_label(self) -> bool:
        return len(self.classes) > 1 and (self.numeric or len(self._values) <= MAX_CLASSES)

    def classes_line(self, *, may_number_classes: bool = False) -> str:
        """Arrays of labels cannot hold names, so there any run of numbers from 0 is classes."""
        count = len(self._values)
        numbered = may_number_classes and count <= MAX_CLASSES and self.values == [*range(count)]
        if self.numeric and not (numbered or (self.whole and count <= MAX_NUMBERED_CLASSES)):
            return "# No classes are listed, so the model predicts the label as a number."
        return f"classes = {toml(self.classes)}"


def toml(value: Cell | Sequence[Cell]) -> str:
    """JSON's strings and lists are TOML's, once unprintable characters are escaped its way."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
