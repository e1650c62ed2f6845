"""Find places in the text of a TOML file, and explain its usual slips."""

import re
import tomllib
from collections.abc import Iterator

from peerd.task.fields import Keys

_PART = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_KEY = rf"{_PART}(?:\s*\.\s*{_PART})*"
_HEADER = re.compile(rf"\s*+\[\[?\s*({_KEY})\s*\]\]?\s*(#.*)?$")
_SETTING = re.compile(rf"\s*+({_KEY})\s*=")

# What the line shows, what tomllib says, and the fix. The first match wins.
_SLIPS = (
    ("[\u201c\u201d\u2018\u2019\u201e]", "", 'has curly quotes; type straight ones (")'),
    ("[\xa0\u200b\u3000\ufeff]", "", "has a non-breaking or invisible space; type it again"),
    (r"^\s*```", "", "has a Markdown fence; delete the line"),
    (r"\\", "escape|hex value", "has a backslash in double quotes; use 'single quotes' for it"),
    ("", "twice|overwrite|redefine", "sets a key or opens a table for the second time; keep one"),
    (r"^\s*[\w-]+\s*:", "Expected '='", "has a colon after the key; write key = value"),
    ("", "Expected '='", "is not a setting; write key = value, with quotes if the key has spaces"),
    (r"^\s*(;|//)", "", "is not a TOML comment; start it with #"),
    (r"=\s*(#|$)", "Invalid value", "has no value; give one or delete the line"),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\s*(#|$)", "", "is not valid; write true or false"),
    (r"=\s*-?([0-9]*,|\.)[0-9]", "", "has a malformed number; write it like 0.5 or 1000"),
    (r"[=\[,]\s*[^\W\d]|=\s*[./~]", "Invalid value", 'has text without quotes; put it in "quotes"'),
    ("", "Unclosed", "has a list or table that lacks a comma or its closing bracket; add it"),
    ("", r"Unterminated|character '\\n'", "has a quote that is never closed; close it"),
)


def explain(text: str, message: str) -> tuple[int, str]:
    """The line of a syntax error, and what to do about it."""
    lines = text.rstrip("\n").split("\n")
    reason, _, place = message.rpartition(" (at ")
    found = re.match(r"line (\d+)", place)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    line = lines[number - 1][:500]
    shown = f"`{line.strip()[:60]}`"
    for in_line, in_reason, fix in _SLIPS:
        if re.search(in_line, line) and re.search(in_reason, reason):
            return number, f"{shown} {fix}"
    return number, f"{shown} is not TOML ({reason[:1].lower()}{reason[1:100]}); correct the line"


def spell(keys: Keys) -> str:
    """A place as one would write it, such as data.categorical."chest pain"."""
    names = [key for key in keys if isinstance(key, str)]
    path = ".".join(name if re.fullmatch(r"[\w-]+", name) else f'"{name}"' for name in names)
    items = "".join(f", item {key + 1}," for key in keys if isinstance(key, int))
    return path[:150] + items


def line_of(text: str, keys: Keys) -> int | None:
    """The line that sets `keys`, or else the nearest table above them."""
    best, best_depth = None, 0
    for number, path in _definitions(text):
        depth = min(len(path), len(keys))
        if path[:depth] == keys[:depth] and depth > best_depth:
            best, best_depth = number, depth
    return best


def _definitions(text: str) -> Iterator[tuple[int, Keys]]:
    table: Keys = ()
    in_text = False
    for number, line in enumerate(text.split("\n"), 1):
        if not in_text:
            if header := _HEADER.match(line):
                table = _split(header[1])
                yield number, table
            elif setting := _SETTING.match(line):
                yield number, table + _split(setting[1])
        in_text ^= (line.count('"""') + line.count("'''")) % 2 == 1


def _split(key: str) -> Keys:
    try:
        nested = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        return (key,)
    parts = []
    while isinstance(nested, dict):
        ((part, nested),) = nested.items()
        parts.append(part)
    return tuple(parts)
