"""Say in a user's words what is wrong with a TOML file, and on which line.

tomllib or msgspec has already decided that something is, so a good file never needs this module.
"""

import difflib
import re
import tomllib
from collections.abc import Iterator
from operator import ge, gt, le, lt
from typing import Any

from msgspec import inspect as types

from peerd.task.fields import Fault, Keys, Section, one_of

_PYTHON_TYPES: dict[type[types.Type], tuple[type, ...]] = {
    types.BoolType: (bool,),
    types.IntType: (int,),
    types.FloatType: (int, float),
    types.StrType: (str,),
    types.LiteralType: (str, int),
    types.ListType: (list,),
    types.VarTupleType: (list,),
    types.TupleType: (list,),
    types.DictType: (dict,),
    types.StructType: (dict,),
}
# What a value must look like where its schema has a regular expression.
_SHAPES = {"factory": '"package.module:function"', "name": 'a plain name, such as "resnet18"'}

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


def diagnose(tables: dict[str, Any], root: type[Section]) -> Fault | None:
    schema = types.type_info(root)
    return next(_Search(schema).faults(tables, schema, ()), None)


class _Search:
    def __init__(self, root: types.Type) -> None:
        self._homes: dict[str, str] = {}  # key -> where it belongs
        for place, struct in tables_of(root, ""):
            where = f"under [{place}]" if place else "at the top, above the first [table]"
            kind = f' with kind = "{struct.tag}"' if struct.tag else ""
            for field in struct.fields:
                self._homes.setdefault(field.name, where + kind)

    def faults(self, value: Any, kind: types.Type, at: Keys) -> Iterator[Fault]:
        options = _options(kind)
        fitting = [o for o in options if type(value) in _PYTHON_TYPES.get(type(o), ())]
        if not fitting:
            yield at, _mismatch(value, options, at)
            return
        match kind := fitting[0]:
            case types.StructType():
                yield from self._table(value, fitting, at)
            case types.DictType():
                for key, item in value.items():
                    yield from self.faults(item, kind.value_type, (*at, key))
            case types.TupleType() if len(value) == len(kind.item_types):
                for number, item_type in enumerate(kind.item_types):
                    yield from self.faults(value[number], item_type, (*at, number))
            case types.ListType() | types.VarTupleType() if _within(len(value), kind):
                for number, item in enumerate(value):
                    yield from self.faults(item, kind.item_type, (*at, number))
            case _ if not any(_allows(option, value) for option in fitting):
                yield at, _mismatch(value, options, at)

    def _table(self, table: dict[str, Any], options: list[Any], at: Keys) -> Iterator[Fault]:
        struct, table = options[0], dict(table)
        if struct.tag is not None:
            tags = tuple(option.tag for option in options)
            if "kind" not in table:
                yield at, f"has no kind; add kind = {one_of(tags)}"
                return
            if (tag := table.pop("kind")) not in tags:
                yield (*at, "kind"), _mismatch(tag, [types.LiteralType(tags)], at)
                return
            struct = options[tags.index(tag)]
        fields = {field.name: field for field in struct.fields}
        for key, value in table.items():
            if key in fields:
                yield from self.faults(value, fields[key].type, (*at, key))
            else:
                yield (*at, key), f"is not a setting{self._instead(key, list(fields))}"
        for name, field in fields.items():
            if field.required and name not in table:
                if isinstance(_options(field.type)[0], types.StructType):
                    yield (*at, name), f"is missing; add a [{name}] table"
                else:
                    yield (*at, name), f"is missing; set it to {_wanted(field.type, name)}"

    def _instead(self, key: str, known: list[str]) -> str:
        if near := _nearest(key, known, 0.8):
            return f'; the nearest is "{near}"'
        if key in self._homes:
            return f" here; it belongs {self._homes[key]}"
        initials = {"".join(word[0] for word in name.split("_")): name for name in known}
        if near := _nearest(key, known, 0.6) or (initials.get(key) if len(key) > 1 else None):
            return f'; the nearest is "{near}"'
        return f"; remove it or use one of {', '.join(known)}" if known else "; remove it"


def _options(kind: types.Type) -> list[Any]:
    if isinstance(kind, types.Metadata):
        return _options(kind.type)
    if isinstance(kind, types.UnionType):
        options = (option for member in kind.types for option in _options(member))
        return [option for option in options if not isinstance(option, types.NoneType)]
    return [kind]


def tables_of(kind: types.Type, place: str) -> Iterator[tuple[str, types.StructType]]:
    for option in _options(kind):
        if isinstance(option, types.StructType):
            yield place, option
            for field in option.fields:
                yield from tables_of(field.type, f"{place}.{field.name}".lstrip("."))


def _within(length: int, kind: Any) -> bool:
    return bool((kind.min_length or 0) <= length <= (kind.max_length or length))


def _allows(kind: Any, value: Any) -> bool:
    match kind:
        case types.LiteralType():
            return value in kind.values
        case types.StrType():
            return _within(len(value), kind) and bool(re.search(kind.pattern or "", value))
        case types.IntType() | types.FloatType():
            tests = (("gt", gt), ("ge", ge), ("lt", lt), ("le", le))
            bounds = ((test, getattr(kind, name)) for name, test in tests)
            return all(bound is None or test(value, bound) for test, bound in bounds)
    return isinstance(kind, types.BoolType)


def _nearest(word: str, known: list[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100].lower(), known, 1, cutoff)), None)


def _mismatch(value: Any, options: list[Any], at: Keys) -> str:
    name = str(at[-1])
    wanted = " or ".join(dict.fromkeys(_wanted(option, name) for option in options))
    choices = [str(choice) for option in options for choice in getattr(option, "values", ())]
    if isinstance(value, str):
        if (near := _nearest(value, choices, 0.7)) and not near.isdigit():
            return f'is {_shown(value)}; write "{near}" (the choices are {wanted})'
        if re.fullmatch("[-+.0-9e]+|true|false", value) and "text" not in wanted:
            wanted += ", without quotes"
    return f"is {_shown(value)}; set it to {wanted}"


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, int) and abs(value) > 10**30:
        return "a huge number"
    return f'"{value[:60]}"' if isinstance(value, str) else str(value).lower()


def _wanted(kind: Any, name: str) -> str:
    match kind := _options(kind)[0]:
        case types.LiteralType():
            return one_of(kind.values)
        case types.BoolType():
            return "true or false"
        case types.IntType() | types.FloatType():
            words = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
            bounds = ((word, getattr(kind, key)) for key, word in words.items())
            limits = " and ".join(
                f"{word} {bound:g}" for word, bound in bounds if bound is not None
            )
            noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
            return f"{noun} ({limits})" if limits else noun
        case types.StrType() if kind.pattern and name in _SHAPES:
            return _SHAPES[name]
        case types.StrType():
            length = f" ({kind.min_length or 0} to {kind.max_length} characters)"
            return "text in quotes" + (length if kind.max_length else "")
        case types.TupleType():
            return f"a list of {len(kind.item_types)} numbers in [brackets]"
        case types.ListType() | types.VarTupleType():
            length = f" of {kind.min_length or 0} to {kind.max_length} items"
            return f"a list{length if kind.max_length else ''} in [brackets]"
    return "a table"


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
