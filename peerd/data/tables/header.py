"""Tell a table's header from the titles above it, the units below it, and a sample."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

from peerd.data.files import problem
from peerd.data.tables.delimited import Row
from peerd.task.cells import MISSING_MARKS, cell_key, fold, heading_key

TITLE_ROWS = 5  # as full as the table's own
ROWS_FOR_A_TYPE = 3  # that show what a column holds

_NUMBER = re.compile(r"\s*[-+]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s*")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%=\xb0].*|[kmc\u03bc]?[gml]|mmhg|bpm|y|yrs?|years|days|months"
)
_NAMES_A_ROW = re.compile(r"(id|no|nr|number|index|name|row|record|case|patient|subject|^n|#)\W*$")


@dataclass(frozen=True, order=True)
class HeaderFit:
    """How well one way of reading a file's first rows gives a table."""

    found: int  # wanted columns in the header
    regular: int  # rows as wide as the header
    width: int
    header: int  # its position


def fit(rows: list[Row], wanted: Set[str]) -> HeaderFit:
    if not rows:
        return HeaderFit(0, 0, 0, 0)
    found = []
    for _, cells in rows if wanted else ():
        found.append(len(wanted & {heading_key(cell) for cell in cells}))
        if found[-1] == len(wanted):
            break
    most = max(found, default=0)
    at = found.index(most) if most else _likely_header(rows)
    width = len(rows[at][1])
    regular = Counter(len(cells) for _, cells in rows[at:])[width]
    titled = sum(isinstance(cell_key(cell), str) for cell in rows[at][1]) * 2 >= width
    return HeaderFit(most, regular if width > 1 and titled else 0, width, at)


def _likely_header(rows: list[Row]) -> int:
    """The first row that is about as full as the usual one, which titles and notes are not."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    # An index column has no heading, and R leaves out even its cell.
    spare = [
        usual > 3 or not cells[0].strip() or (at == 0 and len(cells) == filled[0] > 1)
        for at, (_, cells) in enumerate(rows)
    ]
    full = [at for at, count in enumerate(filled) if count + spare[at] >= usual]
    at = next((at for at in full[:TITLE_ROWS] if _opens_a_block(rows, at)), full[0])
    while at + 1 in full[:TITLE_ROWS] and _could_be_headings(rows, at + 1):
        at += 1
    return at


def _opens_a_block(rows: list[Row], at: int) -> bool:
    """Whether it is all words, between a blank line and a row with numbers."""
    if not 0 < at < len(rows) - 1:
        return False
    (above, _), (line, cells), (below, values) = rows[at - 1 : at + 2]
    keys = [cell_key(cell) for cell in cells if cell.strip()]
    words = all(isinstance(key, str) and key not in MISSING_MARKS for key in keys)
    numbers = not all(isinstance(cell_key(value), str) for value in values)
    return words and numbers and above + 1 < line == below - 1


def _could_be_headings(rows: list[Row], at: int) -> bool:
    names = [fold(cell) for cell in rows[at][1]]
    distinct = all(names[1:]) and len(set(names)) == len(names)
    return distinct and not any(map(_UNIT.fullmatch, names)) and describes(rows[at], rows[at + 1 :])


def _columns(rows: Sequence[Row], width: int) -> list[list[str]]:
    """Each column's cells that are not missing."""
    columns = [[cells[at] for _, cells in rows if at < len(cells)] for at in range(width)]
    return [[cell for cell in map(fold, cells) if cell not in MISSING_MARKS] for cells in columns]


def _numeric(column: list[str], least: int) -> bool:
    count = sum(bool(_NUMBER.fullmatch(cell)) for cell in column)
    return count >= least and count >= 0.7 * len(column)


def describes(row: Row, below: Sequence[Row]) -> bool:
    """Whether it is words over columns of numbers, as headings and units are and no sample is."""
    cells = [fold(cell) for cell in row[1]]
    if any(_NUMBER.fullmatch(cell.lstrip("<>=")) for cell in cells):
        return False
    pairs = zip(cells, _columns(below, len(cells)), strict=True)
    filled = [(cell, column) for cell, column in pairs if cell not in MISSING_MARKS]
    over_numbers = sum(_numeric(column, ROWS_FOR_A_TYPE) for _, column in filled)
    return over_numbers * 3 > len(filled) and not any(cell in column for cell, column in filled)


def is_a_sample(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row that was taken for the header is like those below it."""
    cells = [fold(cell) for cell in row[1]]
    others = [other for other in below if other[1] != row[1]]
    pairs = list(zip(cells, _columns(others, len(cells)), strict=True))
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if _counts_up(numbers, step=1) and len(numbers) > 2:  # years, or columns that are numbered
        return False
    over_numbers = [cell for cell, column in pairs if _numeric(column, 1)]
    if any(cell not in MISSING_MARKS and cell not in numbers for cell in over_numbers):
        return False
    return bool(numbers) or 2 * sum(cell in column for cell, column in pairs) > len(cells)


def _counts_up(cells: Sequence[str], step: int | None = None) -> bool:
    if not all(cell.isdecimal() and len(cell) < 19 for cell in cells):
        return False
    steps = [int(later) - int(cell) for cell, later in pairwise(cells)]
    return all(size == step if step else size > 0 for size in steps)


def has_row_names(place: str, header: Row, below: Sequence[Row], lines: Sequence[str]) -> bool:
    """Whether each row starts with a name that has no heading, as R's write.table leaves it.

    Rows are also one cell longer if each ends in a separator, or has a decimal comma.
    """
    names = [cells[0] for _, cells in below]
    longer = all(len(cells) == len(header[1]) + 1 for _, cells in below)
    if not below or not longer or len(set(names)) < len(names):
        return False
    starts = [lines[line - 1] for line, _ in (header, *below) if line <= len(lines)]
    quoted = all(start.startswith('"') for start in starts)
    numbered = _counts_up(names) and (len(names) > 4 or (names[0] == "1" and len(names) > 1))
    if any(cells[-1].strip() for _, cells in below):
        if quoted:
            return True
        cause = "if cells hold the separator, put quotes around them"
    else:
        if _NAMES_A_ROW.search(fold(header[1][0])) or not (numbered or quoted):
            return False
        if not numbered and all(map(_NUMBER.fullmatch, names)):  # every cell is in quotes
            return False
        cause = "if they end in a separator, end the header with one too"
    raise problem(
        f"{place}, line {header[0]}",
        "every row has one cell more than the header; if they start with row names, as R writes "
        f"them, add a heading for those, and {cause}",
    )
