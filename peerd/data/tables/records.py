"""Find the task's columns in a sheet, and tell its samples from its other rows."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain

from peerd.data.files import problem
from peerd.data.tables.delimited import Row
from peerd.data.tables.sheet import Sheet
from peerd.task.cells import fold, heading_key

MAX_TOTAL_ROWS = 8

# Not any words after "Total": "Total knee replacement" is a sample.
_TOTAL = re.compile(
    r"\s*((grand )?totals?|sum|summe|gesamt|totale|totaal|average|mean)"
    r"( (patients|cases|samples|rows|records|count|of all))?\W*(\(.*\)\W*)?",
    re.I,
)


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
