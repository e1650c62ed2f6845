import gzip
import logging
import sys

import nibabel
import numpy as np
import pydicom
import pytest
from msgspec.structs import replace
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut

from peerd.data.scans.formats import read_scan
from peerd.data.scans.grid import resampled, sliding_windows
from peerd.data.scans.scan import UnusableImage
from peerd.data.scans.sources import find_sources
from peerd.task.data import ImageData
from tests.support.scans import PYDICOM_SAMPLES, SPACING, write_dicom, write_nifti, write_series

RANDOM = np.random.default_rng(0)
VOLUME = RANDOM.integers(-1000, 2000, (8, 10, 9)).astype(np.int16)
SLICE = RANDOM.integers(4096, size=(6, 8)).astype(np.uint16)
FLAT = ImageData(size=(6, 8), channels=1, classes=["a", "b"])
SOLID = replace(FLAT, size=VOLUME.shape, window=(-1000.0, 2000.0))


def inputs_of(examples):
    return examples.batch(np.arange(len(examples))).inputs.numpy()


@pytest.mark.filterwarnings("ignore")
def test_pydicoms_samples_give_its_own_pixels_or_a_cause():
    equal, causes = 0, set()
    for file in sorted(PYDICOM_SAMPLES.glob("*.dcm")):
        try:
            dataset = pydicom.dcmread(file)
            own = pydicom.pixels.pixel_array(dataset, index=0)
        except Exception:
            own = None
        try:
            values = read_scan([file], 2).values
        except UnusableImage as error:
            assert own is None, file.name
            causes.add(str(error))
            continue
        if own is not None:
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                own = apply_color_lut(own, dataset)
            own = own if own.ndim == 3 else apply_modality_lut(own, dataset)[..., None]
            np.testing.assert_allclose(values.transpose(1, 2, 0), own, 1e-6, err_msg=file.name)
            equal += 1
    assert equal >= 55 and "a DICOM file whose pixels do not fit its header" in causes
    assert "a DICOM file without an image, such as a report or contours" in causes


def test_a_volume_is_the_same_in_every_format_and_orientation(tmp_path, opened):
    write_series(tmp_path / "a/series", VOLUME)
    for axes in ("RAS", "LPS", "SLA", "PIR"):
        write_nifti(tmp_path / f"a/{axes}.nii.gz", VOLUME, axes)
    write_nifti(tmp_path / "a/bare.nii", VOLUME).rename(tmp_path / "a/bare")
    affine = np.diag([*np.divide(SPACING, 1000), 1])
    scaled = nibabel.Nifti2Image((VOLUME + 1000) * np.int16(2), affine)
    scaled.header.set_xyzt_units("meter")
    scaled.header.set_slope_inter(0.5, -1000)
    scaled.to_filename(tmp_path / "a/scaled.nii")
    for source in find_sources(tmp_path, 3):
        scan = read_scan(source.files, 3)
        np.testing.assert_array_equal(scan.values[0], VOLUME, err_msg=source.path.name)
        np.testing.assert_allclose(scan.affine, np.diag([*SPACING, 1]), atol=1e-6)
    inputs = inputs_of(opened(SOLID, tmp_path))
    np.testing.assert_allclose(inputs[:, 0], [(VOLUME + 1000) / 3000] * 7, atol=1e-5)


def test_the_frames_of_an_enhanced_file_are_stacked_by_their_positions(tmp_path):
    def group(**sequences):
        holder = Dataset()
        for sequence, attributes in sequences.items():
            (inner := Dataset()).update(attributes)
            setattr(holder, sequence, [inner])
        return holder

    shared = group(
        PlaneOrientationSequence={"ImageOrientationPatient": [-1, 0, 0, 0, -1, 0]},
        PixelMeasuresSequence={"PixelSpacing": [2, 1]},
        PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": -1000},
    )
    heights = range(24, -1, -3)
    file = write_dicom(
        tmp_path / "one.dcm",
        (VOLUME.T[::-1] + 1000).astype(np.uint16),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            group(PlanePositionSequence={"ImagePositionPatient": [0, 0, z]}) for z in heights
        ],
    )
    scan = read_scan([file], 3)
    assert (scan.values[0] == VOLUME).all() and scan.spacing == SPACING


def test_a_dicom_image_is_shown_by_the_tasks_window_or_its_own(tmp_path, opened):
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1000}
    own = {"WindowCenter": [1000, 0], "WindowWidth": [4000, 5]}
    write_dicom(tmp_path / "a/0", SLICE, **rescale)
    shown = pydicom.dcmread(write_dicom(tmp_path / "a/1", SLICE, **rescale, **own))
    write_dicom(tmp_path / "a/2", SLICE, "MONOCHROME1", **rescale, **own)
    write_nifti(tmp_path / "a/3.nii", (2.0 * SLICE - 1000)[::-1, ::-1].T[..., None], "LAS")
    units = apply_modality_lut(shown.pixel_array, shown)
    by_pydicom = pydicom.pixels.apply_windowing(units, shown)
    by_pydicom = (by_pydicom + 1000) / (2 * 65535)
    ranged = (units - units.min()) / np.ptp(units)
    stated = np.clip(units / 5000, 0, 1)
    for window, expected in {
        None: [ranged, by_pydicom, 1 - by_pydicom, ranged],
        "range": [ranged, ranged, 1 - ranged, ranged],
        (0.0, 5000.0): [stated, stated, 1 - stated, stated],
    }.items():
        inputs = inputs_of(opened(replace(FLAT, window=window), tmp_path))
        np.testing.assert_allclose(inputs[:, 0], expected, atol=1e-5, err_msg=str(window))


@pytest.mark.parametrize(("dtype", "window"), [("u1", None), ("u2", (0.0, 4095.0))])
def test_a_picture_and_its_dicom_have_one_fingerprint(dtype, window, tmp_path, opened):
    pixels, data = SLICE.astype(dtype), replace(FLAT, size=(4, 5), channels=3, window=window)
    write_dicom(tmp_path / "dicom/a/x.png", pixels)  # whatever its name says
    (tmp_path / "png/a").mkdir(parents=True)
    Image.fromarray(pixels).save(tmp_path / "png/a/x.png")
    one, other = (opened(data, tmp_path / name) for name in ("dicom", "png"))
    assert one.summary().fingerprint == other.summary().fingerprint
    assert (inputs_of(one) == inputs_of(other)).all()


def test_bad_scans_are_counted_with_their_cause_and_never_logged(tmp_path, opened, caplog):
    folder = tmp_path / "a"
    whole = write_nifti(folder / "good.nii", VOLUME).read_bytes()
    (folder / "cut.nii.gz").write_bytes(gzip.compress(whole)[:-200])
    header = nibabel.Nifti1Header(whole[:348])
    header.set_data_shape((2000, 2000, 2000))
    (folder / "huge.nii").write_bytes(header.binaryblock + whole[348:])
    write_nifti(folder / "holes.nii", VOLUME * np.nan)
    write_nifti(folder / "time.nii", np.stack([VOLUME] * 5, -1))
    write_series(folder / "gap", VOLUME, [0, 1, 2, 4, 5])
    write_series(folder / "echoes", VOLUME)
    (folder / "echoes/again").write_bytes((folder / "echoes/IM0").read_bytes())
    write_dicom(folder / "film.dcm", SLICE)
    (folder / "itk.mha").write_text("ObjectType = Image")
    with caplog.at_level(logging.DEBUG):
        summary = opened(SOLID, tmp_path).summary()
    assert summary.samples == 1 and not caplog.records
    assert summary.skipped == {
        "a damaged image, such as a/cut.nii.gz": 1,
        "a volume over 268,435,456 values, such as a/huge.nii": 1,
        "an image that holds NaN or infinity, such as a/holes.nii": 1,
        "an image of 5 channels, where the task has 1, such as a/time.nii": 1,
        "a DICOM series with missing or unevenly spaced slices, such as a/gap": 1,
        "a DICOM series with several images at one position, such as a/echoes": 1,
        "a single slice, where the task has three dimensions, such as a/film.dcm": 1,
        "a .mha file, not PNG, JPEG, TIFF, DICOM or NIfTI, such as a/itk.mha": 1,
    }


def test_without_the_extra_the_message_has_the_command(tmp_path, opened, refused, monkeypatch):
    write_dicom(tmp_path / "a/x.dcm", SLICE)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert "-m pip install" in refused(FLAT, tmp_path)
    Image.fromarray(SLICE).save(tmp_path / "a/y.png")
    summary = opened(FLAT, tmp_path).summary()
    assert summary.skipped == {"a DICOM or NIfTI file, which needs an extra, such as a/x.dcm": 1}
    assert any("-m pip install" in note for note in summary.notes)


def test_a_table_can_name_a_series_by_its_folder_or_by_a_slice(tmp_path, opened):
    for name in ("one/ct", "two", "three"):
        write_series(tmp_path / name, VOLUME)
    (tmp_path / "labels.csv").write_text("file,label\none,a\ntwo/IM7,b\n")
    summary = opened(SOLID, tmp_path).summary()
    assert summary.class_counts == {"a": 1, "b": 1}
    assert summary.skipped == {"an image without a row, such as three": 1}
    assert opened(FLAT, tmp_path).summary().class_counts == {"a": 9, "b": 1}


@pytest.mark.parametrize("shape", [(3, 20), (13, 5), (6, 8)])
def test_resampling_agrees_with_pillow(shape):
    values = SLICE.astype(np.float32)
    expected = Image.fromarray(values).resize(shape[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resampled(values, shape), expected, atol=0.01)


@pytest.mark.parametrize("patch", [(4, 4, 1), (16, 3, 9), (8, 10, 9)])
def test_sliding_windows_put_every_output_in_its_place(patch):
    values = VOLUME[None].astype(np.float32)
    logits = sliding_windows(lambda x: np.concatenate([x, -x], 1), values, patch, 3)
    np.testing.assert_allclose(logits, [VOLUME, -VOLUME], rtol=1e-5)
