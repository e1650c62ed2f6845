"""Open a table of unknown dialect, and find its header, the task's columns and its samples."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path

from peerd.data.decoding import UNSTATED, Dialect, FileEncoding, file_encoding, sample_encoding
from peerd.data.files import ZIP_MAGIC, open_unpacked, problem, without_blanks
from peerd.data.tables.delimited import DELIMITERS, Row, split_rows, text_lines
from peerd.data.tables.formats import StoredTable, ValueLabels, cell_text, stored_table
from peerd.data.tables.header import describes, fit, has_row_names, is_a_sample
from peerd.data.tables.parts import table_in_parts
from peerd.errors import DataError
from peerd.task.cells import fold, heading_key

HEADER_SEARCH_ROWS = 100
MAX_UNIT_ROWS = 2
MAX_FOOT_ROWS = 12

# Not any words after "Total": "Total knee replacement" is a sample.
_TOTAL = re.compile(
    r"\s*((grand )?totals?|sum|summe|gesamt|totale|totaal|average|mean)"
    r"( (patients|cases|samples|rows|records|count|of all))?\W*(\(.*\)\W*)?",
    re.I,
)
# These are names and codes too, so one of them alone is a sample.
_FIGURE = re.compile(
    r"\s*(n|count|avg|median|mode|range|iqr|q[13]|(25|50|75)%|min(imum)?|max(imum)?|var(iance)?"
    r"|s\.?[de]|sem|std?\.? ?dev|std|(std\.?|standard) (deviation|error)|mittelwert|moyenne|media)"
    r"\W*",
    re.I,
)


@dataclass(frozen=True)
class Sheet:
    name: str  # the file, and the sheet of a workbook
    delimiter: str | None  # none unless the file is text
    header: Row
    rows: Iterator[Row]  # those below the header
    first: Sequence[Row] = ()  # of these, to look at without using them up
    needed: int | None = None  # cells that each row must have; by default, one for each heading
    encoding: FileEncoding | None = None
    dialect: Dialect = UNSTATED
    value_labels: ValueLabels = field(default_factory=dict)
    short: Counter[int] = field(default_factory=Counter)  # rows so far that end early, by length

    def place(self, line: int, column: str | None = None) -> str:
        place = f"{self.name}, {'line' if self.delimiter else 'row'} {line}"
        return place if column is None else f'{place}, column "{column}"'

    def notes(self) -> list[str]:
        """What a check should say of how the rows so far were read."""
        notes = []
        if self.encoding and self.encoding.assumed:
            notes.append(f"Check the file's encoding: {self.encoding.note}.")
        if count := self.short.total():
            notes.append(f"Rows that end early, whose last cells were taken as empty: {count:,}.")
        return notes

    @property
    def encoding_hint(self) -> str:
        """To add where a word in the file is not the one that the task has."""
        return f". Also, {self.encoding.note}" if self.encoding and self.encoding.assumed else ""


@contextmanager
def open_sheet(
    path: Path, wanted: Set[str] = frozenset(), dialect: Dialect = UNSTATED
) -> Iterator[Sheet]:
    """The table in `path` whose header has the most of the `wanted` heading keys."""
    if joined := table_in_parts(path):
        yield replace(_stored_sheet(path, joined), dialect=dialect)
        return
    with open_unpacked(path) as file:
        if file.peek(4).startswith(ZIP_MAGIC):
            sheet = _below_header(*_best_sheet(path, file, wanted), wanted)
        elif stored := stored_table(path, file, dialect.encoding):
            sheet = _stored_sheet(path, stored)
        else:
            sheet = _text_sheet(path, file, wanted, dialect.encoding)
        yield replace(sheet, dialect=dialect)


def _stored_sheet(path: Path, stored: StoredTable) -> Sheet:
    if not stored.headings:
        raise problem(path, "has no columns; save the table again")
    rows = enumerate((list(map(cell_text, row)) for row in stored.rows), 1)
    header = 0, list(stored.headings)
    return Sheet(str(path), None, header, rows, value_labels=stored.value_labels)


def _text_sheet(path: Path, file: BufferedReader, wanted: Set[str], stated: str | None) -> Sheet:
    if path.is_file():
        encoding = file_encoding(file, stated)
    else:  # a pipe can be read only once
        start_bytes = file.peek()
        encoding = sample_encoding(start_bytes.rpartition(b"\n")[0] or start_bytes, stated)
    lines = text_lines(path, file, encoding.name)
    start = list(islice(lines, HEADER_SEARCH_ROWS))
    fits = {delimiter: fit(_try(path, start, delimiter), wanted) for delimiter in DELIMITERS}
    if all(found.width < 2 for found in fits.values()):
        spaced = fit(_try(path, start, " "), wanted)
        fits |= {" ": spaced} if spaced.found or spaced.regular > 2 else {}
    delimiter = max(fits, key=fits.__getitem__)
    sheet = _below_header(str(path), split_rows(path, chain(start, lines), delimiter), wanted)
    line, headings = sheet.header
    if has_row_names(sheet.name, sheet.header, sheet.first, start):
        headings = ["", *headings]
    used = [at + 1 for at, heading in enumerate(headings) if heading_key(heading) in wanted]
    # Between spaces an empty cell leaves no trace, so there a short row may lack any of them.
    needed = None if delimiter == " " else max([*used, len(headings) // 2 + 1])
    return replace(
        sheet, delimiter=delimiter, header=(line, headings), needed=needed, encoding=encoding
    )


def _below_header(name: str, rows: Iterator[Row], wanted: Set[str]) -> Sheet:
    rows = without_blanks(name, rows, _filled)
    first = list(islice(rows, HEADER_SEARCH_ROWS))
    if not first:
        raise problem(name, "is empty; give a table with a header and a row for each sample")
    at = fit(first, wanted).header
    return Sheet(name, None, first[at], chain(first[at + 1 :], rows), first[at + 1 :])


def _best_sheet(path: Path, file: BufferedReader, wanted: Set[str]) -> tuple[str, Iterator[Row]]:
    from peerd.data.tables.workbook import Workbook  # openpyxl is slow to import

    book = Workbook(path, file)
    fits = {
        name: fit([r for r in islice(book.rows(name), HEADER_SEARCH_ROWS) if _filled(r[1])], wanted)
        for name in book.sheet_names
    }
    if not fits:
        raise problem(path, "has no visible sheet; unhide the one with the table")
    whole = [name for name, its in fits.items() if wanted and its.found == len(wanted)]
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


def refuse_without_header(sheet: Sheet) -> None:
    if is_a_sample(sheet.header, sheet.first) and sheet.first:
        sentence = "this is a sample, and the file has no header row; add one above it"
        raise problem(sheet.place(sheet.header[0]), sentence)


def locate(sheet: Sheet, columns: Sequence[str], renamed: Mapping[str, str]) -> list[int]:
    """The position of each column, under the site's own name for it if it has one."""
    line, header = sheet.header
    place = sheet.place(line) if line else sheet.name
    by_key = defaultdict(list)
    for position, heading in enumerate(header):
        by_key[heading_key(heading)].append(position)
    taken: dict[int, str] = {}
    for column in columns:
        name = renamed.get(column, column)
        found = by_key.get(heading_key(name), [])
        if not found:
            refuse_without_header(sheet)  # before any of a patient's cells is quoted as a heading
            hint = "" if "".join([name, *header]).isascii() else sheet.encoding_hint
            raise problem(place, _absent(column, name, header, columns) + hint)
        if len(found) > 1:
            found = [at for at in found if header[at].strip() == name] or found
        if len(found) > 1:
            twins = f'columns {found[0] + 1} and {found[1] + 1} are both named "{name}"'
            raise problem(place, f"{twins}; rename or delete one")
        if found[0] in taken:
            both = f'"{header[found[0]]}" would be both "{taken[found[0]]}" and "{column}"'
            raise problem(place, f"{both}; check [columns] in config.toml")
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
    ordinary: set[str] = set()  # such words, where they name a sample of this table
    rows = whole_rows(sheet, skipped)
    for count, row in enumerate(rows):
        first = row[1][0] or next(filter(None, row[1]), "")
        called = len(first) < 200 and (_TOTAL.fullmatch(first) or _FIGURE.fullmatch(first))
        if not called and not held:
            yield row
            continue
        is_figure = called and not any(first in listed for listed in values)
        if (
            is_figure
            and count
            and first not in ordinary | held.keys()
            and len(held) < MAX_FOOT_ROWS
        ):
            held[first] = row
            continue
        ordinary |= {*held, first} if is_figure else held.keys()
        yield from (*held.values(), row)
        held.clear()
        if any(map(_TOTAL.fullmatch, ordinary)):
            yield from rows
    words = [fold(first) for first in held]
    if words[:1] == ["max"] and not any(word.startswith("min") for word in words):  # a name
        yield held.pop(next(iter(held)))
    if len(held) == 1 and not _TOTAL.fullmatch(next(iter(held))):
        yield from held.values()
    elif held:
        skipped["a row of totals"] += len(held)


def whole_rows(sheet: Sheet, skipped: Counter[str]) -> Iterator[Row]:
    """The rows other than headers and notes, each as wide as the named part of the header."""
    header = sheet.header[1]
    named = max((at + 1 for at, heading in enumerate(header) if heading.strip()), default=0)
    headings = [fold(heading) for heading in header[:named]]
    last = header[named - 1]
    widths = {named, len(header)}
    units = _unit_lines(sheet)
    for count, row in enumerate(sheet.rows):
        line, cells = row
        if line in units:
            skipped["a row of units or descriptions"] += 1
            continue
        if len(cells) not in widths or len(cells) > len(header):
            if sheet.delimiter and count == len(units) and len(cells) > named:
                widths.add(len(cells))  # rows end in a separator that the header lacks
            if sheet.delimiter is None:
                cells += [""] * (named - len(cells))
            elif (sheet.needed or named) <= len(cells) < named:  # Excel leaves empty last cells off
                sheet.short[len(cells)] += 1
                cells += [""] * (named - len(cells))
            elif len(cells) not in widths or "".join(cells[len(header) :]).strip():
                notes = [row, *islice(sheet.rows, MAX_FOOT_ROWS)]
                if not count or len(notes) > MAX_FOOT_ROWS or not all(map(_is_a_note, notes)):
                    raise problem(sheet.place(line), _ragged(len(cells), len(header), sheet))
                skipped["a note below the table"] += len(notes)
                return
        if cells[named - 1] == last and [fold(cell) for cell in cells[:named]] == headings:
            skipped["a repeated header"] += 1
        else:
            yield row


def _unit_lines(sheet: Sheet) -> set[int]:
    lines: set[int] = set()
    for at, row in enumerate(sheet.first[:MAX_UNIT_ROWS]):
        if row[1] == sheet.header[1] or not describes(row, sheet.first[at + 1 :]):
            break
        lines.add(row[0])
    return lines


def _is_a_note(row: Row) -> bool:
    """Such as "(303 rows)" or "Source: ward 3", but not the start of a row that was cut off."""
    return len(row[1]) == 1 and bool(re.match(r"\s*[#(*]|\D*:|[^\W\d]+( [^ ,;]+){2}", row[1][0]))


def _ragged(cells: int, width: int, sheet: Sheet) -> str:
    counts = f"the row has {cells} cell{'s' * (cells != 1)} where the header has {width}"
    if cells < width:
        return f"{counts}; complete the row, with a separator for each empty cell, or delete it"
    return f'{counts}; put quotes around any cell that contains "{sheet.delimiter}"'
