"""Turn a picture of any size, depth and colour mode into the task's 8-bit pixels.

The pixels are kept where a batch is quick to gather: in memory or, if many, on disk.
"""

import math
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from peerd.data.files import Fingerprint, problem
from peerd.task.data import ImageData

MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 512 * 2**20

# Pillow knows more formats, but some of them start other programs.
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
UNSUPPORTED_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".svg"})

Pixels = NDArray[np.uint8]

MEMORY_BYTES = 512 * 2**20


# The limit above is lower than Pillow's, and damaged metadata is no reason to speak up.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnusableImage(Exception):
    """Carries the reason, as a noun phrase."""


def decode(path: Path, data: ImageData) -> Pixels:
    """(channels, height, width), upright."""
    too_large = UnusableImage(f"an image over {MAX_IMAGE_PIXELS:,} pixels")
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UnusableImage(f"a {path.suffix.lower()} file, not PNG, JPEG or TIFF")
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise UnusableImage(f"an image over {MAX_IMAGE_BYTES >> 20} MiB")
        # Given a path, Pillow maps the file, and then scrambles a TIFF that is turned.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            side = 2 * max(data.size)
            image.draft(None, (side, side))  # JPEG decodes much faster at a fraction of its size
            ImageOps.exif_transpose(image, in_place=True)
            return fit(image, data)
    except Image.DecompressionBombError:
        raise too_large from None
    except PermissionError:
        raise UnusableImage("a file that this user may not read") from None
    except UnusableImage:
        raise
    except Exception:  # Pillow's decoders raise a dozen types for damaged files
        raise UnusableImage("a damaged image") from None


def fit(image: Image.Image, data: ImageData) -> Pixels:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        values = np.asarray(image)
        grey = to_bytes(values, 1.0 if image.mode == "F" else 65535)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "L":
        image = image.convert("RGB")
    height, width = data.size
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image.convert("L" if data.channels == 1 else "RGB"))
    return pixels.reshape(height, width, data.channels).transpose(2, 0, 1)


def to_bytes(values: NDArray[Any], white: float) -> Pixels:
    if not (values.min() >= 0 and values.max() <= white):
        raise UnusableImage(f"an image with values outside 0 to {white:g}")
    scaled: Pixels = np.rint(values.astype(np.float32) * (255 / white)).astype(np.uint8)
    return scaled


class PixelStore:
    def __init__(self, data: ImageData, capacity: int, cache: Path | None) -> None:
        self._shape = (data.channels, *data.size)
        self._stride = math.prod(self._shape)
        self._memory: Pixels | None = None
        self.count = 0
        self.fingerprint = Fingerprint()
        self._size = capacity * self._stride
        if self._size <= MEMORY_BYTES:
            self._memory = np.empty((capacity, *self._shape), np.uint8)
            return
        # /tmp is often memory itself.
        self._folder = cache or Path(os.environ.get("TMPDIR", "/var/tmp"))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < self._size:
                raise self._no_room()
            # It has no name, so no copy of the images outlives the process.
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError:
            raise self._no_room() from None
        weakref.finalize(self, self._file.close)

    def extend(self, images: Pixels) -> None:
        images = np.ascontiguousarray(images)
        self.fingerprint.add(images)
        if self._memory is not None:
            self._memory[self.count : self.count + len(images)] = images
        else:
            try:
                self._file.write(images.data)
                self._file.flush()
            except OSError:
                raise self._no_room() from None
        self.count += len(images)

    def gather(self, indices: NDArray[np.int64]) -> Pixels:
        if self._memory is not None:
            return self._memory[indices]
        images = np.empty((len(indices), *self._shape), np.uint8)
        for image, index in zip(images, indices.tolist(), strict=True):
            os.preadv(self._file.fileno(), [image.data], index * self._stride)
        return images

    def _no_room(self) -> Exception:
        need = f"cannot take {self._size / 2**30:.1f} GiB of decoded images"
        return problem(self._folder, f"{need}; make it writable and free that much space")


@dataclass(frozen=True)
class ImageSet:
    pixels: PixelStore
    labels: NDArray[Any] | None  # class numbers, or values for regression
    names: Sequence[str] | None = None  # arrays have none
    skipped: Mapping[str, int] = field(default_factory=dict)

    def fingerprint(self) -> str:
        whole = Fingerprint().add(np.frombuffer(self.pixels.fingerprint.hex().encode(), np.uint8))
        return (whole if self.labels is None else whole.add(self.labels)).hex()
