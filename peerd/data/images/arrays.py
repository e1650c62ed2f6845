"""Read images that are stored as one array: MNIST's IDX files, and NumPy's .npz."""

import math
import re
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from peerd.data.files import (
    MAX_FILE_BYTES,
    MAX_SAMPLES,
    check_zip,
    open_unpacked,
    problem,
    reading,
    too_large,
)
from peerd.data.images.account import FileAccount
from peerd.data.images.pixels import (
    CUT,
    MEMORY_BYTES,
    ImageSet,
    PixelStore,
    fit,
    fit_scan,
    is_plain,
    to_bytes,
)
from peerd.data.labels import Vocabulary
from peerd.data.scans.picture import write_png
from peerd.data.scans.scan import MAX_IMAGE_PIXELS, Scan, UnusableImage, window
from peerd.task.cells import MAX_MAGNITUDE, cell_key
from peerd.task.data import ImageData

BLOCK_BYTES = 4 * 2**20
IDX_IMAGES = re.compile(r"(.*)images([-._]idx)([34]?)(-ubyte|)(\.gz)?", re.I)
# What an archive calls its arrays. A part's name may stand before or after, as in train_images.
ARRAY_NAMES = {
    "images": "(?:images?|imgs?|x|data)",
    "labels": "(?:labels?|y|targets?)",
}


@dataclass(frozen=True)
class Stored:
    """An array whose header has been read, and whose values come next in `file`."""

    path: Path
    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    def __post_init__(self) -> None:
        if self.dtype.kind not in "buifUS" or not self.shape or min(self.shape) < 1:
            sentence = "an array is empty or holds Python objects; save plain numbers or text"
            raise problem(self.path, sentence)
        limit = MEMORY_BYTES if self.fortran else MAX_FILE_BYTES
        if self.shape[0] > MAX_SAMPLES or math.prod(self.shape) * self.dtype.itemsize > limit:
            if self.fortran:
                raise problem(self.path, "a large array is in Fortran order; save it in C order")
            raise too_large(self.path)

    def blocks(self) -> Iterator[NDArray[Any]]:
        count, *rest = self.shape
        stride = max(1, math.prod(rest) * self.dtype.itemsize)
        step = count if self.fortran else max(1, BLOCK_BYTES // stride)
        for start in range(0, count, step):
            rows = min(step, count - start)
            raw = self.file.read(rows * stride)
            if len(raw) < rows * stride:
                raise problem(self.path, "is shorter than its header says; copy it again")
            values = np.frombuffer(raw, self.dtype)
            yield values.reshape((rows, *rest), order="F" if self.fortran else "C")

    def labels(self) -> NDArray[Any]:
        if math.prod(self.shape) != self.shape[0]:
            raise problem(self.path, f"the labels have shape {self.shape}; give one for each image")
        values = np.concatenate(list(self.blocks())).reshape(-1)
        return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values

    @property
    def channels_first(self) -> bool:
        return len(self.shape) >= 4 and self.shape[1] <= 4 < self.shape[-1]

    @property
    def dimensions(self) -> int:
        """Of one image. No more than four values in a row can be its channels."""
        is_volume = len(self.shape) > 4 or (len(self.shape) == 4 and min(self.shape[1::2]) > 4)
        return 3 if is_volume else 2

    def image_shape(self) -> tuple[int, ...]:
        """The sides, and then the channels."""
        shape = (*self.shape[2:], self.shape[1]) if self.channels_first else self.shape[1:]
        shape = (*shape, 1) if len(shape) == self.dimensions else shape
        usable = len(shape) == self.dimensions + 1 and shape[-1] <= 4
        usable = usable and math.prod(shape[:-1]) <= MAX_IMAGE_PIXELS
        if not usable or self.dtype.kind in "US":
            fix = "give numbers of shape (count, height, width) or (count, height, width, channels)"
            raise problem(self.path, f"the images have shape {self.shape}; {fix}")
        return shape


def read_arrays(
    data: ImageData, layout: str, path: Path, cache: Path | None, labelled: bool
) -> ImageSet:
    labels, account = None, FileAccount()
    if labelled and data.group:
        raise problem(path, "holds no groups; give image files, and a CSV with the task's group")
    if labelled:
        with open_array(layout, path, "labels") as stored:
            labels = _labels(data, stored)
    with open_array(layout, path, "images") as stored:
        if is_plain(data) and _white(stored.dtype) > 255:
            account.note(". ".join(CUT))
        if not path.is_file():
            account.note(f'Of the archive\'s parts, "{path.name}" was read.')
        return ImageSet(_pixels(data, stored, labels, cache), labels, account=account)


@contextmanager
def open_array(layout: str, path: Path, name: Literal["images", "labels"]) -> Iterator[Stored]:
    if layout == "idx":
        with _open_idx(path if name == "images" else _labels_beside(path)) as stored:
            yield stored
    else:
        file, part = (path.parent, path.name) if path.parent.is_file() else (path, "")
        with reading(file), zipfile.ZipFile(file) as archive:
            check_zip(file, archive.infolist(), "write it with numpy.savez, uncompressed")
            yield _member(file, archive, name, part)


def part_of_archive(path: Path, prefer: re.Pattern[str]) -> Path:
    """`path`, or `path/train` for an archive that holds several sets, as MedMNIST's do."""
    with reading(path), zipfile.ZipFile(path) as archive:
        parts = _parts(archive, "images")
    chosen = [part for part in parts if prefer.search(part)] or list(parts)
    if "" in parts or not parts:
        return path
    if len(chosen) > 1:
        raise problem(
            path, f"holds the sets {', '.join(chosen)}; name one, as in {path / chosen[0]}"
        )
    return path / chosen[0]


def _parts(archive: zipfile.ZipFile, role: str) -> dict[str, str]:
    """For each part of the archive, the name of its array with that role."""
    pattern = re.compile(rf"(?:([a-z0-9]+)_)?{ARRAY_NAMES[role]}(?:_([a-z0-9]+))?\.npy", re.I)
    found = filter(None, map(pattern.fullmatch, archive.namelist()))
    named = {(match[1] or match[2] or "").lower(): match[0] for match in found}
    return named | ({"": f"{role}.npy"} if f"{role}.npy" in archive.namelist() else {})


def _labels_beside(path: Path) -> Path:
    if not (parts := IDX_IMAGES.fullmatch(path.name)):
        sentence = "is not named like train-images-idx3-ubyte; give the file of images, so named"
        raise problem(path, sentence)
    name = f"{parts[1]}labels{parts[2]}{parts[3] and 1}{parts[4]}"
    for other in sorted(path.parent.iterdir()):
        if other.name.lower().removesuffix(".gz") == name.lower() and other.is_file():
            return other
    raise problem(path, f"has no labels beside it; put {name} in the same folder")


@contextmanager
def _open_idx(path: Path) -> Iterator[Stored]:
    with open_unpacked(path) as file:
        try:
            kind, rank = struct.unpack(">3sB", file.read(4))
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        except struct.error:
            kind = b""
        if kind != b"\0\0\x08":
            raise problem(path, "is not an IDX file of unsigned bytes; copy it again")
        yield Stored(path, file, shape, np.dtype(np.uint8))


def _member(path: Path, archive: zipfile.ZipFile, role: str, part: str) -> Stored:
    name = f"{part}_{role}" if part else role
    if (member := _parts(archive, role).get(part.lower())) is None:
        has = ", ".join(entry.removesuffix(".npy")[:30] for entry in archive.namelist()[:8])
        fix = "use numpy.savez(file, images=..., labels=...), or unpack an archive of pictures"
        raise problem(path, f'has no array named "{name}" (it has {has or "none"}); {fix}')
    header = np.lib.format
    try:
        file = archive.open(member)
        old = header.read_magic(file) == (1, 0)
        read_header = header.read_array_header_1_0 if old else header.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
    except Exception:  # NumPy's header parser and zipfile raise many types
        raise problem(path, f'the array "{name}" is damaged; save it again') from None
    return Stored(path, file, shape, dtype, fortran)


def _labels(data: ImageData, stored: Stored) -> NDArray[Any]:
    if len(data.targets) > 1 or data.labels:
        fix = "give image files, and a CSV with their names and the task's columns"
        raise problem(stored.path, f"holds one label for each image; {fix}")
    values = stored.labels()
    if data.classes is None:
        if values.dtype.kind == "U" or not (abs(values.astype(float)) <= MAX_MAGNITUDE).all():
            raise problem(stored.path, "a label is not a finite number; correct it or list classes")
        return values.astype(np.float64) + 0.0
    groups = data.class_values
    named = all(isinstance(cell_key(value), str) for group in groups.values() for value in group)
    if named and values.dtype.kind != "U":  # these formats number their classes from 0
        groups = {name: [number] for number, name in enumerate(groups)}
    vocabulary = Vocabulary(groups)
    distinct, inverse = np.unique(values, return_inverse=True)
    codes = vocabulary.codes([str(value) for value in distinct])[inverse]
    if codes[first := int(codes.argmin())] < 0:
        sentence = vocabulary.refusal(str(values[first]), "classes")
        raise problem(f"{stored.path}, label {first + 1}", sentence)
    return codes


def _pixels(
    data: ImageData, stored: Stored, labels: NDArray[Any] | None, cache: Path | None
) -> PixelStore:
    count, shape = stored.shape[0], stored.image_shape()
    if labels is not None and len(labels) != count:
        sentence = f"has {count:,} images for {len(labels):,} labels; give one label for each"
        raise problem(stored.path, sentence)
    if stored.dimensions != len(data.size):
        sentence = f"the images have shape {stored.shape}; give data.size {stored.dimensions} sides"
        raise problem(stored.path, sentence)
    store = PixelStore(data, count, cache, deep=not is_plain(data))
    for block in stored.blocks():
        block = (np.moveaxis(block, 1, -1) if stored.channels_first else block).reshape(-1, *shape)
        try:
            for fitted in _fitted(block, data):
                store.extend(fitted)
        except UnusableImage as error:
            raise problem(stored.path, f"holds {error}; save the images as uint8") from None
    return store


def _fitted(block: NDArray[Any], data: ImageData) -> Iterator[NDArray[Any]]:
    if not is_plain(data):
        yield from (_fit_deep(image, data)[None] for image in block)
    elif block.shape[1:] == (*data.size, data.channels):
        yield _as_bytes(block).transpose(0, 3, 1, 2)
    else:
        for image in _as_bytes(block[..., 0] if block.shape[3] == 1 else block):
            yield fit(Image.fromarray(image), data)[None]


def _white(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind in "bf" else 65535 if (dtype.kind, dtype.itemsize) == ("u", 2) else 255


def _as_bytes(block: NDArray[Any]) -> NDArray[Any]:
    return block if block.dtype == np.uint8 else to_bytes(block, _white(block.dtype))


def _fit_deep(image: NDArray[Any], data: ImageData) -> NDArray[Any]:
    if not np.isfinite(image).all():
        raise UnusableImage("an image with NaN or infinity")
    white = _white(image.dtype)
    if data.window is None:
        to_bytes(image, white)  # refuses other values, which would be clipped
    colours = image[..., :3] if image.shape[-1] > 2 else image[..., :1]
    return fit_scan(Scan(np.moveaxis(colours, -1, 0), write_png, display=window(0, white)), data)
