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
from peerd.data.images.pixels import (
    MAX_IMAGE_PIXELS,
    MEMORY_BYTES,
    ImageSet,
    Pixels,
    PixelStore,
    UnusableImage,
    fit,
    to_bytes,
)
from peerd.data.labels import Vocabulary
from peerd.task.cells import MAX_MAGNITUDE, cell_key
from peerd.task.data import ImageData

BLOCK_BYTES = 4 * 2**20
IDX_IMAGES = re.compile(r"(.*)images([-._]idx)([34]?)(-ubyte|)(\.gz)?", re.I)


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
        return len(self.shape) == 4 and self.shape[1] <= 4 < self.shape[3]

    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        shape = (*self.shape[2:], self.shape[1]) if self.channels_first else self.shape[1:]
        shape = (*shape, 1) if len(shape) == 2 else shape
        usable = len(shape) == 3 and shape[2] <= 4 and shape[0] * shape[1] <= MAX_IMAGE_PIXELS
        if not usable or self.dtype.kind in "US":
            fix = "give numbers of shape (count, height, width) or (count, height, width, channels)"
            raise problem(self.path, f"the images have shape {self.shape}; {fix}")
        return shape[0], shape[1], shape[2]


def read_arrays(
    data: ImageData, layout: str, path: Path, cache: Path | None, labelled: bool
) -> ImageSet:
    labels = None
    if labelled:
        with open_array(layout, path, "labels") as stored:
            labels = _labels(data, stored)
    with open_array(layout, path, "images") as stored:
        return ImageSet(_pixels(data, stored, labels, cache), labels)


@contextmanager
def open_array(layout: str, path: Path, name: Literal["images", "labels"]) -> Iterator[Stored]:
    if layout == "idx":
        with _open_idx(path if name == "images" else _labels_beside(path)) as stored:
            yield stored
    else:
        with reading(path), zipfile.ZipFile(path) as archive:
            check_zip(path, archive.infolist(), "write it with numpy.savez, uncompressed")
            yield _member(path, archive, name)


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


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> Stored:
    if f"{name}.npy" not in archive.namelist():
        fix = "use numpy.savez(file, images=..., labels=...), or unpack an archive of pictures"
        raise problem(path, f'has no array named "{name}"; {fix}')
    header = np.lib.format
    try:
        file = archive.open(f"{name}.npy")
        old = header.read_magic(file) == (1, 0)
        read_header = header.read_array_header_1_0 if old else header.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
    except Exception:  # NumPy's header parser and zipfile raise many types
        raise problem(path, f'the array "{name}" is damaged; save it again') from None
    return Stored(path, file, shape, dtype, fortran)


def _labels(data: ImageData, stored: Stored) -> NDArray[Any]:
    if len(data.targets) > 1:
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
    store = PixelStore(data, count, cache)
    for block in stored.blocks():
        block = block.transpose(0, 2, 3, 1) if stored.channels_first else block
        block = _as_bytes(stored.path, block.reshape(-1, *shape))
        if block.shape[1:] == (*data.size, data.channels):
            store.extend(block.transpose(0, 3, 1, 2))
            continue
        for image in block[..., 0] if block.shape[3] == 1 else block:
            store.extend(fit(Image.fromarray(image), data)[None])
    return store


def _as_bytes(path: Path, block: NDArray[Any]) -> Pixels:
    if block.dtype == np.uint8:
        return block
    sixteen_bit = (block.dtype.kind, block.dtype.itemsize) == ("u", 2)
    try:
        return to_bytes(block, 1 if block.dtype.kind in "bf" else 65535 if sixteen_bit else 255)
    except UnusableImage as error:
        raise problem(path, f"holds {error}; save the images as uint8") from None
