"""Read JSON and JSONL records: conversations in their usual forms, or plain documents."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from peerd.data.expansion import without_blanks
from peerd.data.text.files import suffix
from peerd.errors import DataError, printable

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
