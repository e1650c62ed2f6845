"""Turn the text of a task or config into its checked form, or into one sentence on its fault."""

import tomllib
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from peerd.errors import ConfigError, printable
from peerd.task.encoding import encoding_of
from peerd.task.fields import Fault, Keys, Section
from peerd.task.schema import Task

MAX_SETTINGS_BYTES = 2**20
MAX_KEY_DOTS = 200  # tomllib's time and memory grow with the square of a key's parts

Root = TypeVar("Root", bound=Section)


def decode_text(raw: bytes, source: str) -> str:
    """The text of a settings file, whichever editor saved it."""
    try:
        return _tidy(raw.decode(encoding_of(raw)))
    except UnicodeError:
        raise _error(source, None, "is not text; save it as UTF-8") from None


def parse_task(text: str, source: str) -> Task:
    return parse_settings(text, source, Task)


def with_aggregation(text: str, settings: dict[str, Any]) -> Task | None:
    """A valid task with these keys of [aggregation] set, unless it would then be refused."""
    tables = tomllib.loads(_tidy(text))
    tables["aggregation"] = tables.get("aggregation", {}) | settings
    task = msgspec.convert(tables, Task)
    return None if next(_complaints(task, task, tables, ()), None) else task


def parse_settings(text: str, source: str, kind: type[Root]) -> Root:
    text = _tidy(text)
    tables = _read_toml(text, source)
    try:
        root = msgspec.convert(tables, kind)
    except msgspec.ValidationError as error:
        from peerd.task.diagnose import diagnose

        fault: Fault | None = diagnose(tables, kind) or ((), f"is not valid: {error}")
    else:
        fault = next(_complaints(root, root, tables, ()), None)
    if fault is None:
        return root

    from peerd.task.diagnose import line_of, spell

    keys, sentence = fault
    raise _error(source, line_of(text, keys), f"{spell(keys)} {sentence}".strip())


def _tidy(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read_toml(text: str, source: str) -> dict[str, Any]:
    if len(text) > MAX_SETTINGS_BYTES:
        raise _error(source, None, f"is over {MAX_SETTINGS_BYTES:,} bytes; check the file's name")
    too_deep = "is nested too deeply; write plain tables and lists"
    for number, line in enumerate(text.split("\n"), 1):
        keys = line if line.lstrip().startswith("[") else line.rpartition("=")[0]
        if keys.count(".") > MAX_KEY_DOTS:
            raise _error(source, number, too_deep)
    try:
        tables = tomllib.loads(text)
        repr(tables)  # a hexadecimal number can be too long for any message to show
        return tables
    except tomllib.TOMLDecodeError as error:
        from peerd.task.diagnose import explain

        raise _error(source, *explain(text, str(error))) from None
    except RecursionError:
        raise _error(source, None, too_deep) from None
    except ValueError:
        raise _error(source, None, "has a number with thousands of digits; shorten it") from None


def _complaints(section: Section, root: Section, table: Any, at: Keys) -> Iterator[Fault]:
    for key, sentence in section.complaints(root, table.keys()):
        # A table's own keys, such as column names, may hold dots.
        yield (*at, *(key.split(".", 1) if key else ())), sentence
    for name in section.__struct_fields__:
        if isinstance(inner := getattr(section, name), Section):
            yield from _complaints(inner, root, table.get(name, {}), (*at, name))


def _error(source: str, line: int | None, sentence: str) -> ConfigError:
    # A source such as --signaling is an option, which has no lines.
    place = source if line is None or source.startswith("--") else f"{source}, line {line}"
    return ConfigError(f"{printable(place)}: {printable(sentence, 500)}.")
