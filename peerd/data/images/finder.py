"""Find the images that the cells of a table name, and the groups that they belong to."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.scans.formats import identity_of, stem_of
from peerd.data.scans.sources import ImageSource, find_sources, sources_at
from peerd.data.splits import NO_GROUP, Keys, group_keys
from peerd.data.tables.delimited import Row
from peerd.data.tables.sheet import Sheet, locate
from peerd.task.cells import fold, heading_key

PATIENT_ID = "patientid"  # the heading key of a group that DICOM's headers can give


@dataclass(frozen=True)
class ImageList:
    sources: list[ImageSource]
    names: list[str]
    labels: NDArray[Any] | None = None
    groups: Keys | None = None


class Finder:
    """Finds a file even if the table was typed on a system that ignores case and suffixes."""

    def __init__(self, folder: Path, dimensions: int) -> None:
        self.folder, self._dimensions = folder, dimensions

    def column(self, sheet: Sheet, rows: Sequence[Row], at: int) -> list[list[ImageSource]]:
        """For each row, its image or all those in the folder that it names."""
        heading = sheet.header[1][at].strip()
        found = [self.find(cells[at].strip(), sheet.place(line, heading)) for line, cells in rows]
        if absent := [row for row, sources in zip(rows, found, strict=True) if not sources]:
            line, cells = absent[0]
            lines = ", ".join(str(line) for line, _ in absent[:10]) + ", ..." * (len(absent) > 10)
            count = f" ({len(absent):,} rows lack theirs: {lines})" if len(absent) > 1 else ""
            sentence = f'there is no image "{cells[at].strip()[:200]}"{count}'
            fix = "give its path from the table's folder, or delete the row"
            raise problem(sheet.place(line, heading), f"{sentence}; {fix}")
        return found

    def find(self, name: str, place: str) -> list[ImageSource]:
        matches = self.matches(name)
        if len(matches) > 1 and not os.path.isdir(self.folder / name.replace("\\", "/")):
            twins = " or ".join(map(self.name_of, matches[:2]))
            raise problem(place, f'"{name}" could be {twins}; write its whole path')
        return matches

    def matches(self, name: str) -> list[ImageSource]:
        name = name.replace("\\", "/")
        path, ending = self.folder / name, re.sub(r"^(\./)+", "", fold(name)).rstrip("/")
        if os.path.isfile(path):
            return [self._series.get(path) or ImageSource(path)]
        is_folder = ending.strip(".") and os.path.isdir(path)
        return self._by_ending.get(ending) or (
            sources_at(path, self._dimensions) if is_folder else []
        )

    def name_of(self, source: ImageSource) -> str:
        return os.path.relpath(source.path, self.folder)

    def unlisted(self, named: Sequence[Sequence[ImageSource]]) -> list[str]:
        """The images that have no row, in the nearest folder that holds all those which have.

        Images that lie outside the table's own folder may be a whole archive's, and are left alone.
        """
        paths = {os.path.abspath(source.path) for sources in named for source in sources}
        top = Path(os.path.abspath(self.folder))
        inside = [
            path for path in set(map(os.path.dirname, paths)) if Path(path).is_relative_to(top)
        ]
        if not inside:
            return []
        try:
            near = list(find_sources(Path(os.path.commonpath(inside)), self._dimensions))
        except PermissionError:  # the images can be read, though a folder cannot be listed
            return []
        return [self.name_of(source) for source in near if str(source.path) not in paths]

    @cached_property
    def _all(self) -> list[ImageSource]:
        return list(find_sources(self.folder, self._dimensions))

    @cached_property
    def _series(self) -> dict[Path, ImageSource]:
        """Any slice stands for its series."""
        sources = self._all if self._dimensions == 3 else ()
        return {file: source for source in sources if source.slices for file in source.files}

    @cached_property
    def _by_ending(self) -> dict[str, list[ImageSource]]:
        found = defaultdict(list)
        for source in self._all:
            parts = source.path.relative_to(self.folder).parts
            for start in range(len(parts)):
                ending = fold("/".join(parts[start:]))
                for spelling in {ending, stem_of(ending)}:
                    found[spelling].append(source)
        return found


def column_groups(
    sheet: Sheet, rows: Sequence[Row], group: str | None, renamed: Mapping[str, str]
) -> Keys | None:
    """None if the task has no group, or if DICOM's headers are left to give it."""
    if group is None:
        return None
    heading = heading_key(renamed.get(group, group))
    if heading == PATIENT_ID and heading not in map(heading_key, sheet.header[1]):
        return None
    (at,) = locate(sheet, [group], renamed)
    return group_keys(cells[at] if at < len(cells) else "" for _, cells in rows)


def without_group(group: str | None, groups: Keys | None) -> dict[str, int]:
    """For a summary's `missing`."""
    count = 0 if groups is None else int((groups == NO_GROUP).sum())
    return {group: count} if group and count else {}


def patient_groups(
    place: Path, group: str, renamed: Mapping[str, str], found: Sequence[ImageSource]
) -> Keys:
    """Groups for images whose table, if they have one, lacks the column."""
    if heading_key(renamed.get(group, group)) == PATIENT_ID:
        keys = group_keys(identity_of(source.files[0]).patient_id for source in found)
        if (keys != NO_GROUP).any():
            return keys
    fix = (
        'give a table of the images with that column, or use DICOM\'s own with group = "PatientID"'
    )
    raise problem(place, f'does not say the group ("{group}") of any image; {fix}')
