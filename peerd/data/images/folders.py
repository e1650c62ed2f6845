"""List images whose labels are the names of their folders."""

import re
from pathlib import Path

import numpy as np

from peerd.data.files import problem
from peerd.data.images.account import FileAccount
from peerd.data.images.finder import ImageList
from peerd.data.labels import Vocabulary
from peerd.data.scans.sources import ImageSource, find_sources, is_image, name_within, visible
from peerd.task.cells import cell_key, heading_key, text_of
from peerd.task.data import ImageData

SPLIT_NAME = re.compile(
    r"(.*[\W_])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|hold[\W_]?out)"
    r"[\W_]?(\d*|sets?|data|images|imgs)",
    re.I,
)
NEEDS_A_TABLE = {
    "number": "the task predicts a number; give a CSV of file names and labels",
    "time": "the task predicts survival; give a CSV of file names, times and events",
    "flag": "the task has several labels; give a CSV of file names, with a column for each label",
}


def class_folders(
    folder: Path, dimensions: int, account: FileAccount
) -> dict[Path, list[ImageSource]]:
    above, found, stray = frozenset({folder.resolve()}), {}, []
    for entry in visible(folder):
        others: list[Path] = []
        if not entry.is_dir():
            if is_image(entry):
                account.skip("an image outside any class folder", entry.name)
            else:
                stray.append(entry)
        elif sources := list(find_sources(entry, dimensions, others, above)):
            found[entry] = sources
            for file in others:
                account.skip("a file that is not an image", name_within(file, folder))
        else:
            stray += others
    if not found:
        fix = "put the images in a subfolder for each class, or give a CSV of names and labels"
        raise problem(folder, f"has no class folders with images; {fix}")
    account.remark("Files that are not images", [name_within(file, folder) for file in stray])
    return found


def refuse_split(sub: Path) -> None:
    if SPLIT_NAME.fullmatch(sub.name):
        raise problem(sub, "is not a class; give the folder that holds the class folders")


def has_classes(data: ImageData, folder: Path) -> bool:
    vocabulary = Vocabulary(data.class_values)
    return any(
        sub.is_dir() and _class_code(sub.name, data, vocabulary) >= 0 for sub in visible(folder)
    )


def list_classes(data: ImageData, folder: Path, account: FileAccount) -> ImageList:
    if data.classes is None:
        raise problem(folder, NEEDS_A_TABLE[data.targets[0].kind])
    vocabulary = Vocabulary(data.class_values)
    found = []
    for sub, sources in class_folders(folder, len(data.size), account).items():
        if (code := _class_code(sub.name, data, vocabulary)) < 0:
            refuse_split(sub)
            raise problem(sub, vocabulary.refusal(sub.name, "classes"))
        found += [(code, source) for source in sources]
    found.sort(key=lambda entry: entry[0])
    return ImageList(
        [source for _, source in found],
        [name_within(source.path, folder) for _, source in found],
        np.array([code for code, _ in found], np.int16),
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


def list_unlabelled(folder: Path, dimensions: int) -> ImageList:
    sources = list(find_sources(folder, dimensions))
    return ImageList(sources, [name_within(source.path, folder) for source in sources])
