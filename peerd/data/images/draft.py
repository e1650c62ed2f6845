"""Draft a task's [data] table from a site's own images."""

import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

from peerd.data.files import problem
from peerd.data.images import arrays
from peerd.data.images.pixels import FORMATS
from peerd.data.images.read import (
    SPLITS,
    Finder,
    Layout,
    class_folders,
    find_columns,
    find_layout,
    image_files,
    is_image_name,
    refuse_split,
    wanted_headings,
)
from peerd.data.profile import Profile, toml
from peerd.data.tables.sheet import open_sheet, records

SAMPLED_IMAGES = 64
DRAFT_SIDE_PIXELS = 128  # larger images are drafted at this size, to train at a fair speed
MIN_SIDE_PIXELS = 8  # the image template's model halves each side three times

Shape = tuple[int, int, int]  # height, width, channels


def draft_images(given: Path, label: str | None, kind: str | None) -> list[str] | None:
    """The lines of [data], or none if `given` is a table of samples."""
    layout, path = find_layout(given)
    if layout == "table" and not _is_list_of_images(path, kind, in_folder=given.is_dir()):
        return None
    labels = Profile()
    if layout == "image":
        raise problem(path, "is one image; give the folder that has a subfolder for each class")
    if layout == "table":
        shape = _usual_shape(path, _table_files(path, label, labels))
    elif label is not None:
        raise problem(path, "has no columns; leave --label out")
    elif layout == "folder":
        folders = class_folders(path)
        if all(folder.name.lower() in SPLITS for folder in folders):  # "train" can be a vehicle
            refuse_split(next(iter(folders)))
        for folder in folders:
            labels.add(folder.name, may_be_missing=False)
        shape = _usual_shape(path, [file for files in folders.values() for file in files])
    else:
        shape = _array_shape(layout, path, labels)
    if not labels.usable_as_label:
        raise problem(path, "has too few or too many classes; draft from data that shows them all")
    shrink = max(1.0, max(shape[:2]) / DRAFT_SIDE_PIXELS)
    size = [max(MIN_SIDE_PIXELS, round(side / shrink)) for side in shape[:2]]
    classes = labels.classes_line(may_number_classes=layout != "table")
    return [
        'kind = "image"',
        f"size = {toml(size)}  # height and width; every image is resized to this",
        f"channels = {shape[2]}",
        f"classes = {toml(labels.values)}" if layout == "folder" else classes,
        '# augment = ["flip", "shift", "cutout"]',
        "validation_split = 0.1",
    ]


def _table_files(path: Path, label: str | None, labels: Profile) -> list[Path]:
    renamed = {"label": label} if label else {}
    finder, files = Finder(path.parent), []
    with open_sheet(path, wanted_headings(renamed)) as sheet:
        sheet, (name_at, label_at) = find_columns(sheet, renamed, ["label"])
        for line, cells in records(sheet, Counter()):
            labels.add(cells[label_at])
            files.append(finder.find(cells[name_at].strip(), sheet.place(line)))
    return files


def _usual_shape(path: Path, files: list[Path]) -> Shape:
    shapes = []
    for file in files[:: max(1, len(files) // SAMPLED_IMAGES)]:
        # Damaged files are for `peerd data check` to report.
        with suppress(Exception), Image.open(file, formats=FORMATS) as image:
            sideways = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            height, width = image.size if sideways else image.size[::-1]
            shapes.append((height, width, 1 if image.mode[0] in "1LIF" else 3))
    if not shapes:
        raise problem(path, "gives no usable image; add PNG, JPEG or TIFF files")
    heights, widths, channels = zip(*shapes, strict=True)
    return statistics.median_low(heights), statistics.median_low(widths), max(channels)


def _array_shape(layout: Layout, path: Path, labels: Profile) -> Shape:
    with arrays.open_array(layout, path, "labels") as stored:
        for value in set(stored.labels().tolist()):
            labels.add(str(value))
    with arrays.open_array(layout, path, "images") as stored:
        height, width, channels = stored.image_shape()
    return height, width, 1 if channels < 3 else 3


def _is_list_of_images(table: Path, kind: str | None, *, in_folder: bool) -> bool:
    if kind == "table":
        return False
    with open_sheet(table) as sheet:
        if any(map(is_image_name, next(sheet.rows, sheet.header)[1])):
            return True
    # Names without a suffix do not look like images, so the images beside the table decide.
    return (in_folder or kind == "image") and any(image_files(table.parent))
