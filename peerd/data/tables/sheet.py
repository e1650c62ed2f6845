"""Open a table of unknown dialect, and find its header, the task's columns and its samples."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path

from peerd.data.files import ZIP_MAGIC, open_unpacked, problem, without_blanks
from peerd.data.tables.delimited import DELIMITERS, Row, split_rows, text_lines
from peerd.errors import DataError
from peerd.task.cells import MISSING_MARKS, cell_key, fold, heading_key

HEADER_SEARCH_ROWS = 100
TITLE_ROWS = 5  # as full as the table's own

MAX_TOTAL_ROWS = 8

# Not any words after "Total": "Total knee replacement" is a sample.
_TOTAL = re.compile(
    r"\s*((grand )?totals?|sum|summe|gesamt|totale|totaal|average|mean)"
    r"( (patients|cases|samples|rows|records|count|of all))?\W*(\(.*\)\W*)?",
    re.I,
)


@dataclass(frozen=True)
class Sheet:
    name: str  # the file, and the sheet of a workbook
    delimiter: str | None  # none in a workbook
    header: Row
    rows: Iterator[Row]  # those below the header

    def place(self, line: int, column: str | None = None) -> str:
        place = f"{self.name}, {'line' if self.delimiter else 'row'} {line}"
        return place if column is None else f'{place}, column "{column}"'


@dataclass(frozen=True, order=True)
class _Fit:
    """How well one way of reading a file's first rows gives a table."""

    found: int  # wanted columns in the header
    regular: int  # rows as wide as the header
    width: int
    header: int  # its position


@contextmanager
def open_sheet(path: Path, wanted: Set[str] = frozenset()) -> Iterator[Sheet]:
    """The table in `path` whose header has the most of the `wanted` heading keys."""
    with open_unpacked(path) as file:
        if file.peek(4).startswith(ZIP_MAGIC):
            name, rows = _best_sheet(path, file, wanted)
            delimiter = None
        else:
            name, lines = str(path), text_lines(path, file)
            start = list(islice(lines, HEADER_SEARCH_ROWS))
            delimiter = max(DELIMITERS, key=lambda d: _fit(_try(path, start, d), wanted))
            rows = split_rows(path, chain(start, lines), delimiter)
        rows = without_blanks(name, rows, _filled)
        first = list(islice(rows, HEADER_SEARCH_ROWS))
        if not first:
            raise problem(name, "is empty; give a table with a header and a row for each sample")
        at = _fit(first, wanted).header
        yield Sheet(name, delimiter, first[at], chain(first[at + 1 :], rows))


def _best_sheet(path: Path, file: BufferedReader, wanted: Set[str]) -> tuple[str, Iterator[Row]]:
    from peerd.data.tables.workbook import Workbook  # openpyxl is slow to import

    book = Workbook(path, file)
    fits = {
        name: _fit(
            [r for r in islice(book.rows(name), HEADER_SEARCH_ROWS) if _filled(r[1])], wanted
        )
        for name in book.sheet_names
    }
    if not fits:
        raise problem(path, "has no visible sheet; unhide the one with the table")
    whole = [name for name, fit in fits.items() if wanted and fit.found == len(wanted)]
    if len(whole) > 1:
        both = f'the sheets "{whole[0]}" and "{whole[1]}" both have the task\'s columns'
        raise problem(path, f"{both}; hide or delete all but one")
    best = max(fits, key=fits.__getitem__)
    return f'{path}, sheet "{best}"', book.rows(best)


def _try(path: Path, lines: list[str], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(DataError):  # a wrong delimiter, or a quote that closes further down
        rows.extend(without_blanks(path, split_rows(path, lines, delimiter), _filled))
    return rows


def _filled(cells: list[str]) -> bool:
    text = "".join(cells).strip(" \t\n\xa0\x1a\ufeff")
    return bool(text) and not (len(cells) == 1 and text.startswith("```"))


def _fit(rows: list[Row], wanted: Set[str]) -> _Fit:
    if not rows:
        return _Fit(0, 0, 0, 0)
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
    return _Fit(most, regular if width > 1 and titled else 0, width, at)


def _likely_header(rows: list[Row]) -> int:
    """The first row that is about as full as the usual one, which titles and notes are not."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    # An index column has no heading.
    spare = [usual > 3 or not cells[0].strip() for _, cells in rows]
    full = [at for at, count in enumerate(filled) if count + spare[at] >= usual]
    return next((at for at in full[:TITLE_ROWS] if _opens_a_block(rows, at)), full[0])


def _opens_a_block(rows: list[Row], at: int) -> bool:
    """Whether it is all words, between a blank line and a row with numbers."""
    if not 0 < at < len(rows) - 1:
        return False
    (above, _), (line, cells), (below, values) = rows[at - 1 : at + 2]
    keys = [cell_key(cell) for cell in cells if cell.strip()]
    words = all(isinstance(key, str) and key not in MISSING_MARKS for key in keys)
    numbers = not all(isinstance(cell_key(value), str) for value in values)
    return words and numbers and above + 1 < line == below - 1


def locate(sheet: Sheet, columns: Sequence[str], renamed: Mapping[str, str]) -> list[int]:
    """The position of each column, under the site's own name for it if it has one."""
    line, header = sheet.header
    by_key = defaultdict(list)
    for position, heading in enumerate(header):
        by_key[heading_key(heading)].append(position)
    taken: dict[int, str] = {}
    for column in columns:
        name = renamed.get(column, column)
        found = by_key.get(heading_key(name), [])
        if not found:
            raise problem(sheet.place(line), _absent(column, name, header, columns))
        if len(found) > 1:
            found = [at for at in found if header[at].strip() == name] or found
        if len(found) > 1:
            twins = f'columns {found[0] + 1} and {found[1] + 1} are both named "{name}"'
            raise problem(sheet.place(line), f"{twins}; rename or delete one")
        if found[0] in taken:
            both = f'"{header[found[0]]}" would be both "{taken[found[0]]}" and "{column}"'
            raise problem(sheet.place(line), f"{both}; check [columns] in config.toml")
        taken[found[0]] = column
    return list(taken)


def _absent(column: str, name: str, header: list[str], columns: Sequence[str]) -> str:
    used = {heading_key(other) for other in columns}
    spare = {heading_key(h): h.strip() for h in header if heading_key(h) not in used and h.strip()}
    key = heading_key(name)
    near = [k for k in spare if k.startswith(f"{key}(")] or difflib.get_close_matches(key, spare, 1)
    others = ", ".join(f'"{heading[:30]}"' for heading in list(spare.values())[:6])
    seen = f" (it has {others}{', ...' if len(spare) > 6 else ''})" if spare else ""
    entry = f'"{column}" = "{spare[near[0]] if near else "its name here"}"'
    return (
        f'the header has no column "{name}"{seen}; add it, '
        f"or write {entry} under [columns] in config.toml"
    )


def records(
    sheet: Sheet, skipped: Counter[str], values: Sequence[Container[str]] = ()
) -> Iterator[Row]:
    """The rows that are samples: all but the last ones, if only those are called totals.

    `values` are those that the task lists for its columns, where "Total" may be one.
    """
    held: dict[str, Row] = {}  # by what they are called
    rows = whole_rows(sheet, skipped)
    for count, row in enumerate(rows):
        first = row[1][0] or next(filter(None, row[1]))
        is_total = _TOTAL.fullmatch(first) and not any(first in listed for listed in values)
        if is_total and count and first not in held and len(held) < MAX_TOTAL_ROWS:
            held[first] = row
        elif is_total or held:  # so the word is an ordinary one in this table
            yield from chain(held.values(), [row], rows)
            return
        else:
            yield row
    if held:
        skipped["a row of totals"] += len(held)


def whole_rows(sheet: Sheet, skipped: Counter[str]) -> Iterator[Row]:
    """The rows other than headers, each at least as wide as the named part of the header."""
    header = sheet.header[1]
    named = max((at + 1 for at, heading in enumerate(header) if heading.strip()), default=0)
    headings = [fold(heading) for heading in header[:named]]
    last = header[named - 1]
    widths = {named, len(header)}
    for count, row in enumerate(sheet.rows):
        line, cells = row
        if len(cells) not in widths or len(cells) > len(header):
            if sheet.delimiter is None:
                cells += [""] * (named - len(cells))
            else:
                if count == 0 and len(cells) > named:
                    widths.add(len(cells))  # rows end in a separator that the header lacks
                if len(cells) not in widths or "".join(cells[len(header) :]).strip():
                    raise problem(sheet.place(line), _ragged(len(cells), len(header), sheet))
        if cells[named - 1] == last and [fold(cell) for cell in cells[:named]] == headings:
            skipped["a repeated header"] += 1
        else:
            yield row


def _ragged(cells: int, width: int, sheet: Sheet) -> str:
    counts = f"the row has {cells} cell{'s' * (cells != 1)} where the header has {width}"
    if cells < width:
        return f"{counts}; complete the row or delete it"
    return f'{counts}; put quotes around any cell that contains "{sheet.delimiter}"'
