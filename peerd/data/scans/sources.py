"""Find the images in a folder, with or without a suffix, and join slices into their series."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from peerd.data.scans.formats import (
    PICTURE,
    format_by_content,
    identity_of,
    is_image_name,
    suffix_of,
)

LITTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")  # how such names begin
INDEXES = ("thumbs.db", "desktop.ini", "dicomdir")


class ImageSource(NamedTuple):
    """One picture or volume on disk."""

    path: Path  # its file, or the folder of a series that has one to itself
    slices: tuple[str, ...] = ()  # the names of a series' files

    @property
    def files(self) -> list[Path]:
        folder = self.path if self.path.is_dir() else self.path.parent
        return [folder / name for name in self.slices] or [self.path]


def visible(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, without what operating systems leave there."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(LITTER) and entry.name.lower() not in INDEXES
    )


def is_image(file: Path) -> bool:
    """A broken link or a closed file counts as one, so that it is reported."""
    try:
        return is_image_name(file.name) or format_by_content(file) is not None
    except OSError:
        return not file.suffix


def find_sources(
    folder: Path,
    dimensions: int = 2,
    others: list[Path] | None = None,
    above: frozenset[Path] = frozenset(),
) -> Iterator[ImageSource]:
    """Every image at any depth, in a fixed order. Files of other kinds are added to `others`."""
    if (real := folder.resolve()) in above:
        return  # a link that leads back
    series: dict[str, list[str]] = defaultdict(list)
    alone = True
    for entry in visible(folder):
        if entry.is_dir():
            yield from find_sources(entry, dimensions, others, above | {real})
        elif not is_image(entry):
            if others is not None:
                others.append(entry)
        elif dimensions == 3 and (key := _series_of(entry)) is not None:
            series[key].append(entry.name)
        else:
            alone = False
            yield ImageSource(entry)
    for names in series.values():
        yield ImageSource(folder if alone and len(series) == 1 else folder / names[0], tuple(names))


def _series_of(file: Path) -> str | None:
    """Pictures are spared the opening, since a folder can hold a great many."""
    return None if suffix_of(file.name) in PICTURE.suffixes else identity_of(file).series


def sources_at(path: Path, dimensions: int) -> list[ImageSource]:
    """What a path stands for: a file, or the images in a folder."""
    return list(find_sources(path, dimensions)) if path.is_dir() else [ImageSource(path)]


def name_within(path: Path, folder: Path) -> str:
    return folder.resolve().name if path == folder else str(path.relative_to(folder))
