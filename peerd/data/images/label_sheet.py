"""List images whose names and labels stand in a table, or in Hugging Face's metadata.jsonl."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from peerd.data.decoding import Dialect, file_encoding
from peerd.data.files import open_unpacked, problem, without_blanks
from peerd.data.images.account import FileAccount
from peerd.data.images.finder import Finder, ImageList, column_groups
from peerd.data.scans.formats import is_image_name
from peerd.data.tables.delimited import text_lines
from peerd.data.tables.formats import cell_text
from peerd.data.tables.sheet import Sheet, locate, open_sheet, records
from peerd.data.targets import TargetColumns
from peerd.task.cells import heading_key
from peerd.task.data import ImageData

# As heading keys, in order of preference.
HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imageid"),
    "label": ("label", "labels", "class", "target", "category", "diagnosis"),
}
MAX_JSON_KEYS = 1000


def list_table(
    data: ImageData,
    path: Path,
    renamed: Mapping[str, str],
    dialect: Dialect,
    account: FileAccount,
    labelled: bool,
) -> ImageList:
    skipped: Counter[str] = Counter()
    columns = [target.column for target in data.targets if labelled]
    wanted = wanted_headings(renamed) | {heading_key(renamed.get(name, name)) for name in columns}
    if labelled and data.group:
        wanted.add(group := heading_key(renamed.get(data.group, data.group)))
    with open_list(path, wanted, dialect) as sheet:
        sheet, (file_at, *positions) = find_columns(sheet, renamed, columns)
        rows = every_row = list(records(sheet, skipped))
    if (
        labelled
        and data.group
        and columns == ["label"]
        and heading_key(sheet.header[1][positions[0]]) == group
    ):
        raise problem(sheet.place(sheet.header[0]), 'the header has no column "label"; add it')
    labels = groups = None
    if labelled:
        targets = TargetColumns(data, sheet, positions)
        if not (rows := targets.take(rows, skipped)):
            raise targets.none_labelled()
        labels, groups = targets.finish(""), column_groups(sheet, rows, data.group, renamed)
    finder = Finder(path.parent, len(data.size))
    found = finder.column(sheet, rows, file_at)
    account.read_from(sheet, skipped)
    if labelled:
        kept = {line for line, _ in rows}
        unlabelled = (cells[file_at].strip() for line, cells in every_row if line not in kept)
        for name in finder.unlisted([*found, *map(finder.matches, unlabelled)]):
            account.skip("an image without a row", name)
    names = [
        cells[file_at].strip() if len(own) == 1 else finder.name_of(source)
        for (_, cells), own in zip(rows, found, strict=True)
        for source in own
    ]
    of_row = np.repeat(np.arange(len(rows)), list(map(len, found)))
    labels, groups = (None if each is None else each[of_row] for each in (labels, groups))
    return ImageList(list(chain.from_iterable(found)), names, labels, groups)


@contextmanager
def open_list(path: Path, wanted: Set[str], dialect: Dialect) -> Iterator[Sheet]:
    if path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        yield _json_sheet(path, dialect)
    else:
        with open_sheet(path, wanted, dialect) as sheet:
            yield sheet


def _json_sheet(path: Path, dialect: Dialect) -> Sheet:
    entries, headings = [], dict[str, None]()
    with open_unpacked(path) as file:
        lines = text_lines(path, file, file_encoding(file, dialect.encoding).name)
        for number, line in without_blanks(path, enumerate(lines, 1), str.strip):
            try:
                entry = dict(json.loads(line).items())
            except (ValueError, AttributeError, RecursionError):
                fix = 'write one such as {"file_name": "a.png", "label": "cat"} on each line'
                raise problem(f"{path}, line {number}", f"is not a JSON object; {fix}") from None
            entries.append((number, entry))
            headings |= dict.fromkeys(entry)
            if len(headings) > MAX_JSON_KEYS:
                raise problem(path, f"has over {MAX_JSON_KEYS:,} different keys; remove some")
    rows = ((line, [cell_text(entry.get(key)) for key in headings]) for line, entry in entries)
    return Sheet(str(path), ",", (1, list(headings)), rows, dialect=Dialect(decimal_mark="."))


def wanted_headings(renamed: Mapping[str, str]) -> set[str]:
    own = {heading_key(renamed[role]) for role in HEADINGS if role in renamed}
    return own.union(*HEADINGS.values())


def find_columns(
    sheet: Sheet, renamed: Mapping[str, str], targets: Sequence[str]
) -> tuple[Sheet, list[int]]:
    """The positions of the file name and the targets. Two columns need no header."""
    line, header = sheet.header
    if any(map(is_image_name, header)):
        numbered = [f"column {at + 1}" for at in range(len(header))]
        sheet = replace(sheet, header=(line, numbered), rows=chain([sheet.header], sheet.rows))
        header = numbered
    first = next(sheet.rows, None)
    if first is None:
        raise problem(sheet.name, "has no rows; add one with each image's file name and label")
    sheet = replace(sheet, rows=chain([first], sheet.rows))

    present = {heading_key(heading): heading.strip() for heading in header if heading.strip()}
    names = {}
    for role, keys in HEADINGS.items():
        if usual := [present[key] for key in keys if key in present]:
            names[role] = usual[0]
    if pictured := [h for h, cell in zip(header, first[1], strict=False) if is_image_name(cell)]:
        names.setdefault("file", pictured[0].strip())
    if len(present) == 2 and not names:
        names["file"] = next(iter(present.values()))
    if len(present) == 2 and len(names) == 1:
        (other,) = set(present.values()) - set(names.values()) or {"label"}
        names["label" if "file" in names else "file"] = other
    return sheet, locate(sheet, ["file", *targets], {**names, **renamed})
