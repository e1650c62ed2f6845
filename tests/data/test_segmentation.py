import json
import os
import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from peerd.data.draft import draft_data
from peerd.errors import DataError
from peerd.task.parse import parse_task
from peerd.task.segmentation import SegmentationData
from tests.support.commands import peerd
from tests.support.scans import phantom, write_dicom, write_nifti, write_series, write_volumes

SOLID = SegmentationData(structures=["bright", "dark"], patch=(8, 8, 8))
FLAT = replace(SOLID, patch=(8, 8))
SCAN, MASK = phantom(0, (10, 12, 9))


def whole(examples, index=0):
    ((_, batch),) = examples.scored_batches(np.array([index]), 4)
    return batch.inputs[0].numpy(), batch.labels[0].numpy()


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)


def drafted(path):
    return parse_task(peerd("task", "new", "--from", path).stdout, "draft")


def test_every_layout_of_volumes_gives_the_same_cases(tmp_path, opened):
    layouts = {
        "decathlon": ("imagesTr/la_{}.nii.gz", "labelsTr/la_{}.nii.gz"),
        "nnunet": ("imagesTr/la_{}_0000.nii.gz", "labelsTr/la_{}.nii.gz"),
        "plain": ("Images/{}.nii", "Masks/{}_mask.nii.gz"),
        "numbered": ("images/img_000{}.nii", "labels/label000{}.nii"),
        "beside": ("volume-{}.nii", "segmentation-{}.nii"),
        "cases": ("case_{}/imaging.nii.gz", "case_{}/segmentation.nii.gz"),
        "dicom": ("images/{}", "masks/{}.nii.gz"),
        "table": ("{}a.nii", "drawn/{}b.nii"),
    }
    for layout, (image, mask) in layouts.items():
        for number in range(2):
            scan, classes = phantom(number, (10, 12, 9))
            write = write_series if layout == "dicom" else write_nifti
            write(tmp_path / layout / image.format(number), scan)
            write_nifti(tmp_path / layout / mask.format(number), classes, "PSL")
    write_nifti(tmp_path / "decathlon/imagesTs/la_9.nii.gz", SCAN)
    (tmp_path / "table/cases.csv").write_text("Mask;Image\ndrawn\\0b.nii;0a.nii\n1b;1a\n")
    paths = [*tmp_path.iterdir(), tmp_path / "nnunet/imagesTr", tmp_path / "plain/Images"]
    summaries = [opened(SOLID, path).summary() for path in paths]
    assert [(s.samples, dict(s.skipped)) for s in summaries] == [(2, {})] * len(paths)
    assert len({summary.fingerprint for summary in summaries}) == 1
    inputs, labels = whole(opened(SOLID, tmp_path / "dicom"))
    np.testing.assert_allclose(inputs[0], (SCAN - SCAN.mean()) / SCAN.std(), atol=1e-5)
    np.testing.assert_array_equal(labels, MASK)
    assert opened(SOLID, tmp_path / "decathlon", labelled=False).name(0) == "la_9.nii.gz"
    assert opened(SOLID, tmp_path / "nnunet", labelled=False).name(1) == "la_1.nii.gz"


def test_channels_come_from_several_files_or_from_a_fourth_dimension(tmp_path, opened):
    for channel, scan in enumerate([SCAN, SCAN[::-1]]):
        write_nifti(tmp_path / f"imagesTr/a_000{channel}.nii", scan)
    write_nifti(tmp_path / "labelsTr/a.nii", MASK)
    data = replace(SOLID, channels=2, window=(0.0, 400.0))
    files = whole(opened(data, tmp_path))[0]
    write_nifti(tmp_path / "four/images/a.nii", np.stack([SCAN, SCAN[::-1]], -1))
    write_nifti(tmp_path / "four/masks/a.nii", MASK)
    for inputs in (files, whole(opened(data, tmp_path / "four"))[0]):
        np.testing.assert_allclose(inputs * 400, [SCAN, SCAN[::-1]], rtol=1e-6)


def test_masks_of_pictures_may_be_palettes_bits_grey_or_jpeg(tmp_path, opened):
    mask = np.zeros((32, 48), np.uint8)
    mask[8:24, 16:40] = 1
    palette = Image.fromarray(mask).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    forms = {"0.png": palette, "1.png": mask > 0, "2.png": np.stack([mask * 255] * 3, -1)}
    for name, pixels in (forms | {"3.jpg": mask * 255, "4.png": mask * 7}).items():
        save(tmp_path / "masks" / name, pixels)
        save(tmp_path / f"images/{name[0]}.png", mask * 9)
    data = replace(FLAT, structures={"lesion": [1, 255]}, background=[7])
    examples = opened(data, tmp_path)
    for index in range(5):
        np.testing.assert_array_equal(whole(examples, index)[1], mask * (index < 4))


def test_every_unusable_pair_is_counted_with_its_cause(tmp_path, opened):
    masks = {"good": MASK, "small": MASK[1:], "more": MASK * 3, "soft": MASK / 3, "spare": MASK}
    for name in ("good", "small", "more", "soft", "moved", "bare", "cut"):
        write_nifti(tmp_path / f"images/{name}.nii", SCAN)
    for name, mask in masks.items():
        write_nifti(tmp_path / f"masks/{name}.nii", mask)
    write_nifti(tmp_path / "masks/moved.nii", MASK, origin=2.0)
    (tmp_path / "masks/cut.nii").write_bytes((tmp_path / "masks/good.nii").read_bytes()[:400])
    summary = opened(SOLID, tmp_path).summary()
    assert summary.samples == 1 and summary.class_counts == {"bright": 1, "dark": 1}
    assert {reason.split(", such as ")[1]: reason[:32] for reason in summary.skipped} == {
        "images/bare.nii": "an image without a mask, such as",
        "masks/spare.nii": "a mask without an image, such as",
        "images/small.nii": "a mask of another size than its ",
        "images/moved.nii": "a mask with another origin, dire",
        "images/more.nii": "a mask with the value 3, which t",
        "images/soft.nii": "a mask with fractions, as interp",
        "images/cut.nii": "a mask that is a damaged image, ",
    }
    with pytest.raises(DataError, match=r"a scan over [\d,]+ voxels at the task's spacing"):
        opened(replace(SOLID, spacing=(1e-3,) * 3), tmp_path)


def test_patches_keep_image_and_mask_together_and_find_a_small_structure(tmp_path, opened):
    mask = np.zeros((40, 40, 2), np.uint8)
    mask[30:32, 3, 1] = 1
    write_nifti(tmp_path / "images/a.nii", mask * 100)
    write_nifti(tmp_path / "masks/a.nii", mask)
    data = replace(SOLID, window=(0.0, 100.0), spacing=(1.0, 1.0, 3.0), augment=["flip"])
    examples = opened(data, tmp_path)
    inputs, labels = examples.batch(np.zeros(90, int), np.random.default_rng(0))
    assert inputs.shape == (90, 1, 8, 8, 8) and labels.equal(inputs[:, 0] > 0.5)
    assert 20 < labels.flatten(1).any(1).sum() < 45
    assert [part.shape for part in whole(examples)] == [(1, 40, 80, 2), mask.shape]


def test_memory_does_not_grow_with_the_number_of_scans(tmp_path, opened):
    scan, mask = phantom(0, (48, 48, 48))
    pair = {
        "images": write_nifti(tmp_path / "s.nii", scan),
        "masks": write_nifti(tmp_path / "m.nii", mask),
    }
    peaks = []
    for count in (2, 20):
        for part, file in pair.items():
            (tmp_path / f"{count}/{part}").mkdir(parents=True)
            for number in range(count):
                os.link(file, tmp_path / f"{count}/{part}/{number}.nii")
        tracemalloc.start()
        assert len(opened(SOLID, tmp_path / str(count))) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < mask.nbytes * 2


def test_a_draft_has_the_structures_and_the_usual_grid(tmp_path, opened):
    folder = write_volumes(tmp_path / "Secret", range(3))
    (folder / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "liver"}}))
    task = drafted(folder)
    assert task.data.structures == {"liver": [1], "structure_2": [2]} and task.model.tag == "unet"
    assert (task.data.patch, task.data.spacing) == ((16, 8, 8), (1.0, 1.0, 1.0))
    assert len(opened(task.data, folder)) == 3
    save(tmp_path / "flat/a.png", np.zeros((40, 300, 3), np.uint8))
    save(tmp_path / "flat/a_mask.png", np.full((40, 300), 255, np.uint8))
    data = drafted(tmp_path / "flat").data
    assert (data.patch, data.channels, data.structures) == ((40, 256), 3, {"structure_255": [255]})


def test_a_draft_of_scans_has_their_depth_and_names_no_patient(tmp_path, opened):
    for number, name in enumerate(("ill", "well")):
        write_series(tmp_path / f"ct/{name}/Secret", SCAN - 1000, PatientID=f"MRN{number}")
        save(tmp_path / f"deep/{name}/a.png", np.full((9, 9), 3000, np.uint16))
    text = peerd("task", "new", "--from", tmp_path / "ct").stdout
    data = parse_task(text, "draft").data
    assert (data.size, data.window, data.group) == (SCAN.shape, (-1000, 1000), "PatientID")
    assert "Secret" not in text and "MRN" not in text and len(opened(data, tmp_path / "ct")) == 2
    assert drafted(tmp_path / "deep").data.window == (0, 4095)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["Secret, N", "Other"], "a folder for each patient"),
        (["k", "l", "m"], "a folder for each patient"),
        (["patient_01", "patient_02"], "a folder for each patient"),
        (["train/ill", "val/ill", "test1/ill"], "is not a class"),
        (["Training Set/ill", "extra/ill"], "is not a class"),
    ],
)
def test_folders_of_patients_or_of_splits_are_not_drafted_as_classes(folders, cause, tmp_path):
    for number, name in enumerate(folders):
        write_dicom(tmp_path / name / "x", MASK[0], PatientID=f"MRN{number}")
    with pytest.raises(DataError, match=cause):
        draft_data(tmp_path)
