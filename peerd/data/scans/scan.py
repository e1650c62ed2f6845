"""What every format of picture or scan gives, and the limits that all of them keep."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 512 * 2**20
MAX_VOLUME_VALUES = 2**28  # 1,024 slices of 512 by 512
MAX_VOLUME_BYTES = 2 * 2**30

Values = NDArray[Any]
Display = Callable[[Values], Values]  # from a file's units to 0 (black) to 1 (white)


class UnusableImage(Exception):
    """Carries the reason, as a noun phrase that quotes nothing from the file."""


@dataclass(frozen=True)
class Scan:
    """A picture is (channels, rows, columns), upright. A volume is (channels, x, y, z).

    A volume's axes run towards the patient's right, front and head, however it was stored.
    """

    values: Values  # in the file's own units, such as Hounsfield's
    write_mask: Callable[[Values, Path], Path]  # in the file's geometry; it adds the suffix
    spacing: tuple[float, ...] | None = None  # in millimetres
    affine: Values | None = None  # from a volume's indices to the patient's space
    display: Display | None = None  # how the file asks to be shown
    inverted: bool = False  # its lowest value is white
    lossy: bool = False
    has_more_frames: bool = False  # than the first, which was read


@dataclass(frozen=True)
class Provenance:
    """What a file's header says of its origin. None of it may be shown or sent."""

    series: str | None = None  # files with the same one are the slices of one volume
    patient_id: str = ""
    patient_name: str = ""


class ImageFormat(ABC):
    name: str
    suffixes: frozenset[str]

    @abstractmethod
    def recognises(self, start: bytes) -> bool:
        """Whether a file that begins so, once gunzipped, is of this format."""

    @abstractmethod
    def read(self, files: Sequence[Path], dimensions: int) -> Scan:
        """The picture (2) or the volume (3) in one file, or in the files of one series."""

    @abstractmethod
    def is_volume(self, file: Path) -> bool:
        """Whether the file holds a volume or a slice of one, as far as its header tells."""

    def identity(self, file: Path) -> Provenance:
        return Provenance()


def check_size(shape: Sequence[int], dimensions: int) -> None:
    """From the header, before any pixel is decoded."""
    if min(shape) < 1:
        raise UnusableImage("an image with no pixels")
    if dimensions == 2 and math.prod(shape[-2:]) > MAX_IMAGE_PIXELS:
        raise UnusableImage(f"an image over {MAX_IMAGE_PIXELS:,} pixels")
    if math.prod(shape) > MAX_VOLUME_VALUES:
        raise UnusableImage(f"a volume over {MAX_VOLUME_VALUES:,} values")


def check_bytes(file: Path, limit: int) -> None:
    if file.stat().st_size > limit:
        raise UnusableImage(f"an image over {limit >> 20:,} MiB")


def not_a_volume() -> UnusableImage:
    return UnusableImage("a single slice, where the task has three dimensions")


def window(low: float, high: float) -> Display:
    span = np.float32(high - low or 1)
    return lambda values: np.clip((values.astype(np.float32) - np.float32(low)) / span, 0, 1)


def with_suffix(stem: Path, suffix: str) -> Path:
    """Path's own method would cut a name such as 1.2.840 short."""
    return stem.with_name(stem.name + suffix)
