"""Turn a volume so that its axes run the same way in every patient, and turn its mask back."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations

from peerd.data.scans.scan import Scan, UnusableImage, Values, not_a_volume, with_suffix

RIGHT_FRONT_HEAD = np.array([[0, 1], [1, 1], [2, 1]])


def oriented(
    values: Values, affine: Values, dimensions: int, header: Any = None, millimetres: float = 1.0
) -> Scan:
    """`values` are (i, j, k, channels). `millimetres` is the affine's unit.

    The mask is NIfTI, with the grid and, if there is one, the NIfTI `header` of the source.
    """
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UnusableImage("a scan whose header gives no valid orientation")
    turn = orientations.io_orientation(affine)
    turned = orientations.apply_orientation(values, turn)
    placed = affine @ orientations.inv_ornt_aff(turn, values.shape[:3])
    placed[:3] *= millimetres
    spacing, shape = np.linalg.norm(placed[:3, :3], axis=0), turned.shape[:3]

    def write_volume(mask: Values, stem: Path) -> Path:
        back = orientations.ornt_transform(RIGHT_FRONT_HEAD, turn)
        return _write(orientations.apply_orientation(mask, back), affine, header, stem)

    if dimensions == 3:
        if min(shape) == 1:
            raise not_a_volume()
        return Scan(np.moveaxis(turned, 3, 0), write_volume, tuple(spacing.tolist()), placed)
    # A slice is shown as radiologists and DICOM show it: the head or the front is at the top.
    flat = int(np.argmin(shape))
    return Scan(
        turned.squeeze(flat).T[:, ::-1, ::-1],
        lambda mask, stem: write_volume(np.expand_dims(mask[::-1, ::-1].T, flat), stem),
        tuple(np.delete(spacing, flat)[::-1].tolist()),
    )


def _write(mask: Values, affine: Values, source: Any, stem: Path) -> Path:
    kind = nibabel.Nifti2Image if isinstance(source, nibabel.Nifti2Header) else nibabel.Nifti1Image
    if source is None:
        image = kind(mask, affine)
        image.header.set_xyzt_units("mm")
    else:  # only the geometry: a header's free text and extensions can name the patient
        image = kind(mask.reshape(source.get_data_shape()[:3]), None)
        for field in ("pixdim", "xyzt_units", *_PLACEMENT):
            image.header[field] = source[field]
    image.to_filename(path := with_suffix(stem, ".nii.gz"))
    return path


_PLACEMENT = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
