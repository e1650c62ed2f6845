"""Small DICOM and NIfTI files, and sets of scans with masks."""

from pathlib import Path

import nibabel
import numpy as np
import pydicom
from pydicom.dataset import Dataset

PYDICOM_SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
SPACING = (1.0, 2.0, 3.0)


def write_dicom(path, pixels, photometric="MONOCHROME2", **attributes):
    dataset = Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.PatientName, dataset.PatientID = "Secret^Name", "MRN4711"
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume, heights=None, **attributes):
    """The same patient space as `write_nifti` gives, in axial slices whose names are out of order.

    Each slice has its own intercept.
    """
    x, y, z = volume.shape
    corner = [-(x - 1) * SPACING[0], -(y - 1) * SPACING[1]]
    for at in heights or range(z):
        write_dicom(
            folder / f"IM{at * 7 % 31}",
            (volume[::-1, ::-1, at].T + 1024 + at).astype(np.uint16),
            RescaleSlope=1,
            RescaleIntercept=-1024 - at,
            SeriesInstanceUID="1.2.3",
            ImagePositionPatient=[*corner, at * SPACING[2]],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[SPACING[1], SPACING[0]],
            **attributes,
        )
    return folder


def write_nifti(path, volume, axes="RAS", spacing=SPACING, origin=0.0):
    """`volume` runs right, front and head, and is stored along `axes`."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = origin
    orientations = nibabel.orientations
    turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", axes)))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(volume, affine).as_reoriented(turn).to_filename(path)
    return path


def phantom(seed, shape):
    """A noisy scan with a bright box (1) and a dark box (2), and its mask."""
    random, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for value in (1, 2):
        corner = random.integers(np.array(shape) // 2)
        mask[tuple(slice(at, at + side // 2) for at, side in zip(corner, shape, strict=True))] = (
            value
        )
    return (np.array([100, 200, 10])[mask] + random.integers(10, size=shape)).astype(np.int16), mask


def write_volumes(folder, seeds):
    """In the Decathlon's layout. They differ in size, spacing and the order of their axes."""
    for seed in seeds:
        scan, mask = phantom(seed, (12 + seed % 5, 14, 8 + seed % 3))
        axes, spacing = ("RAS", "LPS", "SLA")[seed % 3], (1.0 + seed % 2 / 2, 1.0, 1.0)
        write_nifti(folder / f"imagesTr/Secret_{seed}.nii.gz", scan, axes, spacing, seed)
        write_nifti(folder / f"labelsTr/Secret_{seed}.nii.gz", mask, axes, spacing, seed)
    return folder
