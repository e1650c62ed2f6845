"""Every image is used or counted, keeps its depth, and stays on its side of the split."""

import json

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import ExifTags, Image

from peerd.data.draft import draft_data
from peerd.data.open import part_to_score
from peerd.task.data import ImageData
from peerd.task.model import MlpModel
from peerd.task.parse import parse_task
from peerd.task.schema import Task
from peerd.task.training import Training
from tests.support.commands import peerd
from tests.support.scans import write_dicom

DATA = ImageData(size=(6, 8), channels=1, classes=["a", "b"])
DEEP = np.random.default_rng(0).integers(4096, size=(40, 6, 8)).astype(np.uint16)
PIXELS = DEEP.astype(np.uint8)


def save(path, pixels, kind="PNG", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, kind, **options)


def listed(folder, rows, header="file,label"):
    (folder / "labels.csv").write_text("\n".join([header, *rows]))
    return folder


def inputs_of(examples):
    return examples.batch(np.arange(len(examples))).inputs.numpy()[:, 0]


def held_out(examples):
    return {examples.name(index) for index in examples.split(0.3)[1]}


def test_images_without_a_suffix_are_used_and_other_files_counted(tmp_path, opened):
    for name, pixels in zip(("a/IM0001", "a/1.2.840.7", "b/x.png", "y.png"), PIXELS, strict=False):
        save(tmp_path / name, pixels)
    for name in ("a/report.pdf", "README"):
        (tmp_path / name).write_text("text")
    summary = opened(DATA, tmp_path).summary()
    assert summary.class_counts == {"a": 2, "b": 1}
    assert summary.skipped == {
        "a file that is not an image, such as a/report.pdf": 1,
        "an image outside any class folder, such as y.png": 1,
    }
    assert summary.notes == ["Files that are not images (1): README."]


def test_images_without_a_row_and_rows_without_an_image_are_counted(tmp_path, opened, refused):
    for number in range(5):
        save(tmp_path / f"png/{number}.png", PIXELS[number])
    summary = opened(DATA, listed(tmp_path, ["png/0.png,a", "1,b", "2.png,"])).summary()
    assert summary.skipped == {"no label": 1, "an image without a row, such as png/3.png": 2}
    assert summary.notes == ["Skipped as an image without a row: png/3.png, png/4.png."]
    message = refused(DATA, listed(tmp_path, ["0,a", "7,a", "1,b", "8,b", "9,b"]))
    assert 'no image "7" (3 rows lack theirs: 3, 5, 6)' in message


def test_repeats_and_conflicting_labels_are_reported(tmp_path, opened):
    for name, number in {"x": 0, "copy": 0, "y": 1, "z": 2}.items():
        save(tmp_path / f"{name}.png", PIXELS[number])
    summary = opened(DATA, listed(tmp_path, ["x,a", "copy,b", "y,a", "y,a", "z,b"])).summary()
    repeats, conflicts = summary.notes
    assert summary.samples == 5 and "(1): y." in repeats
    assert "conflicting label (1): copy." in conflicts


def test_the_layouts_of_hugging_face_medmnist_and_keras_read_alike(tmp_path, opened, refused):
    rows = [{"file_name": f"img/{n}.png", "label": "ab"[n]} for n in range(2)]
    for folder in ("csv", "jsonl", "classes"):
        for number in range(2):
            place = "ab"[number] if folder == "classes" else "img"
            save(tmp_path / folder / place / f"{number}.png", PIXELS[number])
    for folder in ("csv", "classes"):
        (tmp_path / folder / "metadata.csv").write_text("file_name,label\nimg/0.png,a\nimg/1.png,b")
    (tmp_path / "jsonl/metadata.jsonl").write_text("\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    train, test, labels = PIXELS[:2], PIXELS[2:4], np.array([[0], [1]])
    np.savez(tmp_path / "keras", x_test=test, y_test=labels, x_train=train, y_train=labels)
    sets = {"train_images": train, "val_images": test, "test_images": test}
    np.savez(tmp_path / "med", **sets, **{name[:-6] + "labels": labels for name in sets})
    paths = [*tmp_path.iterdir(), tmp_path / "jsonl/metadata.jsonl"]
    assert len({opened(DATA, path).summary().fingerprint for path in paths}) == 1
    task = Task(name="t", data=DATA, model=MlpModel(), training=Training(rounds=1))
    for name in ("keras.npz", "med.npz"):
        scored = opened(DATA, part_to_score(task, tmp_path / name))
        np.testing.assert_allclose(inputs_of(scored), test / 255, rtol=1e-6)
    np.savez(tmp_path / "odd", pictures=train, answers=labels)
    assert "(it has pictures, answers)" in refused(DATA, tmp_path / "odd.npz")


def test_a_window_keeps_every_level_and_without_one_the_check_warns(tmp_path, opened):
    save(tmp_path / "files/a/0.png", DEEP[0])
    white_is_zero = {ExifTags.Base.PhotometricInterpretation: 0}
    save(tmp_path / "files/a/1.tif", 65535 - DEEP[1], "TIFF", tiffinfo=white_is_zero)
    np.savez(tmp_path / "array", images=DEEP[:2], labels=[0, 0])
    for path in (tmp_path / "files", tmp_path / "array.npz"):
        examples = opened(replace(DATA, window=(0.0, 4095.0)), path)
        np.testing.assert_array_equal(np.rint(inputs_of(examples) * 4095), DEEP[:2])
        assert not examples.summary().notes
        examples = opened(DATA, path)
        np.testing.assert_array_equal(np.rint(inputs_of(examples) * 255), np.rint(DEEP[:2] / 257))
        faint, cut = examples.summary().notes
        assert "nearly black, or as one flat tone (2)" in faint and "data.window" in cut


def test_images_that_were_passed_over_move_no_held_out_image(tmp_path, opened):
    for number in range(20):
        save(tmp_path / f"{'ab'[number % 2]}/{number:02}.png", PIXELS[number])
    before = held_out(opened(DATA, tmp_path))
    for number in range(20, 30):
        save(tmp_path / f"a/0{number}", PIXELS[number])
        write_dicom(tmp_path / f"a/0{number}.dcm", DEEP[number])
    after = held_out(opened(DATA, tmp_path))
    assert len(before) == 6 and before < after
    assert {name for name in after if name.endswith(".png")} == before


@pytest.mark.parametrize("group", ["ward", "PatientID"])
def test_a_group_comes_from_a_column_or_from_dicom(group, tmp_path, opened, refused):
    for number, pixels in enumerate(DEEP):
        write_dicom(tmp_path / f"a/{number}", pixels, PatientID=f"P{number % 10}")
    data = replace(DATA, group=group)
    if group == "ward":
        assert 'does not say the group ("ward")' in refused(data, tmp_path)
        listed(tmp_path, [f"a/{n},a,W{n % 10}" for n in range(40)], "file,label,ward")
    names = held_out(opened(data, tmp_path))
    patients = {name[-1] for name in names}
    assert 0 < len(patients) < 10 and len(names) == 4 * len(patients)


def test_a_draft_holds_the_chosen_label_and_the_group_but_no_patient(tmp_path, opened):
    for number in range(6):
        save(tmp_path / f"{number}.png", PIXELS[number])
    rows = [f"{n}.png,P{n // 2},Ann {'ABCDEF'[n]},x,{n % 2}" for n in range(6)]
    listed(tmp_path, rows, "file,Patient ID,who,label,died")
    text = peerd("task", "new", "--from", tmp_path, "--label", "died").stdout
    data = parse_task(text, "draft").data
    assert (data.label, data.group) == ("died", "Patient ID")
    assert opened(data, tmp_path).summary().class_counts == {"0": 3, "1": 3}
    for column in ("who", "Patient ID"):
        refusal = peerd("task", "new", "--from", tmp_path, "--label", column, code=1).stderr
        assert "seem to name patients" in refusal
    listed(tmp_path, [f"{n}.png,{n % 2},{n // 3},{n}" for n in range(6)], "file,ap,icu,age")
    assert 'labels = ["ap", "icu"]' in draft_data(tmp_path)


def test_an_image_without_a_group_is_counted_and_a_group_is_never_the_label(
    tmp_path, opened, refused
):
    save(tmp_path / "x.png", PIXELS[0])
    data = replace(DATA, classes=None, group="who")
    listed(tmp_path, ["x,1,7", "x,2,"], "file,label,who")
    assert opened(data, tmp_path).summary().missing == {"who": 1}
    assert 'no column "label"' in refused(data, listed(tmp_path, ["x,7", "x,8"], "file,who"))
