"""What a draft learns from a sample of the images: their size, their depth and their patients."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from peerd.data.files import problem
from peerd.data.profile import toml
from peerd.data.scans.formats import PICTURE, format_of, identity_of, read_scan, with_reasons
from peerd.data.scans.scan import Scan, UnusableImage
from peerd.data.scans.sources import ImageSource

SAMPLED_IMAGES = 32
AIR_HOUNSFIELD = -900  # only CT reaches below it as a rule

Item = TypeVar("Item")


class Seen(NamedTuple):
    sides: tuple[int, ...]
    channels: int
    dtype: np.dtype[Any]
    lowest: float
    highest: float
    spacing: tuple[float, ...] | None = None
    is_scan: bool = False
    patient: str = ""

    @classmethod
    def of(cls, scan: Scan, source: ImageSource) -> "Seen":
        values, file = scan.values, source.files[0]
        return cls(
            *(
                values.shape[1:],
                len(values),
                values.dtype,
                float(values.min()),
                float(values.max()),
            ),
            *(scan.spacing, format_of(file) is not PICTURE, identity_of(file).patient_id),
        )

    @property
    def is_ct(self) -> bool:
        return self.is_scan and self.lowest <= AIR_HOUNSFIELD


def sampled(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: math.ceil(len(items) / SAMPLED_IMAGES) or 1]


def are_volumes(sources: Sequence[ImageSource]) -> bool:
    """Whether most are. `sources` were listed as volumes, with each series joined."""
    volumes = 0
    for source in (sources := sampled(sources)):
        with suppress(UnusableImage), with_reasons():
            volumes += len(source.slices) > 2 or format_of(source.files[0]).is_volume(
                source.files[0]
            )
    return 2 * volumes > len(sources)


def survey(
    path: Path, pictures: Sequence[ImageSource], volumes: Sequence[ImageSource]
) -> list[Seen]:
    """The same files, listed in both ways. Volumes that cannot be read may still be slices."""
    for dimensions, sources in [(3, volumes)] * are_volumes(volumes) + [(2, pictures)]:
        seen = []
        for source in sampled(sources):
            with suppress(UnusableImage):  # for `peerd data check` to report
                seen.append(Seen.of(read_scan(source.files, dimensions), source))
        if seen:
            return seen
    raise problem(path, "gives no usable image; add PNG, JPEG, TIFF, DICOM or NIfTI files")


def window_lines(seen: Sequence[Seen]) -> list[str]:
    """Only round figures, which say nothing of a patient."""
    if all(one.is_ct for one in seen):
        return ["window = [-1000, 1000]  # a guess for CT; narrow it to the tissue that matters"]
    if any(one.is_scan for one in seen):
        return [
            "# window = [0, 4095]  # without it, each scan has its own window, or its own range"
        ]
    if all(one.dtype.itemsize == 1 for one in seen):
        return []
    lowest, highest = min(one.lowest for one in seen), max(one.highest for one in seen)
    if all(one.dtype.kind == "f" for one in seen) and lowest >= 0 and highest <= 1:
        return ["window = [0, 1]"]
    if lowest < 0 or any(one.dtype.kind == "f" for one in seen):
        return ['window = "range"  # from each image\'s lowest value to its highest']
    bits = max(8, int(highest).bit_length())
    return [f"window = [0, {2**bits - 1}]  # a guess: the images seem to use {bits} bits"]


def group_line(seen: Sequence[Seen], column: str | None = None) -> str | None:
    if column is None and len({one.patient for one in seen} - {""}) > 1:
        column = "PatientID"
    return column and f"group = {toml(column)}  # a patient's images are held out together"
