"""Draft a task's [data] table from a site's own table or images, for the owner to review."""

import re
from collections import Counter
from pathlib import Path

from peerd.data.files import problem, reading
from peerd.data.images.draft import draft_images
from peerd.data.images.read import (
    find_layout,
)
from peerd.data.profile import MAX_CLASSES, Profile, toml
from peerd.data.tables.numbers import parse_number
from peerd.data.tables.sheet import locate, open_sheet, records
from peerd.errors import printable
from peerd.task.cells import cell_key, heading_key

LABEL_HEADINGS = ("label", "target", "class", "outcome", "survived", "diagnosis")
MAX_TEXT_CATEGORIES = 50
MAX_NUMBER_CATEGORIES = 4  # whole numbers with more values than this count as numeric

NOTICE = "# Drafted from one site's data. Every member sees these names and values: review them."


def draft_data(path: Path | str, label: str | None = None, kind: str | None = None) -> str:
    """TOML for the table or the images at `path`. `label` names the column to predict.

    `kind` is the template's, and helps to tell a table of samples from one that lists images.
    """
    path = Path(path)
    with reading(path):
        lines = draft_images(path, label, kind) or _draft_table(find_layout(path)[1], label)
    return "\n".join(["[data]", NOTICE, *lines, ""])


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
