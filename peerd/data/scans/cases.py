"""Pair each image with its mask by their names, and join the files that are one image's channels.

Words that mark a role are dropped from a path, and what remains must be equal. That one rule covers
imagesTr/ and labelsTr/, images/ and masks/, a.png and a_mask.png, and a folder for each case.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from peerd.data.scans.formats import read_scan, stem_of
from peerd.data.scans.grid import likeliest_on, with_channels
from peerd.data.scans.scan import Scan, UnusableImage, Values, with_suffix
from peerd.data.scans.sources import ImageSource, name_within

IMAGE_WORDS = re.compile(r"(images?|imgs?|imaging|scans?|volumes?|vol)(tr|ts|val?)?")
MASK_WORDS = re.compile(
    r"(labels?|masks?|segs?|segmentations?|annotations?|gt|groundtruth)(tr|ts|val?)?"
)
CHANNEL = re.compile(r"(.+)_(000[0-9])")  # nnU-Net's
MASK_SUFFIXES = (".png", ".tif", ".nii.gz")
MAX_SHIFT = 0.25  # between the corners of two grids that count as one, in voxels

Key = tuple[str, ...]


class Case(NamedTuple):
    name: str
    channels: Sequence[ImageSource]  # one, unless each channel has a file of its own
    mask: ImageSource | None = None
    fault: str = ""  # why it cannot be used


def find_cases(folder: Path, sources: Sequence[ImageSource], channels: int) -> list[Case]:
    """A case for each image, and then one without channels for each mask that has no image."""
    names = {source: name_within(source.path, folder) for source in sources}
    # Beside a folder of masks, a file called label_free.png is an image like any other.
    apart = {source for source, name in names.items() if _marks(name.split("/")[:-1])}
    marked = apart or {source for source, name in names.items() if _marks([stem_of(name)])}
    masks: dict[Key, list[ImageSource]] = defaultdict(list)
    images: dict[str, list[ImageSource]] = {}
    for source, name in names.items():
        if source in marked:
            masks[_key(name)].append(source)
        else:
            images[name] = [source]
    if not any(_key(name) in masks for name in images):
        images = _by_channel(images, channels if not masks else 10) or images
    alike: dict[Key, int] = defaultdict(int)
    for name in images:
        alike[_key(name)] += 1
    cases = []
    for name, own in images.items():
        found = masks.get(key := _key(name), [])
        fault = "an image without a mask" if not found else ""
        if found and len(found) + alike[key] > 2:
            fault = "an image whose name fits several masks or images"
        cases.append(Case(name, own, None if fault else found[0], fault))
    spare = (mask for key, found in masks.items() if key not in alike for mask in found)
    return cases + [Case(names[mask], (), mask, "a mask without an image") for mask in spare]


def _words(part: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"ground[\W_]truth", "gt", part.casefold()))


def _marks(parts: Sequence[str]) -> bool:
    return any(MASK_WORDS.fullmatch(word) for part in parts for word in _words(part))


def _key(name: str) -> Key:
    words = _words(stem_of(name))
    roles = (IMAGE_WORDS.fullmatch(word) or MASK_WORDS.fullmatch(word) for word in words)
    kept = (role[2] if role else word for word, role in zip(words, roles, strict=True))
    return tuple(filter(None, kept))


def _by_channel(images: dict[str, list[ImageSource]], most: int) -> dict[str, list[ImageSource]]:
    """Nothing, unless every name ends in the number of a channel."""
    joined: dict[str, list[ImageSource]] = defaultdict(list)
    for name, (source,) in images.items():
        stem = stem_of(name)
        if not (parts := CHANNEL.fullmatch(stem)) or int(parts[2]) >= most:
            return {}
        joined[parts[1] + name[len(stem) :]].append(source)
    return joined


def read_case(case: Case, dimensions: int, channels: int | None) -> Scan:
    """With so many channels, or with those that it has."""
    first, *others = (read_scan(source.files, dimensions) for source in case.channels)
    if not others:
        return with_channels(first, channels or len(first.values))
    if not all(same_grid(first, other) for other in others):
        raise UnusableImage("an image whose channels lie on different grids")
    values = np.concatenate([scan.values for scan in (first, *others)])
    return with_channels(replace(first, values=values, display=None), channels or len(values))


def same_grid(one: Scan, other: Scan) -> bool:
    if (shape := one.values.shape[1:]) != other.values.shape[1:]:
        return False
    if one.affine is None or other.affine is None:
        return True
    corners = np.array([(*(np.array(shape) * corner), 1) for corner in np.ndindex(2, 2, 2)]).T
    return bool(
        abs(np.linalg.solve(one.affine, other.affine @ corners) - corners).max() < MAX_SHIFT
    )


def write_classes(
    logits: Values,
    values: Sequence[int],
    shape: Sequence[int],
    write_mask: Callable[[Values, Path], Path],
    folder: Path,
    name: str,
) -> Path:
    """Write the mask of the case `name` under `folder`. `values` stand for the structures."""
    numbers = np.array([0, *values], np.uint8 if max(values) < 256 else np.uint16)
    *above, last = (part for part in name.split("/") if part.strip("."))
    folder = folder.joinpath(*above)
    folder.mkdir(parents=True, exist_ok=True)
    stem, copies = stem_of(last), 1
    # As for a.png beside a.jpg.
    while any(with_suffix(folder / stem, suffix).exists() for suffix in MASK_SUFFIXES):
        stem = f"{stem_of(last)}-{(copies := copies + 1)}"
    return write_mask(numbers[likeliest_on(logits, shape)], folder / stem)
