"""Tell which layout a set of images has, list its files, and decode them once.

The labels of image files come from their subfolders, or from a table of file names.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import open_unpacked, problem, reading
from peerd.data.images.arrays import IDX_IMAGES, read_arrays
from peerd.data.images.pixels import (
    SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    ImageSet,
    Pixels,
    PixelStore,
    UnusableImage,
    decode,
)
from peerd.data.labels import Vocabulary
from peerd.data.tables.sheet import Sheet, locate, open_sheet, records
from peerd.data.targets import TargetColumns
from peerd.task.cells import cell_key, fold, heading_key, text_of
from peerd.task.data import ImageData

SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation")

NEEDS_A_TABLE = {
    "number": "the task predicts a number; give a CSV of file names and labels",
    "time": "the task predicts survival; give a CSV of file names, times and events",
}

# As heading keys, in order of preference.
HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imageid"),
    "label": ("label", "labels", "class", "target", "category", "diagnosis"),
}

DECODING_THREADS = 4
LABEL_TABLES = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.csv.gz")
TRAINING_SET = re.compile("train", re.I)
TEST_SET = re.compile("test|t10k", re.I)

Layout = Literal["folder", "table", "idx", "npz", "image"]


@dataclass(frozen=True)
class Listing:
    files: list[Path]
    names: list[str]
    labels: NDArray[Any] | None = None
    skipped: Counter[str] = field(default_factory=Counter)


def is_image_name(name: str) -> bool:
    suffix = name[name.rfind(".") :].strip().lower()
    return suffix in SUFFIXES or suffix in UNSUPPORTED_SUFFIXES


def visible(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, without what operating systems leave there."""
    litter = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(litter))


def image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return  # a link that leads back
    for entry in visible(folder):
        if entry.is_dir():
            yield from image_files(entry, above | {real})
        elif is_image_name(entry.name) and (entry.is_file() or not entry.exists()):
            yield entry  # a broken link too, so that it is reported


def class_folders(folder: Path) -> dict[Path, list[Path]]:
    above = frozenset({folder.resolve()})
    found = {sub: list(image_files(sub, above)) for sub in visible(folder) if sub.is_dir()}
    if not any(found.values()):
        fix = "put the images in a subfolder for each class, or give a CSV of names and labels"
        raise problem(folder, f"has no class folders with images; {fix}")
    return {sub: files for sub, files in found.items() if files}


def refuse_split(sub: Path) -> None:
    if sub.name.lower() in SPLITS:
        raise problem(sub, "is not a class; give the folder that holds the class folders")


def list_classes(data: ImageData, folder: Path) -> Listing:
    if data.classes is None:
        raise problem(folder, NEEDS_A_TABLE[data.targets[0].kind])
    vocabulary = Vocabulary(data.class_values)
    found = []
    for sub, files in class_folders(folder).items():
        if (code := _class_code(sub.name, data, vocabulary)) < 0:
            refuse_split(sub)
            raise problem(sub, vocabulary.refusal(sub.name, "classes"))
        found += [(code, file) for file in files]
    found.sort(key=lambda entry: entry[0])
    loose = sum(is_image_name(entry.name) and entry.is_file() for entry in visible(folder))
    return Listing(
        [file for _, file in found],
        [str(file.relative_to(folder)) for _, file in found],
        np.array([code for code, _ in found], np.int16),
        +Counter({"outside any class folder": loose}),
    )


def _class_code(name: str, data: ImageData, vocabulary: Vocabulary) -> int:
    """In a folder's name, spaces, `_` and `-` stand for each other."""
    if (code := vocabulary.code(name)) >= 0:
        return code
    alike = {
        code
        for code, (title, values) in enumerate(data.class_values.items())
        for value in (title, *values)
        if isinstance(cell_key(value), str) and heading_key(text_of(value)) == heading_key(name)
    }
    return alike.pop() if len(alike) == 1 else code


def list_unlabelled(folder: Path) -> Listing:
    files = list(image_files(folder))
    return Listing(files, [str(file.relative_to(folder)) for file in files])


def list_table(data: ImageData, path: Path, renamed: Mapping[str, str], labelled: bool) -> Listing:
    skipped: Counter[str] = Counter()
    columns = [target.column for target in data.targets if labelled]
    wanted = wanted_headings(renamed) | {heading_key(renamed.get(name, name)) for name in columns}
    with open_sheet(path, wanted) as sheet:
        sheet, positions = find_columns(sheet, renamed, columns)
        rows = list(records(sheet, skipped))
    headings = [sheet.header[1][at].strip() for at in positions]
    labels = None
    if labelled:
        targets = TargetColumns(data, sheet, positions[1:])
        if not (rows := targets.take(rows, skipped)):
            raise targets.none_labelled()
        labels = targets.finish("")
    finder = Finder(path.parent)
    names = [cells[positions[0]].strip() for _, cells in rows]
    places = (sheet.place(line, headings[0]) for line, _ in rows)
    return Listing(list(map(finder.find, names, places)), names, labels, skipped)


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


def find_layout(path: Path, prefer: re.Pattern[str] = TRAINING_SET) -> tuple[Layout, Path]:
    """The layout, and the file or folder to read. `prefer` chooses among several arrays."""
    if path.is_dir():
        files = [entry for entry in visible(path) if entry.is_file()]
        if tables := [file for file in files if file.name.lower() in LABEL_TABLES]:
            return "table", tables[0]
        arrays = [f for f in files if IDX_IMAGES.fullmatch(f.name) or f.suffix.lower() == ".npz"]
        if not arrays or next(image_files(path), None):
            return "folder", path
        chosen = [file for file in arrays if prefer.search(file.name)] or arrays
        if len({file.name.removesuffix(".gz") for file in chosen}) > 1:
            both = f"holds both {chosen[0].name} and {chosen[-1].name}"
            raise problem(path, f"{both}; give the path of one of them")
        path = chosen[0]
    with open_unpacked(path) as file:
        start = file.peek(64)
    if start.startswith(b"\0\0\x08") or IDX_IMAGES.fullmatch(path.name):
        return "idx", path
    if path.suffix.lower() in (".npz", ".zip"):
        return "npz", path
    return "image" if is_image_name(path.name) else "table", path


def read_images(
    data: ImageData,
    path: Path,
    renamed: Mapping[str, str],
    cache: Path | None = None,
    *,
    labelled: bool = True,
) -> ImageSet:
    with reading(path):
        layout, path = find_layout(path)
        if layout in ("idx", "npz"):
            return read_arrays(data, layout, path, cache, labelled)
        if layout == "table":
            listing = list_table(data, path, renamed, labelled)
        elif layout == "folder":
            listing = list_classes(data, path) if labelled else list_unlabelled(path)
        elif labelled:
            raise problem(path, "is one image, with no label; give the folder of class folders")
        else:
            listing = Listing([path], [path.name])
    images = _decode_all(data, listing, cache)
    if not images.pixels.count:
        reasons = "".join(f" ({count} skipped: {why})" for why, count in images.skipped.items())
        raise problem(path, f"gives no usable image{reasons}; add PNG, JPEG or TIFF files")
    return images


def _decode_all(data: ImageData, listing: Listing, cache: Path | None) -> ImageSet:
    def attempt(file: Path) -> Pixels | str:
        try:
            return decode(file, data)
        except UnusableImage as error:
            return str(error)

    store = PixelStore(data, len(listing.files), cache)
    kept = []
    reasons: dict[str, list[str]] = {}
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        for start in range(0, len(listing.files), 8 * DECODING_THREADS):
            files = listing.files[start : start + 8 * DECODING_THREADS]
            for index, result in enumerate(pool.map(attempt, files), start):
                if not isinstance(result, str):
                    store.extend(result[None])
                    kept.append(index)
                elif listing.labels is None:  # predictions must line up with what was given
                    raise problem(listing.files[index], f"is {result}; replace or remove it")
                else:
                    reasons.setdefault(result, []).append(listing.names[index])
    skipped = {f"{why}, such as {names[0]}": len(names) for why, names in reasons.items()}
    labels = None if listing.labels is None else listing.labels[kept]
    return ImageSet(store, labels, [listing.names[i] for i in kept], {**listing.skipped, **skipped})
