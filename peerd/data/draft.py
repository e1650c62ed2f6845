"""Draft a task's [data] table from a site's own table or images, for the owner to review."""

import json
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from PIL import ExifTags, Image

from peerd.data.files import problem, reading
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
from peerd.data.tables.numbers import parse_number
from peerd.data.tables.sheet import locate, open_sheet, records
from peerd.errors import printable
from peerd.task.cells import MISSING_MARKS, Cell, cell_key, heading_key

MAX_CLASSES = 1000
MAX_NUMBERED_CLASSES = 20  # a numeric label with more values is drafted as regression

LABEL_HEADINGS = ("label", "target", "class", "outcome", "survived", "diagnosis")
MAX_TEXT_CATEGORIES = 50
MAX_NUMBER_CATEGORIES = 4  # whole numbers with more values than this count as numeric

NOTICE = "# Drafted from one site's data. Every member sees these names and values: review them."

SAMPLED_IMAGES = 64
DRAFT_SIDE_PIXELS = 128  # larger images are drafted at this size, to train at a fair speed
MIN_SIDE_PIXELS = 8  # the image template's model halves each side three times

Shape = tuple[int, int, int]  # height, width, channels


class Profile:
    def __init__(self) -> None:
        self.present = self.numbers = 0
        self.whole = True
        self._marks: dict[str, Cell] = {}  # the column's spelling of "None" and "-"
        self._values: dict[str | Decimal, Cell] = {}  # one more than MAX_CLASSES at most

    def add(self, cell: str, *, may_be_missing: bool = True) -> None:
        if may_be_missing and (key := cell_key(cell)) in MISSING_MARKS:
            if key in ("none", "-"):
                self._marks[str(key)] = cell.strip()
            return
        self.present += 1
        value: Cell = cell.strip()
        if number := parse_number(cell):
            self.numbers += 1
            whole = number[0].is_integer() and not number[2]
            self.whole &= whole
            if cell_key(cell) not in ("true", "false") and abs(number[0]) < 2**53:
                value = int(number[0]) if whole else value if number[2] else number[0]
        if len(self._values) <= MAX_CLASSES:
            self._values.setdefault(cell_key(value), value)

    @property
    def numeric(self) -> bool:
        return self.numbers == self.present

    @property
    def values(self) -> list[Cell]:
        keys = sorted(self._values, key=lambda key: (isinstance(key, str), key))
        return [self._values[key] for key in keys]

    @property
    def classes(self) -> list[Cell]:
        """Among words "None" is often a class, as is "-" beside "+". Its rows must not be lost."""
        marks = [mark for key, mark in self._marks.items() if key == "none" or "+" in self._values]
        return self.values if self.numeric else [*self.values, *marks]

    @property
    def usable_as_label(self) -> bool:
        return len(self.classes) > 1 and (self.numeric or len(self._values) <= MAX_CLASSES)

    def classes_line(self, *, may_number_classes: bool = False) -> str:
        """Arrays of labels cannot hold names, so there any run of numbers from 0 is classes."""
        count = len(self._values)
        numbered = may_number_classes and count <= MAX_CLASSES and self.values == [*range(count)]
        if self.numeric and not (numbered or (self.whole and count <= MAX_NUMBERED_CLASSES)):
            return "# No classes are listed, so the model predicts the label as a number."
        return f"classes = {toml(self.classes)}"


def toml(value: Cell | Sequence[Cell]) -> str:
    """JSON's strings and lists are TOML's, once unprintable characters are escaped its way."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def draft_data(path: Path | str, label: str | None = None, kind: str | None = None) -> str:
    """TOML for the table or the images at `path`. `label` names the column to predict.

    `kind` is the template's, and helps to tell a table of samples from one that lists images.
    """
    path = Path(path)
    with reading(path):
        layout, found = find_layout(path)
        if layout == "table" and not _is_list_of_images(found, kind, in_folder=path.is_dir()):
            lines = _draft_table(found, label)
        else:
            lines = draft_images(layout, found, label)
    return "\n".join(["[data]", NOTICE, *lines, ""])


def _is_list_of_images(table: Path, kind: str | None, *, in_folder: bool) -> bool:
    if kind == "table":
        return False
    with open_sheet(table) as sheet:
        if any(map(is_image_name, next(sheet.rows, sheet.header)[1])):
            return True
    # Names without a suffix do not look like images, so the images beside the table decide.
    return (in_folder or kind == "image") and any(image_files(table.parent))


def _draft_table(path: Path, label: str | None) -> list[str]:
    with open_sheet(path, {heading_key(label)} if label else set()) as sheet:
        names = [heading.strip() for heading in sheet.header[1] if heading.strip()]
        positions = locate(sheet, names, {})
        profiles = {name: Profile() for name in names}
        for _, cells in records(sheet, Counter()):
            for profile, at in zip(profiles.values(), positions, strict=True):
                profile.add(cells[at])
    guessed, label = label is None, _label(path, names, label)
    target = profiles.pop(label)
    if cell_key(label) in map(cell_key, target.values) and any(map(parse_number, names)):
        raise problem(sheet.place(sheet.header[0]), "this is a sample; add a header row above it")
    if not target.usable_as_label:
        needs = f"needs numbers, or 2 to {MAX_CLASSES} classes"
        raise problem(path, f'the label "{label}" {needs}; name another column with --label')

    roles = {name: _role(name, profile) for name, profile in profiles.items()}
    numeric = [name for name, role in roles.items() if role == "numeric"]
    categorical = [name for name, role in roles.items() if role == "categorical"]
    if not numeric and not categorical:
        raise problem(path, "has no column of numbers or categories besides the label; add one")
    lines = ['kind = "table"', f"label = {toml(label)}" + "  # a guess" * guessed]
    lines += [target.classes_line(), f"numeric = {toml(numeric)}", "validation_split = 0.1"]
    lines += [
        f"# Left out: {printable(name)} ({role})"
        for name, role in roles.items()
        if role not in ("numeric", "categorical")
    ]
    if categorical:
        lines += ["", "[data.categorical]  # add the values that only other sites have"]
        lines += [f"{_key(name)} = {toml(profiles[name].values)}" for name in categorical]
    return lines


def _label(path: Path, names: list[str], given: str | None) -> str:
    by_key = {heading_key(name): name for name in names}
    if given is None:
        return next((by_key[key] for key in LABEL_HEADINGS if key in by_key), names[-1])
    if given not in names and heading_key(given) not in by_key:
        raise problem(path, f'has no column "{given}"; give --label one of {", ".join(names[:30])}')
    return given if given in names else by_key[heading_key(given)]


def _role(name: str, profile: Profile) -> str:
    """Whether the column is "numeric" or "categorical", or else why it is left out."""
    distinct = len(profile.values)
    if not profile.present:
        return "empty"
    if re.search(r"(^|[\s_.-])(?i:id|index|mrn)$|[a-z](Id|ID)$|^Unnamed: 0$", name):
        return "an identifier"
    if profile.numeric:
        few = profile.whole and 1 < distinct <= MAX_NUMBER_CATEGORIES
        return "categorical" if few and 2 * distinct <= profile.present else "numeric"
    if distinct <= MAX_TEXT_CATEGORIES and 2 * distinct <= profile.present:
        return "categorical"
    if profile.numbers * 10 >= profile.present * 9:
        return "numbers with some text among them; correct those cells and list it as numeric"
    return "free text, or too many values"


def _key(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else toml(name)


def draft_images(layout: Layout, path: Path, label: str | None) -> list[str]:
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
        sheet, (name_at, label_at) = find_columns(sheet, renamed, labelled=True)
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
