"""List the image files under a folder, with the classes that its subfolders name."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.images.pixels import SUFFIXES, UNSUPPORTED_SUFFIXES
from peerd.data.labels import Vocabulary
from peerd.task.cells import cell_key, heading_key, text_of
from peerd.task.data import ImageData

SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation")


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
        raise problem(folder, "the task predicts a number; give a CSV of file names and labels")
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
