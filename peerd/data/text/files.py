"""Find a corpus's files, and open each in the encoding that it was saved in.

JSON and JSONL files hold records: conversations in their usual forms, or plain documents.
"""

import codecs
import gzip
import io
import itertools
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

from peerd.data.decoding import REMEDY, Encoding, file_encoding
from peerd.data.files import check_gzip, without_blanks
from peerd.errors import DataError, printable

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst", ".raw", ".tokens")
RECORD_SUFFIXES = (".json", ".jsonl", ".ndjson")
NOTES = ("README", "LICENSE", "LICENCE")  # about a corpus, not part of it
BLOCK_BYTES = 2**20

MAX_JSON_CHARACTERS = 2**28  # of one JSONL line, or of a file that is one JSON value

Role = Literal["system", "user", "assistant"]

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "tool": "user",  # a tool's result is something that the model reads, not writes
    "observation": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
}
LIST_KEYS = ("messages", "conversations", "conversation")
SPACE = re.compile(r"[ \t\n]*")


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(path: Path) -> tuple[list[Path], int]:
    """The files to read, in an order that is the same everywhere, and how many are left out."""
    if path.is_file():
        return [path], 0
    if not path.is_dir():
        raise DataError(f"{path} is not a file or folder; check the data path.")
    found: list[Path] = []
    visited: set[str] = set()
    for folder, subfolders, names in os.walk(path, onerror=refuse_folder, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # a link that leads back, or a second one
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    files = sorted(filter(is_corpus_file, found))
    if not files:
        raise DataError(f"{path} has no .txt, .md, .json or .jsonl file; check the data path.")
    return files, len(found) - len(files)


def is_corpus_file(path: Path) -> bool:
    readable = suffix(path) in TEXT_SUFFIXES + RECORD_SUFFIXES and path.is_file()
    return readable and path.stem.upper() not in NOTES


def refuse_folder(error: OSError) -> None:
    raise DataError(f"Cannot list {error.filename} ({error.strerror}); check its permissions.")


@contextmanager
def open_decoded(path: Path, stated: str | None = None) -> Iterator[io.TextIOWrapper]:
    """The file as text, with every kind of line ending turned into a line feed."""
    try:
        with path.open("rb") as file:
            raw: IO[bytes] = file
            if path.suffix.lower() == ".gz":
                check_gzip(path, file)
                raw = cast(IO[bytes], gzip.GzipFile(fileobj=file))
            encoding = checked_encoding(raw, path, stated).name
            raw.seek(0)
            text = io.TextIOWrapper(raw, encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{path} is not a whole gzip file; copy or compress it again.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path} ({error.strerror}); check its permissions.") from None


def checked_encoding(raw: IO[bytes], path: Path, stated: str | None) -> Encoding:
    """A model would learn garbled text without complaint, so any doubt is a refusal."""
    encoding = file_encoding(raw, stated)
    if bad_line := first_bad_line(raw, encoding.name):
        raise DataError(f"{path}, line {bad_line}: this is binary or badly encoded; {REMEDY}.")
    if encoding.doubtful:
        raise DataError(f"{path}: {encoding.note}.")
    return encoding


def first_bad_line(raw: IO[bytes], encoding: str) -> int | None:
    """The first line that does not decode or holds a NUL."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    while True:
        block = raw.read(BLOCK_BYTES)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(encoding, "replace") + "\0"
        good, bad, _ = text.partition("\0")
        line += good.count("\n")
        if bad or not block:
            return line if bad else None


class Turn(NamedTuple):
    role: Role
    text: str


class BadRecord(Exception):
    """The message is the cause and the fix, without the place."""


def read_records(file: IO[str], path: Path) -> Iterator[list[Turn] | str]:
    for line, record in json_values(file, path):
        try:
            yield interpret(record)
        except BadRecord as problem:
            raise DataError(f"{path}, line {line}: {problem}.") from None


def json_values(file: IO[str], path: Path) -> Iterator[tuple[int, Any]]:
    """Each record with the line that it starts on. JSON is often named JSONL, and the reverse."""
    lines = enumerate(iter(lambda: bounded(file.readline(MAX_JSON_CHARACTERS), path), ""), 1)
    filled = without_blanks(path, lines, str.strip)
    number, first = next(filled, (0, ""))
    if not first:
        return
    opening = first.strip()
    one_object = opening.startswith("{") and opening.endswith("}")
    if opening in ("{", "[") or (suffix(path) == ".json" and not one_object):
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
        if isinstance(value, list) and not (value and is_message(value[0])):
            for item in value:
                start = skip(start + 1)  # past the bracket or comma
                yield start, item
                start = skip(decode(text, start)[1])
        else:
            yield start, value
        start = skip(end)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "from" in value)


def interpret(record: Any) -> list[Turn] | str:
    if isinstance(record, dict):  # an export of a table gives every record every column
        record = {key: v for key, v in record.items() if v is not None or key not in LIST_KEYS}
    match record:
        case {"messages": messages} | {"conversations": messages} | {"conversation": messages}:
            turns = turns_of(messages)
        case {"prompt": list(prompt), "completion": list(completion)}:
            turns = turns_of(prompt + completion)
        case {"prompt": prompt, "completion": answer} | {"prompt": prompt, "response": answer}:
            turns = [Turn("user", text_of(prompt)), Turn("assistant", text_of(answer))]
        case {"instruction": instruction, "output": answer}:
            prompt = f"{text_of(instruction)}\n\n{text_of(record.get('input'))}".rstrip()
            turns = [Turn("user", prompt), Turn("assistant", text_of(answer))]
        case {"text": text} | str(text):
            return text_of(text)
        case list():
            return turns_of(record)
        case _:
            raise BadRecord(
                'this is not a conversation; give it "messages", "conversations", '
                '"prompt" and "completion", or "text"'
            )
    if record.get("system"):
        turns.insert(0, Turn("system", text_of(record["system"])))
    return turns


def turns_of(messages: Any) -> list[Turn]:
    if not isinstance(messages, list):
        raise BadRecord("the messages are not a list; put them in [ ]")
    return [turn_of(message) for message in messages]


def turn_of(message: Any) -> Turn:
    match message:
        case {"role": "assistant", "tool_calls": list()} if "content" not in message:
            return Turn("assistant", "")
        case {"role": str(role), "content": text} | {"from": str(role), "value": text}:
            if (known := ROLES.get(role.strip().lower())) is None:
                raise BadRecord(
                    f'the role "{printable(role, 40)}" is unknown; use system, user or assistant'
                )
            return Turn(known, text_of(text))
    raise BadRecord('a message is incomplete; give it "role" and "content", or "from" and "value"')


def text_of(content: Any) -> str:
    match content:
        case None:
            return ""
        case list():
            return "".join(text_of(part) for part in content)
        case str(text) | {"text": str(text)}:
            try:
                text.encode()
            except UnicodeEncodeError:
                raise BadRecord(r"a \u escape is half of a character; remove it") from None
            return text.replace("\r\n", "\n")
    raise BadRecord("a message's content is not text; make it a string")
