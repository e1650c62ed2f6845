"""Tell by a file's content whether it holds text, JSON or a table, and read the last two."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from peerd.data.decoding import Dialect
from peerd.data.files import ZIP_MAGIC, open_unpacked, problem, without_blanks
from peerd.data.tables.formats import FORMATS
from peerd.data.tables.sheet import Sheet, open_sheet, whole_rows
from peerd.data.text.conversations import (
    ANSWER_KEYS,
    LIST_KEYS,
    PROMPT_KEYS,
    field_key,
    is_conversation,
    is_messages,
)
from peerd.data.text.files import suffix
from peerd.errors import DataError
from peerd.task.cells import heading_key

Form = Literal["plain text", "JSON", "a table"]
Renamed = Mapping[str, str]  # a field's usual name -> this site's

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst", ".raw", ".tokens")
LINE_SUFFIXES = (".jsonl", ".ndjson")
RECORD_SUFFIXES = (".json", *LINE_SUFFIXES)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")

MAX_JSON_CHARACTERS = 2**28  # of one JSONL line, or of a file that is one JSON value
OPENING_BYTES = 2**16

SPACE = re.compile(r"[ \t\n]*")
JSON_OPENING = re.compile(r'[\s\[]*\{\s*"')
JSON_KEY = re.compile(r'"([^"\\]{1,60})"\s*:')
SEPARATOR = re.compile(r"[,;\t]")


def usual_name(name: str, renamed: Renamed) -> str:
    key = field_key(name)
    return next((usual for usual, own in renamed.items() if field_key(own) == key), key)


def form_of(path: Path, renamed: Renamed) -> Form:
    with open_unpacked(path) as file:
        raw = file.read(OPENING_BYTES)
    if raw.startswith(ZIP_MAGIC) or any(raw.startswith(f.magic, f.offset) for f in FORMATS):
        return "a table"
    # Enough to find the names of fields in any encoding, with or without a byte-order mark.
    opening = raw.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff").lstrip()
    if JSON_OPENING.match(opening):
        keys = {usual_name(key, renamed) for key in JSON_KEY.findall(opening)}
        if is_conversation(keys) or keys & {"text", "role", "from"}:
            return "JSON"
    headings = SEPARATOR.split(re.split(r"[\r\n]", opening)[0])
    keys = {usual_name(heading.strip('" '), renamed) for heading in headings}
    if suffix(path) in TABLE_SUFFIXES or (len(keys) > 1 and is_conversation(keys)):
        return "a table"
    return "JSON" if suffix(path) in RECORD_SUFFIXES else "plain text"


def is_corpus_file(path: Path, renamed: Renamed, dialect: Dialect) -> bool:
    """Of a folder's files, where a table may also be a list of the others."""
    if suffix(path) in TEXT_SUFFIXES + RECORD_SUFFIXES:
        return True
    try:
        if (form := form_of(path, renamed)) != "a table":
            return form == "JSON"
        with open_table(path, renamed, dialect) as sheet:
            return is_conversation(usual_name(name, renamed) for name in sheet.header[1])
    except DataError:  # it is counted among the files of other kinds
        return False


@contextmanager
def open_table(path: Path, renamed: Renamed, dialect: Dialect) -> Iterator[Sheet]:
    known = (*LIST_KEYS, *PROMPT_KEYS, *ANSWER_KEYS, "text", *renamed.values())
    with open_sheet(path, set(map(heading_key, known)), dialect) as sheet:
        if sheet.encoding and sheet.encoding.doubtful:
            raise problem(path, sheet.encoding.note)
        yield sheet


def table_records(sheet: Sheet, skipped: Counter[str]) -> Iterator[tuple[str, Any]]:
    """Each row with its place."""
    line, headings = sheet.header
    names = Counter(filter(None, map(field_key, headings)))
    if twice := next((name for name, count in names.items() if count > 1), None):
        raise problem(sheet.place(line), f'two columns are named "{twice}"; rename or delete one')
    for line, cells in whole_rows(sheet, skipped):
        named = itertools.zip_longest(headings, cells, fillvalue="")
        yield sheet.place(line), {name: cell or None for name, cell in named if name.strip()}


def json_records(file: IO[str], path: Path) -> Iterator[tuple[str, Any]]:
    return ((f"{path}, line {line}", value) for line, value in json_values(file, path))


def json_values(file: IO[str], path: Path) -> Iterator[tuple[int, Any]]:
    """Each record with the line that it starts on. JSON is often named JSONL, and the reverse."""
    lines = enumerate(iter(lambda: bounded(file.readline(MAX_JSON_CHARACTERS), path), ""), 1)
    filled = without_blanks(path, lines, str.strip)
    number, first = next(filled, (0, ""))
    if not first:
        return
    opening = first.strip()
    one_object = opening.startswith("{") and opening.endswith("}")
    if opening in ("{", "[") or (suffix(path) not in LINE_SUFFIXES and not one_object):
        text = bounded(first + file.read(MAX_JSON_CHARACTERS), path)
        yield from numbered_values(text, number, path)
        return
    for at, line in itertools.chain([(number, first)], filled):
        yield from numbered_values(line.rstrip(), at, path)


def bounded(text: str, path: Path) -> str:
    if len(text) >= MAX_JSON_CHARACTERS:
        raise DataError(
            f"{path} holds a JSON value of over {MAX_JSON_CHARACTERS:,} characters; "
            "save it as JSONL, with one record a line."
        )
    return text


def numbered_values(text: str, first_line: int, path: Path) -> Iterator[tuple[int, Any]]:
    line, counted = first_line, 0
    try:
        for start, value in located_values(text):
            line += text.count("\n", counted, start)
            counted = start
            yield line, value
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {first_line + error.lineno - 1}: this is not valid JSON "
            f"({error.msg}, column {error.colno}); correct or remove it."
        ) from None
    except (RecursionError, ValueError):
        raise DataError(
            f"{path}, line {line}: this JSON is too deep or holds a huge number; remove it."
        ) from None


def located_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each record with its offset. An array is a list of records, unless it is one of messages."""
    decode = json.JSONDecoder().raw_decode

    def skip(offset: int) -> int:
        space = SPACE.match(text, offset)
        return space.end() if space else offset

    start = skip(0)
    while start < len(text):
        value, end = decode(text, start)
        if isinstance(value, list) and not is_messages(value):
            for item in value:
                start = skip(start + 1)  # past the bracket or comma
                yield start, item
                start = skip(decode(text, start)[1])
        else:
            yield start, value
        start = skip(end)
