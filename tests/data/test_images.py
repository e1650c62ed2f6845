import gzip
import struct
import zlib

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import ExifTags, Image

from peerd.data.images import pixels as pixels_module
from peerd.data.images.examples import augmented
from peerd.data.images.pixels import decode
from peerd.data.open import part_to_score
from peerd.data.scans.scan import UnusableImage
from peerd.task.data import ImageData
from peerd.task.model import MlpModel
from peerd.task.schema import Task
from peerd.task.training import Training

DATA = ImageData(size=(6, 8), channels=1, classes=["cat", "dog", "sea lion"])
PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 8), dtype=np.uint8)
LABELS = np.array([0, 0, 2, 2], np.uint8)
NAMES = ["Cat/a.png", "Cat/more/b.PNG", "sea_lion/c.bmp", "sea_lion/d.tiff"]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "scans"
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
    for stray in ("README.txt", "Cat/Thumbs.db", "Cat/._a.png", "__MACOSX/a.png", "notes/n.txt"):
        (folder / stray).parent.mkdir(exist_ok=True)
        (folder / stray).write_text("stray")
    (folder / "Cat/loop").symlink_to(folder)
    return folder


def write_idx(folder, prefix="train", images=PIXELS):
    header = struct.pack(">4I", 0x803, *PIXELS.shape)
    (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, 4) + bytes(LABELS)
    )
    path = folder / f"{prefix}-images-idx3-ubyte.gz"
    path.write_bytes(gzip.compress(header + images.tobytes()))
    return path


def test_every_layout_gives_the_same_samples(folder, tmp_path, opened):
    (folder / "named.csv").write_text(
        "Scans\n\nWard;Filename;Label\n1;cat\\A.png;cat\n1;b.PNG;CAT\n1;gone.png;\n"
        "2;c;sea lion\n2;./sea_lion/d.tiff;sea lion\n"
    )
    classes = ["cat", "cat", "sea lion", "sea lion"]
    (folder / "bare.csv").write_text("".join(map("{},{}\n".format, NAMES, classes)))
    arrays = {
        "plain": (PIXELS, LABELS),
        "floats": (PIXELS[:, None] / 255, np.array(classes)),
        "deep": (np.asfortranarray(PIXELS.astype(np.uint16) * 257), LABELS[:, None]),
        "colour": (np.stack([PIXELS] * 3, -1), LABELS.astype(float)),
    }
    for name, (images, labels) in arrays.items():
        np.savez_compressed(tmp_path / name, images=images, labels=labels)
    (tmp_path / "idx").mkdir()
    write_idx(tmp_path / "idx", "t10k", PIXELS[::-1])

    paths = [folder, *folder.glob("*.csv"), *tmp_path.glob("*.npz")]
    paths += [write_idx(tmp_path / "idx"), tmp_path / "idx"]
    fingerprints = set()
    for path in paths:
        examples = opened(DATA, path)
        inputs, targets = examples.batch(np.arange(len(examples)))
        np.testing.assert_allclose(inputs[:, 0], PIXELS / 255, rtol=1e-6, err_msg=str(path))
        assert targets.tolist() == LABELS.tolist()
        assert examples.summary().class_counts == {"cat": 2, "dog": 0, "sea lion": 2}
        fingerprints.add(examples.summary().fingerprint)
    assert (len(paths), len(fingerprints)) == (9, 1)


def test_idx_files_may_have_short_names(tmp_path, opened):
    write_idx(tmp_path).rename(tmp_path / "images.idx")
    (tmp_path / "train-labels-idx1-ubyte").rename(tmp_path / "labels.idx")
    assert opened(DATA, tmp_path).labels.tolist() == LABELS.tolist()


def test_a_model_is_scored_on_the_test_set_of_a_folder(tmp_path):
    task = Task(name="t", data=DATA, model=MlpModel(), training=Training(rounds=1))
    write_idx(tmp_path)
    assert part_to_score(task, tmp_path) == tmp_path
    test_set = write_idx(tmp_path, "t10k")
    assert part_to_score(task, tmp_path) == test_set


def test_a_set_too_large_for_memory_is_read_from_disk(folder, tmp_path, opened, monkeypatch):
    monkeypatch.setattr(pixels_module, "MEMORY_BYTES", 100)
    examples = opened(DATA, folder, cache=tmp_path / "cache")
    inputs, _ = examples.batch(np.array([3, 0, 3]))
    np.testing.assert_allclose(inputs[:, 0], PIXELS[[3, 0, 3]] / 255, rtol=1e-6)
    assert list((tmp_path / "cache").iterdir()) == []


def test_damaged_images_are_skipped_in_training_and_refused_in_prediction(folder, opened, refused):
    assert [opened(DATA, folder, labelled=False).name(i) for i in range(4)] == NAMES
    assert len(opened(DATA, folder / NAMES[0], labelled=False)) == 1
    (folder / "Cat/0.png").write_bytes((folder / NAMES[0]).read_bytes()[:60])
    examples = opened(DATA, folder)
    assert examples.summary().skipped == {"a damaged image, such as Cat/0.png": 1}
    assert examples.batch(np.arange(4)).labels.tolist() == LABELS.tolist()
    assert "0.png: is a damaged image" in refused(DATA, folder, labelled=False)


def test_refusals(folder, tmp_path, refused):
    table = folder / "list.csv"
    table.write_text("file,label\nCat/a.png,cat\nx.png,dog\n")
    assert 'line 3, column "file": there is no image "x.png"' in refused(DATA, table)
    table.write_text("file,label\nCat/a.png,bird\n")
    assert 'line 2, column "label": "bird" is not among' in refused(DATA, table)
    assert "has no class folders" in refused(DATA, folder / "sea_lion")
    (folder / "Cat").rename(folder / "cats")
    assert 'write "cat"' in refused(DATA, folder)
    assert "shorter than its header" in refused(DATA, write_idx(tmp_path, images=PIXELS[:2]))
    for expected, arrays in {
        'label 3: "7" is not among': {"images": PIXELS, "labels": [0, 1, 7, 1]},
        "4 images for 2 labels": {"images": PIXELS, "labels": [0, 1]},
        "Python objects": {"images": PIXELS, "labels": np.array([{}] * 4)},
        "values outside 0 to 1": {"images": PIXELS * 1.0, "labels": LABELS},
        "have shape (4, 48)": {"images": PIXELS.reshape(4, -1), "labels": LABELS},
        'no array named "labels"': {"images": PIXELS},
    }.items():
        np.savez(tmp_path / "set", **arrays)
        assert expected in refused(DATA, tmp_path / "set.npz")


def test_regression_labels_come_from_a_table(folder, opened):
    (folder / "labels.csv").write_text("scan;age\nCat/a.png;1,5\nsea_lion/c.bmp;3,5\n")
    examples, rows = opened(replace(DATA, classes=None), folder), np.arange(2)
    examples.use_statistics(examples.statistics(rows))
    centre, spread = examples.label_scale
    assert ((examples.batch(rows).labels - centre) / spread).tolist() == [-1, 1]


def palette_with_a_hole():
    image = Image.new("P", (3, 2))
    image.putpalette([9, 9, 9])
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("deep.png", Image.fromarray(np.full((3, 9), 100 * 257, np.uint16)), [100] * 3),
        ("deep.pgm", Image.fromarray(np.full((3, 9), 100 * 257, np.uint16)), [100] * 3),
        ("float.tiff", Image.new("F", (1, 1), 0.2), [51] * 3),
        ("ink.jpg", Image.new("CMYK", (300, 20), (0, 255, 255, 0)), [255, 0, 0]),
        ("glass.png", Image.new("RGBA", (5, 5), (0, 0, 255, 51)), [204, 204, 255]),
        ("grey glass.png", Image.new("LA", (5, 5), (0, 0)), [255] * 3),
        ("hole.gif", palette_with_a_hole(), [255] * 3),
        ("bits.png", Image.new("1", (5, 5), 1), [255] * 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_keeps_its_colour(name, image, colour, tmp_path):
    image.save(tmp_path / name)
    pixels = decode([tmp_path / name], replace(DATA, channels=3)).pixels
    assert pixels.shape == (3, 6, 8)
    np.testing.assert_allclose(pixels.reshape(3, -1).T, [colour] * 48, atol=2)


@pytest.mark.parametrize("name", ["turned.png", "turned.tiff"])
def test_a_turned_image_is_set_upright(name, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(decode([tmp_path / name], DATA).pixels[0], PIXELS[0])


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, folder):
    raw = (folder / NAMES[0]).read_bytes()
    header = b"IHDR" + struct.pack(">2I", side, side) + raw[24:29]
    (folder / NAMES[0]).write_bytes(
        raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:]
    )
    with pytest.raises(UnusableImage, match="over 80,000,000 pixels"):
        decode([folder / NAMES[0]], DATA)


def test_pngsuite_and_the_exif_photos(shared):
    data, images = replace(DATA, size=(32, 32), channels=3), shared / "data/images"
    suite = {file.stem: decode([file], data).pixels for file in (images / "pngsuite").glob("*.png")}
    assert len(suite) > 40 and all(pixels.std() > 10 for pixels in suite.values())
    deep = np.asarray(Image.open(images / "pngsuite/basn0g16.png"))
    np.testing.assert_allclose(suite["basn0g16"][0], deep / 257, atol=0.51)
    upright, turned = (decode([images / f"exif/Landscape_{n}.jpg"], data).pixels for n in (1, 6))
    assert abs(upright.astype(int) - turned).mean() < 2


def test_augmentation_moves_pixels_and_repeats_with_its_seed(folder, opened):
    image = np.zeros((1, 1, 32, 32), np.uint8)
    image[..., 10, 12] = 255
    images, random = image.repeat(1000, 0), np.random.default_rng(0)

    def spots(kind):
        return {(y, x) for *_, y, x in np.argwhere(augmented(images, [kind], random)).tolist()}

    assert spots("flip") == {(10, 12), (10, 19)}
    assert spots("shift") == {(y, x) for y in range(6, 15) for x in range(8, 17)}
    areas = (augmented(images, ["cutout"], random) == 128).sum(axis=(1, 2, 3))
    assert (areas.min(), areas.max()) == (6 * 6, 11 * 11)

    examples, rows = opened(replace(DATA, augment=["flip", "cutout"]), folder), np.arange(4)
    first, second = (examples.batch(rows, np.random.default_rng(1)).inputs for _ in range(2))
    assert first.equal(second) and not first.equal(examples.batch(rows).inputs)
    np.testing.assert_allclose(examples.batch(rows).inputs[:, 0], PIXELS / 255, rtol=1e-6)
