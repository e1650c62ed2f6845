"""Tell which layout a set of images has, list its files, and decode them once."""

import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from peerd.data.decoding import UNSTATED, Dialect
from peerd.data.files import open_unpacked, problem, reading
from peerd.data.images.account import FileAccount, naming_the_extra, needs_extra
from peerd.data.images.arrays import IDX_IMAGES, part_of_archive, read_arrays
from peerd.data.images.finder import ImageList, patient_groups
from peerd.data.images.folders import has_classes, list_classes, list_unlabelled
from peerd.data.images.label_sheet import list_table
from peerd.data.images.pixels import Decoded, ImageSet, PixelStore, decode, is_plain
from peerd.data.scans.formats import PICTURE, format_of, is_image_name
from peerd.data.scans.scan import UnusableImage
from peerd.data.scans.sources import ImageSource, find_sources, is_image, visible
from peerd.task.data import ImageData

DECODING_THREADS = 4
LABEL_TABLES = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.csv.gz")
# Hugging Face's names, and others that a folder of classes may hold for another purpose.
OTHER_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "labels.parquet")
TRAINING_SET = re.compile("train", re.I)
TEST_SET = re.compile("test|t10k", re.I)
NO_EXTRA = "a DICOM or NIfTI file, which needs an extra"

Layout = Literal["folder", "table", "idx", "npz", "image"]


def find_layout(path: Path, prefer: re.Pattern[str] = TRAINING_SET) -> tuple[Layout, Path]:
    """The layout, and the file or folder to read. `prefer` chooses among several arrays."""
    if path.parent.suffix.lower() == ".npz" and path.parent.is_file():
        return "npz", path
    if path.is_dir():
        files = [entry for entry in visible(path) if entry.is_file()]
        if tables := [file for file in files if file.name.lower() in LABEL_TABLES]:
            return "table", tables[0]
        arrays = [f for f in files if IDX_IMAGES.fullmatch(f.name) or f.suffix.lower() == ".npz"]
        if not arrays or next(find_sources(path), None):
            return "folder", path
        chosen = [file for file in arrays if prefer.search(file.name)] or arrays
        if len({file.name.removesuffix(".gz") for file in chosen}) > 1:
            both = f"holds both {chosen[0].name} and {chosen[-1].name}"
            raise problem(path, f"{both}; give the path of one of them")
        path = chosen[0]
    if path.is_file() and is_image(path):
        return "image", path
    with open_unpacked(path) as file:
        start = file.peek(64)
    if start.startswith(b"\0\0\x08") or IDX_IMAGES.fullmatch(path.name):
        return "idx", path
    if path.suffix.lower() in (".npz", ".zip"):
        return "npz", part_of_archive(path, prefer)
    return "table", path


def other_table(folder: Path) -> Path | None:
    return next((file for file in visible(folder) if file.name.lower() in OTHER_TABLES), None)


def read_images(
    data: ImageData,
    path: Path,
    renamed: Mapping[str, str],
    cache: Path | None = None,
    *,
    labelled: bool = True,
    dialect: Dialect = UNSTATED,
) -> ImageSet:
    account = FileAccount()
    with reading(path), naming_the_extra(path):
        layout, path = find_layout(path)
        if layout in ("idx", "npz"):
            return read_arrays(data, layout, path, cache, labelled)
        table = other_table(path) if layout == "folder" and labelled else None
        if table and not has_classes(data, path):
            layout, path = "table", table
        if layout == "table":
            listing = list_table(data, path, renamed, dialect, account, labelled)
        elif layout == "folder" and labelled:
            listing = list_classes(data, path, account)
        elif layout == "folder":
            listing = list_unlabelled(path, len(data.size))
        elif labelled:
            raise problem(path, "is one image, with no label; give the folder of class folders")
        else:
            listing = ImageList([ImageSource(path)], [path.name])
        if labelled and data.group and listing.groups is None:
            groups = patient_groups(path, data.group, renamed, listing.sources)
            listing = replace(listing, groups=groups)
        images = _decode_all(data, listing, cache, account, named=layout == "table")
    if not images.pixels.count:
        if any(reason.startswith(NO_EXTRA) for reason in account.skipped):
            raise problem(path, needs_extra())
        raise account.nothing_usable(path, "add PNG, JPEG, TIFF, DICOM or NIfTI files")
    return images


def _is_scan(source: ImageSource) -> bool:
    with suppress(UnusableImage, OSError):
        return format_of(source.files[0]) is not PICTURE
    return False


def _decode_all(
    data: ImageData, listing: ImageList, cache: Path | None, account: FileAccount, *, named: bool
) -> ImageSet:
    """`named` says that a table gave the files, so that they needed no suffix to be found."""

    def attempt(source: ImageSource) -> Decoded | str:
        try:
            return decode(source.files, data)
        except UnusableImage as error:
            return str(error)
        except ModuleNotFoundError:
            if listing.labels is None:
                raise
            return NO_EXTRA

    sources, names = listing.sources, listing.names
    scans = np.array(list(map(_is_scan, sources)), bool)
    store = PixelStore(data, len(sources), cache, deep=bool(scans.any()) or not is_plain(data))
    kept, remarks = [], defaultdict(list)
    threads = DECODING_THREADS if len(data.size) == 2 else 1  # a volume can take gigabytes
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(sources), at_once := 2 * threads**2):
            for at, result in enumerate(pool.map(attempt, sources[start : start + at_once]), start):
                if not isinstance(result, str):
                    store.extend(result.pixels[None])
                    kept.append(at)
                    for remark in result.remarks:
                        remarks[remark].append(names[at])
                elif listing.labels is None:  # predictions must line up with what was given
                    raise problem(sources[at].path, f"is {result}; replace or remove it")
                else:
                    account.skip(result, names[at])
    for (what, advice), some in remarks.items():
        account.remark(what, some, advice)
    if any(reason.startswith(NO_EXTRA) for reason in account.skipped):
        account.note(f"{needs_extra()}.")
    # Earlier versions passed these over. Shuffled in, they would move what a task holds out.
    by_hash = scans | np.array([not (named or is_image_name(name)) for name in names], bool)
    labels, groups = (
        None if each is None else each[kept] for each in (listing.labels, listing.groups)
    )
    return ImageSet(store, labels, [names[at] for at in kept], account, groups, by_hash[kept])
