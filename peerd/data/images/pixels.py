"""Turn a picture or scan of any size, depth and colour mode into the task's pixels.

They have 8 bits, or 16 where a window keeps more. They are kept where a batch is quick to gather:
in memory or, if they are many or are scans, on disk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from peerd.data.files import Fingerprint
from peerd.data.images.account import FileAccount
from peerd.data.images.spill import SpillFile
from peerd.data.scans.formats import PICTURE, format_of, read_scan, with_reasons
from peerd.data.scans.grid import resampled, windowed, with_channels
from peerd.data.scans.picture import is_deep, opaque, open_picture, upright, white_of
from peerd.data.scans.scan import Scan, UnusableImage
from peerd.data.splits import Keys, Mask, key_of
from peerd.task.data import ImageData

Pixels = NDArray[np.uint8] | NDArray[np.uint16]

MEMORY_BYTES = 512 * 2**20
DEEPER = 257  # from 8 bits to 16
FAINT_SHARE = 0.1  # of the way from black to white

SET_A_WINDOW = 'Set data.window to their values, such as [0, 4095] for 12 bits, or to "range".'
# What a check says of some images, and the advice that follows their names.
FAINT = ("Images that reach the model nearly black, or as one flat tone", SET_A_WINDOW)
CUT = ("Images of more than 8 bits that reach the model with 8", SET_A_WINDOW)
FRAMES = ("Images of several frames, of which the first is used", "")


class Decoded(NamedTuple):
    pixels: Pixels  # (channels, *size)
    remarks: Sequence[tuple[str, str]] = ()


def decode(files: Sequence[Path], data: ImageData) -> Decoded:
    """One image, from its file or from the files of its series."""
    with with_reasons():
        if is_plain(data) and format_of(files[0]) is PICTURE:
            with open_picture(files[0]) as image:
                side = 2 * max(data.size)
                image.draft(None, (side, side))  # JPEG decodes much faster at a part of its size
                is_stack = image.format == "TIFF" and getattr(image, "is_animated", False)
                remarks = [CUT] * is_deep(image) + [FRAMES] * is_stack
                return Decoded(fit(upright(image), data), remarks)
    scan = read_scan(files, len(data.size))
    return Decoded(fit_scan(scan, data), [FRAMES] * scan.has_more_frames)


def is_plain(data: ImageData) -> bool:
    """Whether pictures get 8 bits, whatever they have."""
    return data.window is None and len(data.size) == 2


def fit(image: Image.Image, data: ImageData) -> NDArray[np.uint8]:
    image = opaque(image)
    if is_deep(image):
        image = Image.fromarray(to_bytes(np.asarray(image), white_of(image)))
    height, width = data.size
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    values = np.asarray(image.convert("L" if data.channels == 1 else "RGB"))
    return values.reshape(height, width, -1).transpose(2, 0, 1)


def fit_scan(scan: Scan, data: ImageData) -> Pixels:
    """What has only 8 bits is fitted as a picture is, so that its format makes no difference."""
    if len(scan.values) not in (1, 3) or (len(scan.values) == 3 and not scan.display):
        scan = with_channels(scan, data.channels)
    levels = windowed(scan, data.window) * np.float32(255)
    if len(data.size) == 2 and abs(levels - np.rint(levels)).max() < 1e-4:
        channels_last = np.rint(levels).astype(np.uint8).transpose(1, 2, 0)
        return fit(
            Image.fromarray(channels_last if len(levels) == 3 else channels_last[..., 0]), data
        )
    fitted = Scan(resampled(levels, data.size) * DEEPER, scan.write_mask, display=scan.display)
    return np.rint(with_channels(fitted, data.channels).values).astype(np.uint16)


def to_bytes(values: NDArray[Any], white: float) -> NDArray[np.uint8]:
    if not (values.min() >= 0 and values.max() <= white):
        raise UnusableImage(f"an image with values outside 0 to {white:g}, and no data.window")
    scaled: NDArray[np.uint8] = np.rint(values.astype(np.float32) * (255 / white)).astype(np.uint8)
    return scaled


class PixelStore:
    def __init__(self, data: ImageData, capacity: int, cache: Path | None, *, deep: bool) -> None:
        self._shape, self._dtype = (data.channels, *data.size), np.dtype("u2" if deep else "u1")
        self._stride = math.prod(self._shape) * self._dtype.itemsize
        self._memory: Pixels | None = None
        self._keys = np.empty(capacity, np.uint64)
        self.count = 0
        self.fingerprint = Fingerprint()
        self.faint: list[int] = []
        if capacity * self._stride <= MEMORY_BYTES and not deep:
            self._memory = np.empty((capacity, *self._shape), np.uint8)
        else:
            self._file = SpillFile(cache, capacity * self._stride)

    @property
    def keys(self) -> Keys:
        """Equal for images that reach the model alike."""
        return self._keys[: self.count]

    def extend(self, images: NDArray[Any]) -> None:
        images, end = np.ascontiguousarray(images), self.count + len(images)
        self.fingerprint.add(images)
        rows = images.reshape(len(images), -1).astype(images.dtype.newbyteorder("<"), copy=False)
        self._keys[self.count : end] = [key_of(row.data.cast("B")) for row in rows]
        is_faint = np.ptp(rows, axis=1) < FAINT_SHARE * np.iinfo(images.dtype).max
        self.faint += (self.count + np.flatnonzero(is_faint)).tolist()
        if self._memory is not None:
            self._memory[self.count : end] = images
        else:
            self._file.append(images if images.dtype == self._dtype else images * np.uint16(DEEPER))
        self.count = end

    def gather(self, indices: NDArray[np.int64]) -> Pixels:
        if self._memory is not None:
            return self._memory[indices]
        images = np.empty((len(indices), *self._shape), self._dtype)
        for image, index in zip(images, indices.tolist(), strict=True):
            self._file.read_into(image, index * self._stride)
        return images


@dataclass(frozen=True)
class ImageSet:
    pixels: PixelStore
    labels: NDArray[Any] | None  # class numbers, or values for regression
    names: Sequence[str] | None = None  # arrays have none
    account: FileAccount = field(default_factory=FileAccount)
    groups: Keys | None = None
    by_hash: Mask | None = None  # those that a shuffled split leaves out, and splits by their hash

    def fingerprint(self) -> str:
        whole = Fingerprint().add(np.frombuffer(self.pixels.fingerprint.hex().encode(), np.uint8))
        return (whole if self.labels is None else whole.add(self.labels)).hex()
