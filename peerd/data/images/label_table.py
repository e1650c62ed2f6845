"""List the images that a table of file names and labels gives."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from peerd.data.files import problem
from peerd.data.images.folders import Listing, image_files, is_image_name
from peerd.data.labels import Vocabulary
from peerd.data.tables.numbers import NumberColumn
from peerd.data.tables.read import CodeColumn, Column
from peerd.data.tables.records import locate, records
from peerd.data.tables.sheet import Sheet, open_sheet
from peerd.task.cells import fold, heading_key
from peerd.task.data import ImageData

# As heading keys, in order of preference.
HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imageid"),
    "label": ("label", "labels", "class", "target", "category", "diagnosis"),
}


def list_table(data: ImageData, path: Path, renamed: Mapping[str, str], labelled: bool) -> Listing:
    skipped: Counter[str] = Counter()
    with open_sheet(path, wanted_headings(renamed)) as sheet:
        sheet, positions = find_columns(sheet, renamed, labelled)
        rows = list(records(sheet, skipped))
    headings = [sheet.header[1][at].strip() for at in positions]
    labels = None
    if labelled:
        at = positions[1]
        column: Column = NumberColumn(sheet, headings[1])
        if data.classes:
            column = CodeColumn(sheet, headings[1], Vocabulary(data.class_values), "classes")
        kept = [row for row in rows if not column.is_missing(row[1][at])]
        skipped += Counter({"no label": len(rows) - len(kept)})
        if not (rows := kept):
            raise problem(sheet.name, f'no row has a label; fill in the column "{headings[1]}"')
        column.extend([cells[at] for _, cells in rows], [line for line, _ in rows])
        labels = column.finish("")
    finder = Finder(path.parent)
    names = [cells[positions[0]].strip() for _, cells in rows]
    places = (sheet.place(line, headings[0]) for line, _ in rows)
    return Listing(list(map(finder.find, names, places)), names, labels, skipped)


def wanted_headings(renamed: Mapping[str, str]) -> set[str]:
    own = {heading_key(renamed[role]) for role in HEADINGS if role in renamed}
    return own.union(*HEADINGS.values())


def find_columns(
    sheet: Sheet, renamed: Mapping[str, str], labelled: bool
) -> tuple[Sheet, list[int]]:
    """The positions of the file name and the label. Two columns need no header."""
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
    roles = ["file", "label"] if labelled else ["file"]
    return sheet, locate(sheet, roles, {**names, **renamed})


class Finder:
    """Finds a file even if the table was typed on a system that ignores case and suffixes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, name: str, place: str) -> Path:
        name = name.replace("\\", "/")
        if os.path.isfile(self._folder / name):
            return self._folder / name
        matches = self._by_ending.get(re.sub(r"^(\./)+", "", fold(name)), [])
        if len(matches) > 1:
            twins = " or ".join(str(match.relative_to(self._folder)) for match in matches[:2])
            raise problem(place, f'"{name}" could be {twins}; write its whole path')
        if not matches:
            fix = "give its path from the table's folder, or delete the row"
            raise problem(place, f'there is no image "{name[:200]}"; {fix}')
        return matches[0]

    @cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in image_files(self._folder):
            parts = file.relative_to(self._folder).parts
            for start in range(len(parts)):
                ending = fold("/".join(parts[start:]))
                found[ending].append(file)
                found[ending.rpartition(".")[0]].append(file)
        return found
