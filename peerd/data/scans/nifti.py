"""NIfTI-1 and NIfTI-2, gzipped or not, read by nibabel. A fourth dimension holds channels."""

import gzip
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from peerd.data.scans.scan import (
    MAX_VOLUME_BYTES,
    ImageFormat,
    Scan,
    UnusableImage,
    check_bytes,
    check_size,
    window,
)

MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code for metres and microns
FIRST_MAGIC, SECOND_MAGIC = (344, b"n+1\0"), (4, b"n+2\0")  # each with its offset

logging.getLogger("nibabel.global").disabled = True  # it reports each header that it mends


class NiftiFormat(ImageFormat):
    name = "NIfTI"
    suffixes = frozenset({".nii", ".nii.gz"})

    def recognises(self, start: bytes) -> bool:
        return any(start.startswith(magic, at) for at, magic in (FIRST_MAGIC, SECOND_MAGIC))

    def is_volume(self, file: Path) -> bool:
        with _opened(file) as image:
            return min((*image.shape, 1, 1)[:3]) > 1

    def read(self, files: Sequence[Path], dimensions: int) -> Scan:
        from peerd.data.scans.anatomy import oriented

        with _opened(files[0]) as image:
            space = (*image.shape, 1, 1)[:3]
            if dimensions == 2 and min(space) > 1:
                raise UnusableImage("a volume, where the task has two dimensions")
            check_size(sorted(image.shape), dimensions)
            if image.get_data_dtype().kind == "c":
                raise UnusableImage("a NIfTI file of complex numbers")
            if is_colour := bool(image.get_data_dtype().names):
                values = structured_to_unstructured(np.asarray(image.dataobj))[..., :3]
            else:
                values = np.asarray(image.dataobj, np.float32)
        unit = MILLIMETRES.get(int(image.header["xyzt_units"]) & 7, 1.0)
        scan = oriented(values.reshape(*space, -1), image.affine, dimensions, image.header, unit)
        return replace(scan, display=window(0, 255)) if is_colour else scan


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """By content, where `nibabel.load` would go by the suffix."""
    import nibabel

    check_bytes(path, MAX_VOLUME_BYTES)
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        is_second = file.read(8).startswith(SECOND_MAGIC[1], SECOND_MAGIC[0])
        file.seek(0)
        kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
        yield kind.from_file_map(kind.make_file_map({"image": file}), mmap=False)
        file.read(1)  # gzip checks its checksum only on reaching the end
