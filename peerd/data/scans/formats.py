"""The one place that decides which format a file has, and turns failures into reasons."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from peerd.data.scans.dicom import DicomFormat
from peerd.data.scans.nifti import NiftiFormat
from peerd.data.scans.picture import PictureFormat
from peerd.data.scans.scan import ImageFormat, Provenance, Scan, UnusableImage

PICTURE = PictureFormat()
# DICOM is first, since its preamble may be a TIFF header.
FORMATS: list[ImageFormat] = [DicomFormat(), NiftiFormat(), PICTURE]

UNSUPPORTED_SUFFIXES = frozenset(
    {".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg"}
    | {".mha", ".mhd", ".nrrd", ".img", ".mgz", ".mnc", ".svs", ".ndpi"}
)
START_BYTES = 1024


def suffix_of(name: str) -> str:
    name = name.strip().lower()
    return ".nii.gz" if name.endswith(".nii.gz") else name[name.rfind(".") :]


def is_image_name(name: str) -> bool:
    suffix = suffix_of(name)
    return suffix in UNSUPPORTED_SUFFIXES or any(suffix in kind.suffixes for kind in FORMATS)


def stem_of(name: str) -> str:
    return name.rstrip()[: -len(suffix_of(name))] if is_image_name(name) else name


def format_by_content(file: Path) -> ImageFormat | None:
    if not file.is_file():  # opening a pipe would wait for ever
        raise FileNotFoundError
    with file.open("rb") as opened:
        start = opened.read(START_BYTES)
    if start.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            start = zlib.decompressobj(31).decompress(start, START_BYTES)
    return next((kind for kind in FORMATS if kind.recognises(start)), None)


def format_of(file: Path) -> ImageFormat:
    """Content decides, as names often lie. The suffix speaks only for what is damaged."""
    suffix = suffix_of(file.name)
    unsupported = UnusableImage(f"a {suffix} file, not PNG, JPEG, TIFF, DICOM or NIfTI")
    if suffix in UNSUPPORTED_SUFFIXES:
        raise unsupported
    named = (kind for kind in FORMATS if suffix in kind.suffixes)
    if kind := format_by_content(file) or next(named, None):
        return kind
    raise UnusableImage("a file that is not an image")


@contextmanager
def with_reasons() -> Iterator[None]:
    """Leave only `UnusableImage`, or the error of a library that is not installed."""
    try:
        yield
    except (UnusableImage, ModuleNotFoundError):
        raise
    except PermissionError:
        raise UnusableImage("a file that this user may not read") from None
    except FileNotFoundError:
        raise UnusableImage("a link that leads to no file") from None
    except MemoryError:
        raise UnusableImage("an image that does not fit in the free memory") from None
    except Exception:  # decoders raise a dozen types for damaged files, and may quote them
        raise UnusableImage("a damaged image") from None


def read_scan(files: Sequence[Path], dimensions: int, *, as_mask: bool = False) -> Scan:
    with with_reasons():
        kind = format_of(files[0])
        kind = PictureFormat(as_mask=True) if as_mask and kind is PICTURE else kind
        scan = kind.read(files, dimensions)
    if scan.values.dtype.kind == "f" and not np.isfinite(scan.values).all():
        raise UnusableImage("an image that holds NaN or infinity")
    return scan


def identity_of(file: Path) -> Provenance:
    """Nothing for a damaged file, which is reported when it is read."""
    try:
        with with_reasons():
            return format_of(file).identity(file)
    except UnusableImage:
        return Provenance()
