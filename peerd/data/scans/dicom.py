"""DICOM, read by pydicom: one image, the frames of one file, or the files of one series.

The sections named here are those of the standard's part 3.
"""

import logging
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from peerd.data.scans.picture import write_png
from peerd.data.scans.scan import (
    MAX_VOLUME_BYTES,
    Display,
    ImageFormat,
    Provenance,
    Scan,
    UnusableImage,
    Values,
    check_bytes,
    check_size,
    not_a_volume,
    window,
)

PREAMBLE_BYTES = 128
MAX_SLICE_DRIFT = 0.1  # from an even stack, as a share of the step between two slices
MAX_DEFLATED_BYTES = 256 * 2**20  # pydicom inflates such a file whole, even for its header
TO_RIGHT_FRONT_HEAD = np.diag([-1.0, -1.0, 1.0, 1.0])  # DICOM's axes run to the left and the back

# Their complaints quote values, such as a patient's name.
warnings.filterwarnings("ignore", module=r"pydicom")
for _name in ("pydicom", "pylibjpeg", "openjpeg", "libjpeg"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class DicomFormat(ImageFormat):
    name = "DICOM"
    suffixes = frozenset({".dcm", ".dicom", ".dic", ".ima"})

    def recognises(self, start: bytes) -> bool:
        # Old files have no preamble, and begin with one of the first tags of group 8.
        bare = start[:4] in (b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\x16\0")
        return bare or start.startswith(b"DICM", PREAMBLE_BYTES)

    def is_volume(self, file: Path) -> bool:
        header = _dataset(file, pixels=False)
        return _frames(header) > 1 and _plane(header, 0).position is not None

    def identity(self, file: Path) -> Provenance:
        header = _dataset(file, pixels=False)
        is_slice = _frames(header) == 1 and _plane(header, 0).position is not None
        series = str(header.get("SeriesInstanceUID", "")) if is_slice else None
        patient = (str(header.get(key) or "").strip() for key in ("PatientID", "PatientName"))
        return Provenance(series, *patient)

    def read(self, files: Sequence[Path], dimensions: int) -> Scan:
        first = _dataset(files[0], pixels=False)
        if not first.get("Rows") or not first.get("Columns"):
            if not (first.get("SOPClassUID") or first.file_meta.get("MediaStorageSOPClassUID")):
                raise UnusableImage("a damaged image")
            raise UnusableImage("a DICOM file without an image, such as a report or contours")
        frames = 1 if dimensions == 2 else _frames(first)
        shape = (int(first.get("SamplesPerPixel") or 1), first.Rows, first.Columns)
        check_size((len(files), frames, *shape), dimensions)
        if dimensions == 2:
            values = _pixels(_dataset(files[0]), 0).transpose(2, 0, 1)
            scan = Scan(
                values, write_png, _plane(first, 0).spacing, has_more_frames=_frames(first) > 1
            )
        elif len(files) * frames == 1:
            raise not_a_volume()
        else:
            scan, first = _volume(files, frames)
        inverted = first.get("PhotometricInterpretation") == "MONOCHROME1"
        return replace(scan, display=_display(first), inverted=inverted)


class _Plane(NamedTuple):
    position: tuple[float, ...] | None  # of the first pixel
    directions: tuple[float, ...] | None  # along a row, and then down a column
    spacing: tuple[float, ...] | None  # between rows, and between columns


def _dataset(path: Path, *, pixels: bool = True) -> Any:
    import pydicom
    from pydicom import uid

    check_bytes(path, MAX_VOLUME_BYTES)
    _check_deflated(path)
    dataset = pydicom.dcmread(path, force=True, stop_before_pixels=not pixels)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _check_deflated(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(1024)
        if b"1.2.840.10008.1.2.1.99" not in start:
            return
        file.seek(144 + int.from_bytes(start[140:144], "little"))  # past the file's meta group
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while size <= MAX_DEFLATED_BYTES and (block := file.read(4096)):
            size += len(inflater.decompress(block))
    if size > MAX_DEFLATED_BYTES:
        raise UnusableImage(f"a DICOM file that inflates to over {MAX_DEFLATED_BYTES >> 20} MiB")


def _frames(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _holder(dataset: Any, frame: int, sequence: str) -> Any:
    """Where a frame's attributes are. Enhanced files keep them in functional groups (C.7.6.16)."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = (*own, *(dataset.get("SharedFunctionalGroupsSequence") or ()))
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), dataset)


def _numbers(holder: Any, keyword: str, count: int) -> tuple[float, ...] | None:
    numbers = np.atleast_1d(np.array(holder.get(keyword), float)) if keyword in holder else ()
    if len(numbers) < count or not np.isfinite(numbers).all():
        return None
    return tuple(map(float, numbers[:count]))


def _plane(dataset: Any, frame: int) -> _Plane:
    def numbers(sequence: str, keyword: str, count: int) -> tuple[float, ...] | None:
        return _numbers(_holder(dataset, frame, sequence), keyword, count)

    position = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    directions = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    spacing = spacing or _numbers(dataset, "ImagerPixelSpacing", 2)
    offsets = _numbers(dataset, "GridFrameOffsetVector", frame + 1)  # of a dose (C.8.8.3.2)
    if position and directions and offsets:
        normal = np.cross(directions[:3], directions[3:])
        position = tuple(position + normal * (offsets[frame] - offsets[0]))
    return _Plane(position, directions, spacing if spacing and min(spacing) > 0 else None)


def _pixels(dataset: Any, frame: int) -> Values:
    """(rows, columns, channels): RGB, or grey in the modality's units (C.11.1)."""
    from pydicom import pixels

    if not any(key in dataset for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UnusableImage("a DICOM file whose pixels are missing")
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        values: Values = pixels.pixel_array(dataset, index=frame)
    except NotImplementedError:
        raise UnusableImage("a DICOM file in a transfer syntax that pydicom cannot read") from None
    except RuntimeError:
        if not pixels.get_decoder(syntax).is_available:
            raise ModuleNotFoundError(name="pylibjpeg") from None
        raise UnusableImage(f"a DICOM file whose pixels ({syntax.name}) do not decode") from None
    except (ValueError, AttributeError):
        raise UnusableImage("a DICOM file whose pixels do not fit its header") from None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return np.asarray(pixels.apply_color_lut(values, dataset))[..., :3]
    if values.ndim == 3:
        return values
    holder = _holder(dataset, frame, "PixelValueTransformationSequence")
    return np.asarray(pixels.apply_modality_lut(values, holder), np.float32)[..., None]


def _display(dataset: Any) -> Display | None:
    """The file's first table or window (C.11.2), or all that its bits can hold."""
    from pydicom import pixels

    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        depth = pixels.apply_color_lut(np.zeros(1, np.uint8), dataset).dtype
        return window(0, np.iinfo(depth).max)
    if dataset.get("SamplesPerPixel", 1) > 1:
        return window(0, 2**dataset.BitsStored - 1)
    holder = _holder(dataset, 0, "FrameVOILUTSequence")
    if dataset.get("VOILUTSequence"):
        white = np.float32(2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1)
        return lambda values: np.clip(pixels.apply_voi(values.astype(int), dataset) / white, 0, 1)
    centres, widths = _numbers(holder, "WindowCenter", 1), _numbers(holder, "WindowWidth", 1)
    if not centres or not widths or widths[0] <= 0:
        is_plain = dataset.get("BitsStored") == 8 and not dataset.get("PixelRepresentation")
        rescaled = dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0
        return window(0, 255) if is_plain and rescaled == (1, 0) else None
    (centre,), (width,), function = centres, widths, holder.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    return window(centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"))


def _volume(files: Sequence[Path], frames: int) -> tuple[Scan, Any]:
    """The volume, and the header of its middle slice, whose window stands for them all."""
    from peerd.data.scans.anatomy import oriented

    headers = [_dataset(file, pixels=False) for file in files]
    if len({(h.get("Rows"), h.get("Columns"), h.get("SamplesPerPixel")) for h in headers}) > 1:
        raise UnusableImage("a DICOM series whose slices differ in size")
    planes = [_plane(header, frame) for header in headers for frame in range(frames)]
    order, affine = _stack(planes)
    places, values = np.argsort(order).reshape(len(files), frames), np.empty(0)
    for file, own in zip(files, places, strict=True):
        dataset = _dataset(file)
        for frame, place in enumerate(own):
            pixels = _pixels(dataset, frame)
            if not values.size:
                values = np.empty((len(planes), *pixels.shape), pixels.dtype)
            values[place] = pixels
    scan = oriented(values.transpose(2, 1, 0, 3), np.eye(4) if affine is None else affine, 3)
    middle = headers[order[len(order) // 2] // frames]
    return replace(scan, spacing=None, affine=None) if affine is None else scan, middle


def _stack(planes: Sequence[_Plane]) -> tuple[Values, Values | None]:
    """The slices' order in space, and the affine of (column, row, slice) (C.7.6.2.1.1)."""
    if not any(plane.position for plane in planes):  # such as the frames of a film
        return np.arange(len(planes)), None
    if not all(map(all, planes)):
        raise UnusableImage("a DICOM series in which a slice lacks its position or spacing")
    positions, directions, spacings = (np.array(part) for part in zip(*planes, strict=True))
    if max(np.ptp(directions, axis=0).max(), np.ptp(spacings, axis=0).max()) > 1e-3:
        raise UnusableImage("a DICOM series whose slices differ in direction or spacing")
    along, down = directions[0, :3], directions[0, 3:]
    heights = positions @ np.cross(along, down)
    order = np.argsort(heights)
    if np.diff(heights[order]).min() < 1e-4:
        raise UnusableImage("a DICOM series with several images at one position")
    steps = np.diff(positions[order], axis=0)
    step = steps.mean(axis=0)
    if np.linalg.norm(steps - step, axis=1).max() > MAX_SLICE_DRIFT * np.linalg.norm(step):
        raise UnusableImage("a DICOM series with missing or unevenly spaced slices")
    affine = np.eye(4)
    axes = along * spacings[0, 1], down * spacings[0, 0], step
    affine[:3] = np.column_stack([*axes, positions[order[0]]])
    return order, TO_RIGHT_FRONT_HEAD @ affine
