"""Tell which layout a set of images has, and decode it once."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from peerd.data.files import open_unpacked, problem, reading
from peerd.data.images.arrays import IDX_IMAGES, read_arrays
from peerd.data.images.folders import (
    Listing,
    image_files,
    is_image_name,
    list_classes,
    list_unlabelled,
    visible,
)
from peerd.data.images.label_table import list_table
from peerd.data.images.pixels import Pixels, UnusableImage, decode
from peerd.data.images.store import ImageSet, PixelStore
from peerd.task.data import ImageData

DECODING_THREADS = 4
LABEL_TABLES = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.csv.gz")
TRAINING_SET = re.compile("train", re.I)
TEST_SET = re.compile("test|t10k", re.I)

Layout = Literal["folder", "table", "idx", "npz", "image"]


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
