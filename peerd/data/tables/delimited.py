"""Split the text of a CSV file into rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from peerd.data.files import MAX_FILE_BYTES, problem, too_large

DELIMITERS = ",;\t|"
MAX_ROW_CHARACTERS = 4_000_000

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_NUMBER = re.compile(r"\s*-?[0-9][0-9.,]*\s*")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"ARROW1": "an Arrow or Feather file",
    b"RDX3\n": "a file of R's own",
    b"X\n\x00\x00\x00": "a file of R's own",
    b"%PDF": "a PDF file",
    b"SQLite format": "a database",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"BZh9": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
}


def text_lines(path: Path, file: io.BufferedReader, encoding: str) -> Iterator[str]:
    start = file.peek(1024)[:1024]
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise problem(path, f"is {kind}; save the table as CSV or .xlsx")
    number = size = 0
    # A bad byte in a column that the task does not use is harmless. In another, it is refused.
    errors = "strict" if encoding.startswith(("utf-16", "utf-32")) else "replace"
    with io.TextIOWrapper(file, encoding, errors) as text:
        try:
            while line := text.readline(MAX_ROW_CHARACTERS + 1):
                number += 1
                size += len(line)
                if len(line) > MAX_ROW_CHARACTERS:
                    raise _too_long(path, number)
                if size > MAX_FILE_BYTES:
                    raise too_large(path)
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise problem(path, "its text is damaged; save it again as UTF-8 CSV") from None


def split_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    taken: list[str] = []  # the lines of the row that is being read
    number = 1

    def feed() -> Iterator[str]:
        size = 0
        for line in lines:
            size = size + len(line) if taken else len(line)
            if size > MAX_ROW_CHARACTERS:
                raise _too_long(path, number)
            taken.append(line)
            yield line.rstrip() if delimiter == " " else line

    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
            if len(taken) > 1 and not _well_quoted(taken, delimiter):
                sentence = 'a quote (") opens a cell and is never closed; close or remove it'
                raise problem(f"{path}, line {number}", sentence)
            if len(taken) > 1 and _each_is_a_row(taken, delimiter, len(cells)):
                joined = f'quotes (") join this line and the next {len(taken) - 1} into one row'
                raise problem(f"{path}, line {number}", f"{joined}; remove them")
            yield number, cells
            number += len(taken)
            taken.clear()
    except csv.Error:
        limit = f"{csv.field_size_limit():,} characters"
        sentence = f'a cell is longer than {limit}; shorten it, or close its quote (")'
        raise problem(f"{path}, line {number}", sentence) from None


def _well_quoted(lines: list[str], delimiter: str) -> bool:
    """The lenient reader would let one stray quote swallow the rows below it."""
    unpadded = (re.sub('" +', '"', line) for line in lines)
    try:
        list(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _each_is_a_row(lines: list[str], delimiter: str, width: int) -> bool:
    """Two ditto or inch marks in one column are valid CSV, and hide the rows between them."""
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if any(len(cells) != width for cells in rows):
        return False
    first, last = ([bool(_NUMBER.fullmatch(c)) for c in cells] for cells in (rows[0], rows[-1]))
    return any(here and there for here, there in zip(first, last, strict=True))


def _too_long(path: Path, line: int) -> Exception:
    sentence = f"the row is longer than {MAX_ROW_CHARACTERS:,} characters; drop unused columns"
    return problem(f"{path}, line {line}", sentence)
