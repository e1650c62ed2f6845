"""Draft a task's [data] table from a site's own images, naming no patient."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from peerd.data.decoding import Dialect
from peerd.data.files import problem
from peerd.data.images import arrays
from peerd.data.images.account import FileAccount, naming_the_extra
from peerd.data.images.finder import Finder
from peerd.data.images.folders import SPLIT_NAME, class_folders, refuse_split
from peerd.data.images.label_sheet import HEADINGS, find_columns, open_list, wanted_headings
from peerd.data.images.read import Layout, find_layout, other_table
from peerd.data.images.survey import Seen, group_line, sampled, survey, window_lines
from peerd.data.profile import Profile, toml
from peerd.data.scans.formats import identity_of, is_image_name
from peerd.data.scans.sources import ImageSource, find_sources, visible
from peerd.data.segmentation.draft import draft_segmentation
from peerd.data.tables.draft import Wishes
from peerd.data.tables.flag_columns import is_flag, unknown_marks
from peerd.data.tables.roles import PATIENT_KEY, PERSON, ColumnFacts
from peerd.data.tables.sheet import locate, records
from peerd.task.cells import heading_key

# Larger images are drafted at this size, to train at a fair speed. By their dimensions.
DRAFT_SIDES = {2: 128, 3: 64}
MIN_SIDE_PIXELS = 8  # the image template's model halves each side three times
FEWEST_PATIENT_FOLDERS = 3
MOST_CLASSES_OF_ONE = 4  # more labels, each of one image, are taken for names

# A patient's number, a name as DICOM writes it, or a date.
NAMES_A_PERSON = re.compile(
    r"(patient|subject|participant|case|pat|sub|mrn|pid|id)[\W_]*\d+.*|.*\^.*|(.*[\W_])?"
    r"((19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|\d\d[-_.]\d\d[-_.](19|20)\d\d)([\W_].*)?",
    re.I,
)


class _Found(NamedTuple):
    seen: Sequence[Seen]
    targets: Sequence[str]  # the lines that say what is predicted
    group: str | None = None  # a column


def draft_images(given: Path, kind: str | None, wishes: Wishes) -> list[str] | None:
    """The lines of [data], or none if `given` is a table of samples."""
    label, dialect = next(iter(wishes.labels), wishes.event or None), wishes.dialect
    with naming_the_extra(given):
        layout, path = find_layout(given)
        if layout == "image":
            raise problem(path, "is one image; give the folder that has a subfolder for each class")
        if layout == "folder" and kind != "segmentation" and (table := other_table(path)):
            layout, path = "table", table
        if layout == "table" and not _is_list_of_images(
            path, kind, dialect, in_folder=given.is_dir()
        ):
            return None
        may_have_masks = layout in ("table", "folder") and kind != "image" and label is None
        if may_have_masks and (
            lines := draft_segmentation(given, dialect, insist=kind == "segmentation")
        ):
            return lines
        if layout == "table":
            return _lines(_of_table(path, label, dialect, wishes.labels))
        if label is not None:
            raise problem(path, "has no columns; leave --label out")
        return _lines(_of_folders(path) if layout == "folder" else _of_arrays(layout, path))


def _lines(found: _Found) -> list[str]:
    sides = [
        statistics.median_low(each) for each in zip(*(s.sides for s in found.seen), strict=True)
    ]
    shrink = max(1.0, max(sides) / DRAFT_SIDES[len(sides)])
    size = [max(MIN_SIDE_PIXELS, round(side / shrink)) for side in sides]
    axes = "height and width" if len(size) == 2 else "left to right, back to front, foot to head"
    return [
        'kind = "image"',
        f"size = {toml(size)}  # {axes}; every image is resized to this",
        f"channels = {1 if max(seen.channels for seen in found.seen) < 3 else 3}",
        *window_lines(found.seen),
        *found.targets,
        '# augment = ["flip", "shift", "cutout"]' if len(size) == 2 else '# augment = ["flip"]',
        "validation_split = 0.1",
        group_line(found.seen, found.group) or 'split = "hash"  # added images move no others',
    ]


def _checked(path: Path, labels: Profile) -> Profile:
    if not labels.usable_as_label:
        raise problem(path, "has too few or too many classes; draft from data that shows them all")
    return labels


def _of_table(path: Path, label: str | None, dialect: Dialect, wished: Sequence[str]) -> _Found:
    renamed = {"label": label} if label else {}
    with open_list(path, wanted_headings(renamed), dialect) as sheet:
        headings = list(map(heading_key, sheet.header[1]))
        has_label = label or len(headings) < 3 or set(HEADINGS["label"]).intersection(headings)
        sheet, (name_at, *label_at) = find_columns(sheet, renamed, ["label"] if has_label else [])
        rows = list(records(sheet, Counter()))
    columns = [ColumnFacts(sheet, name.strip()) for name in sheet.header[1]]
    for _, cells in rows:
        for column, cell in zip(columns, cells, strict=False):
            column.add(cell)
    patients = [c for form in (PATIENT_KEY, PERSON) for c in columns if form.fullmatch(c.words)]
    if len(wished) > 1:
        lines = _several_labels(path, [columns[at] for at in locate(sheet, wished, {})])
    elif label_at:
        lines = _label_lines(path, columns[label_at[0]], patients, len(rows), named=bool(label))
    else:
        lines = _guessed_labels(path, [c for c in columns if c not in patients and is_flag(c)])
    found = Finder(path.parent, 2).column(sheet, rows, name_at)
    # A row that names one slice means that slice, and one that names its folder the whole series.
    volumes = Finder(path.parent, 3)
    whole = [
        source
        for (_, cells), own in sampled(list(zip(rows, found, strict=True)))
        for source in (own if len(own) == 1 else volumes.matches(cells[name_at].strip()))
    ]
    seen = survey(path, [source for own in found for source in own], whole)
    group = next((column.name for column in patients if column is not columns[name_at]), None)
    return _Found(seen, lines, group)


def _label_lines(
    path: Path, column: ColumnFacts, patients: Sequence[ColumnFacts], rows: int, *, named: bool
) -> list[str]:
    words = [value for value in column.profile.values if isinstance(value, str)]
    if column in patients or len(words) == rows > MOST_CLASSES_OF_ONE or _are_people(words):
        raise problem(path, "its labels seem to name patients; name another column with --label")
    return [f"label = {toml(column.name)}"] * named + [
        _checked(path, column.profile).classes_line()
    ]


def _several_labels(path: Path, columns: Sequence[ColumnFacts], comment: str = "") -> list[str]:
    marks = sorted(set().union(*unknown_marks(path, columns).values()))
    missing = [f"missing = {toml(marks)}  # a guess: these leave a label unknown"] * bool(marks)
    return [f"labels = {toml([column.name for column in columns])}{comment}", *missing]


def _guessed_labels(path: Path, findings: Sequence[ColumnFacts]) -> list[str]:
    guess = "# a guess; choose with --label"
    if not findings:
        raise problem(path, "has no column that is called a label; name one with --label")
    if len(findings) > 1:
        return _several_labels(path, findings, f"  {guess}")
    (only,) = findings
    return [f"label = {toml(only.name)}  {guess}", _checked(path, only.profile).classes_line()]


def _of_folders(path: Path) -> _Found:
    folders = class_folders(path, 2, FileAccount())
    splits = [sub for sub in folders if SPLIT_NAME.fullmatch(sub.name)]
    # "train" can be a vehicle, but then it holds images and no further classes.
    nested = [sub for sub in splits if all(entry.is_dir() for entry in visible(sub))]
    if len(splits) == len(folders) or len(splits) > 1 or nested:
        refuse_split((nested or splits)[0])
    if _are_people(sub.name for sub in folders) or _are_patients(folders):
        fix = "put the images in a subfolder for each class, or give a CSV of names and labels"
        raise problem(path, f"seems to have a folder for each patient, not each class; {fix}")
    labels = Profile()
    for folder in folders:
        labels.add(folder.name, may_be_missing=False)
    sources = [source for own in folders.values() for source in own]
    seen = survey(path, sources, [s for sub in folders for s in find_sources(sub, 3)])
    return _Found(seen, [f"classes = {toml(_checked(path, labels).values)}"])


def _are_people(names: Iterable[str]) -> bool:
    return any(map(NAMES_A_PERSON.fullmatch, names))


def _are_patients(folders: Mapping[Path, Sequence[ImageSource]]) -> bool:
    """Whether a folder is named after a patient in it, or each holds one patient or one volume."""
    patients = []
    for folder, sources in folders.items():
        identities = {identity_of(source.path) for source in sampled(sources)}
        words = set(re.findall(r"[^\W_]{3,}", folder.name.casefold()))
        for identity in identities:
            names = re.findall(r"[^\W_]{3,}", identity.patient_name.casefold())
            is_numbered = len(identity.patient_id) > 2 and identity.patient_id in folder.name
            if is_numbered or words.intersection(names):
                return True
        ids = {identity.patient_id for identity in identities}
        is_scan = len(sources) == 1 and ".nii" in sources[0].path.name.lower()
        patients.append(folder.name if is_scan else ids.pop() if len(ids) == 1 else "")
    return all(patients) and len(set(patients)) == len(patients) >= FEWEST_PATIENT_FOLDERS


def _of_arrays(layout: Layout, path: Path) -> _Found:
    labels = Profile()
    with arrays.open_array(layout, path, "labels") as stored:
        for value in set(stored.labels().tolist()):
            labels.add(str(value))
    with arrays.open_array(layout, path, "images") as stored:
        *sides, channels = stored.image_shape()
        first = next(stored.blocks())
    seen = Seen(tuple(sides), channels, first.dtype, float(first.min()), float(first.max()))
    return _Found([seen], [_checked(path, labels).classes_line(may_number_classes=True)])


def _is_list_of_images(table: Path, kind: str | None, dialect: Dialect, *, in_folder: bool) -> bool:
    if kind == "table":
        return False
    with open_list(table, frozenset(), dialect) as sheet:
        if any(map(is_image_name, next(sheet.rows, sheet.header)[1])):
            return True
    # Names without a suffix do not look like images, so the images beside the table decide.
    return (in_folder or kind in ("image", "segmentation")) and any(find_sources(table.parent))
