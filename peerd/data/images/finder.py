"""Find the images that the cells of a table name, and the groups that they belong to."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from peerd.data.files import problem
from peerd.data.scans.formats import identity_of, stem_of
from peerd.data.scans.sources import Source, find_sources, name_within, sources_at
from peerd.data.splits import NO_GROUP, Keys, group_keys
from peerd.data.tables.sheet import Row, Sheet
from peerd.task.cells import fold, heading_key

PATIENT_ID = "patientid"  # the heading key of a group that DICOM's headers can give


class Finder:
    """Finds a file even if the table was typed on a system that ignores case and suffixes."""

    def __init__(self, folder: Path, dimensions: int) -> None:
        self.folder, self._dimensions = folder, dimensions

    def column(self, sheet: Sheet, rows: Sequence[Row], at: int) -> list[list[Source]]:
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

    def find(self, name: str, place: str) -> list[Source]:
        name = name.replace("\\", "/")
        path, ending = self.folder / name, re.sub(r"^(\./)+", "", fold(name)).rstrip("/")
        if os.path.isfile(path):
            return [self._series.get(path) or Source(path)]
        matches = self._by_ending.get(ending, [])
        if len(matches) > 1:
            twins = " or ".join(name_within(match.path, self.folder) for match in matches[:2])
            raise problem(place, f'"{name}" could be {twins}; write its whole path')
        if not matches and ending.strip(".") and os.path.isdir(path):
            return sources_at(path, self._dimensions)
        return matches

    def unlisted(self, named: Sequence[Sequence[Source]]) -> list[str]:
        """The images beside the table, or among those that it names, that have no row."""
        paths = {os.path.normpath(source.path) for sources in named for source in sources}
        folders = {os.path.dirname(path) for path in paths}
        # A table can lie in a home folder, so what is far from its images is not searched.
        inside = [folder for folder in folders if Path(folder).is_relative_to(self._normal)]
        near = Path(os.path.commonpath(inside) or ".") if inside else None
        spare = find_sources(near, self._dimensions) if near else ()
        return [
            os.path.relpath(source.path, self.folder)
            for source in spare
            if os.path.normpath(source.path) not in paths
        ]

    @property
    def _normal(self) -> Path:
        return Path(os.path.normpath(self.folder))

    @cached_property
    def _all(self) -> list[Source]:
        return list(find_sources(self.folder, self._dimensions))

    @cached_property
    def _series(self) -> dict[Path, Source]:
        """Any slice stands for its series."""
        sources = self._all if self._dimensions == 3 else ()
        return {file: source for source in sources if source.slices for file in source.files}

    @cached_property
    def _by_ending(self) -> dict[str, list[Source]]:
        found = defaultdict(list)
        for source in self._all:
            parts = source.path.relative_to(self.folder).parts
            for start in range(len(parts)):
                ending = fold("/".join(parts[start:]))
                for spelling in {ending, stem_of(ending)}:
                    found[spelling].append(source)
        return found


def is_patient_id(group: str, renamed: Mapping[str, str]) -> bool:
    return heading_key(renamed.get(group, group)) == PATIENT_ID


def patient_groups(
    place: Path, group: str, renamed: Mapping[str, str], found: Sequence[Source]
) -> Keys:
    """Groups for images whose table, if they have one, lacks the column."""
    if is_patient_id(group, renamed):
        keys = group_keys(identity_of(source.files[0]).patient_id for source in found)
        if (keys != NO_GROUP).any():
            return keys
    fix = (
        'give a table of the images with that column, or use DICOM\'s own with group = "PatientID"'
    )
    raise problem(place, f'does not say the group ("{group}") of any image; {fix}')
