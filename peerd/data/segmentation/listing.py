"""List a site's cases, from the names in a folder or from a table of images and masks."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from peerd.data.decoding import Dialect
from peerd.data.files import problem
from peerd.data.images.account import FileAccount
from peerd.data.images.finder import Finder, column_groups, patient_groups
from peerd.data.images.label_sheet import open_list
from peerd.data.scans.cases import Case, find_cases
from peerd.data.scans.sources import ImageSource, find_sources, is_image, name_within, visible
from peerd.data.splits import Keys
from peerd.data.tables.sheet import locate, records
from peerd.task.cells import heading_key

# As heading keys, in order of preference.
HEADINGS = {
    "image": ("image", "imagepath", "file", "filename", "filepath", "path", "scan"),
    "mask": ("mask", "maskpath", "maskfile", "segmentation", "label", "labels", "labelpath"),
}
LAYOUTS = "give a folder with images/ and masks/, or imagesTr/ and labelsTr/, of matching names"
CASE_TABLES = ("cases.csv", "labels.csv")
# A folder of images that is given by itself finds its masks in one of these beside it.
MASK_FOLDERS = {
    "imagestr": ("labelstr",),
    "imagests": ("labelsts",),
    "images": ("masks", "labels", "annotations", "segmentations"),
}


class CaseList(NamedTuple):
    cases: list[Case]
    groups: Keys | None = None


def list_cases(
    path: Path,
    dimensions: int,
    channels: int,
    group: str | None,
    renamed: Mapping[str, str],
    account: FileAccount,
    *,
    labelled: bool,
    dialect: Dialect,
) -> CaseList:
    if path.is_dir():
        tables = (entry for entry in visible(path) if entry.name.lower() in CASE_TABLES)
        path = next((table for table in tables if lists_masks(table, renamed, dialect)), path)
    if path.is_dir():
        cases = cases_in(path, dimensions, channels, account, labelled=labelled)
    elif not is_image(path):
        cases, groups = _cases_of_table(
            path, dimensions, renamed, labelled, group, dialect, account
        )
        if groups is not None:
            return CaseList(cases, groups)
    elif labelled:
        raise problem(path, "is one image, with no mask; give the folder of images and masks")
    else:
        cases = [Case(path.name, [ImageSource(path)])]
    sources = [case.channels[0] for case in cases]
    return CaseList(cases, patient_groups(path, group, renamed, sources) if group else None)


def cases_in(
    folder: Path, dimensions: int, channels: int, account: FileAccount, *, labelled: bool
) -> list[Case]:
    """Those that have a mask or, unless `labelled`, all."""
    root, parts = folder, [folder]
    if labelled and (masks := masks_beside(folder)):
        root, parts = masks.parent, [folder.resolve() if masks.is_absolute() else folder, masks]
    elif (training := subfolder(folder, "imagestr")) and labelled:
        parts = [training, *filter(None, [subfolder(folder, "labelstr")])]
        if subfolder(folder, "imagests"):
            account.note("imagesTs is left for `peerd evaluate` and `peerd predict`.")
    elif training:
        test = subfolder(folder, "imagests")
        parts = [root := test if test and visible(test) else training]
    others: list[Path] = []
    sources = [source for part in parts for source in find_sources(part, dimensions, others)]
    account.remark("Files that are not images", [name_within(file, root) for file in others])
    cases = find_cases(root, sources, channels)
    if not labelled:
        return [case for case in cases if case.channels]
    for case in cases:
        if case.fault:
            account.skip(case.fault, case.name)
    return [case for case in cases if not case.fault]


def subfolder(folder: Path, name: str) -> Path | None:
    return next((sub for sub in visible(folder) if sub.name.lower() == name and sub.is_dir()), None)


def masks_beside(images: Path) -> Path | None:
    images = images if images.name not in ("", "..") else images.resolve()
    names = MASK_FOLDERS.get(images.name.lower(), ())
    return next(filter(None, (subfolder(images.parent, name) for name in names)), None)


def cases_to_score(path: Path) -> Path:
    """The test images of a folder such as the Decathlon's, if they have masks."""
    test = subfolder(path, "imagests") if path.is_dir() else None
    return test if test and visible(test) and masks_beside(test) else path


def _headings(header: list[str], renamed: Mapping[str, str]) -> dict[str, str]:
    present = {heading_key(heading): heading.strip() for heading in header}
    usual = {
        role: [present[key] for key in keys if key in present] for role, keys in HEADINGS.items()
    }
    return {**{role: found[0] for role, found in usual.items() if found}, **renamed}


def _wanted(renamed: Mapping[str, str]) -> set[str]:
    return {heading_key(renamed.get(role, role)) for role in HEADINGS}.union(*HEADINGS.values())


def lists_masks(table: Path, renamed: Mapping[str, str], dialect: Dialect) -> bool:
    """A labels.csv can also hold classes, for another task on the same images."""
    with open_list(table, _wanted(renamed), dialect) as sheet:
        mask = _headings(sheet.header[1], renamed).get("mask", "label")
    return table.name.lower() == CASE_TABLES[0] or not heading_key(mask).startswith("label")


def _cases_of_table(
    path: Path,
    dimensions: int,
    renamed: Mapping[str, str],
    labelled: bool,
    group: str | None,
    dialect: Dialect,
    account: FileAccount,
) -> CaseList:
    skipped: Counter[str] = Counter()
    with open_list(path, _wanted(renamed), dialect) as sheet:
        roles = ["image", "mask"] if labelled else ["image"]
        positions = locate(sheet, roles, _headings(sheet.header[1], renamed))
        rows = list(records(sheet, skipped))
    if labelled:
        kept = [row for row in rows if row[1][positions[1]].strip()]
        skipped["no mask"], rows = len(rows) - len(kept), kept
    account.read_from(sheet, skipped)
    finder = Finder(path.parent, dimensions)
    images, *masks = (finder.column(sheet, rows, at) for at in positions)
    cases = []
    for number, (line, cells) in enumerate(rows):
        if masks and len(masks[0][number]) > 1:
            raise problem(sheet.place(line), "its mask is a folder of several; name one file")
        name = cells[positions[0]].strip().replace("\\", "/")
        cases.append(Case(name, images[number], masks[0][number][0] if masks else None))
    for name in finder.unlisted(images + masks[0]) if masks else ():
        account.skip("an image without a row", name)
    return CaseList(cases, column_groups(sheet, rows, group, renamed))
