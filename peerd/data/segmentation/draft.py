"""Draft a segmentation task's [data] table from a site's own images and masks."""

import json
import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from peerd.data.decoding import Dialect
from peerd.data.files import problem
from peerd.data.images.account import FileAccount
from peerd.data.images.survey import Seen, are_volumes, group_line, sampled, window_lines
from peerd.data.profile import toml
from peerd.data.scans.cases import Case, read_case
from peerd.data.scans.formats import read_scan
from peerd.data.scans.scan import UnusableImage
from peerd.data.segmentation.listing import LAYOUTS, list_cases, lists_masks, masks_beside
from peerd.data.segmentation.masks import mask_values
from peerd.task.segmentation import MAX_STRUCTURES

LONGEST_SIDES = {2: 256, 3: 64}  # of a patch, by its dimensions, to train at a fair speed
SHORTEST_SIDE = 16  # which the template's model can halve twice
MAX_DESCRIPTION_BYTES = 2**24


def draft_segmentation(path: Path, dialect: Dialect, *, insist: bool) -> list[str] | None:
    """None unless most images have a mask, or unless the user asked for segmentation."""
    if not insist and path.is_file() and not lists_masks(path, {}, dialect):
        return None
    cases, skipped = _cases(path, 3, dialect)
    dimensions = 3 if are_volumes([case.channels[0] for case in cases]) else 2
    if dimensions == 2:
        cases, skipped = _cases(path, 2, dialect)
    if not cases and insist:
        raise problem(path, f"has no image with a mask; {LAYOUTS}")
    if not cases or (skipped > 3 * len(cases) and not insist):
        return None
    seen, reason = [], ""
    for case in sampled(cases):
        try:
            seen.append(Seen.of(read_case(case, dimensions, None), case.channels[0]))
        except UnusableImage as error:
            reason = f" (one is {error})"
    if not seen:
        raise problem(path, f"gives no usable image{reason}; replace them")
    spacing = _spacing(seen)
    axes = "height and width" if dimensions == 2 else "left to right, back to front, foot to head"
    return [
        'kind = "segmentation"',
        f"patch = {toml(_patch(seen, spacing))}  # {axes}",
        *([f"spacing = {toml(spacing)}  # millimetres; the usual one here"] if spacing else []),
        f"channels = {max(one.channels for one in seen)}",
        *(window_lines(seen) if all(one.is_ct for one in seen) else []),
        '# augment = ["flip", "intensity"]  # no flip where left and right are two structures',
        "validation_split = 0.1",
        *filter(None, [group_line(seen)]),
        "",
        "[data.structures]  # each with its values in the masks; add those that only others have",
        *(f"{toml(name)} = [{value}]" for name, value in _structures(path, cases, dimensions)),
    ]


def _cases(path: Path, dimensions: int, dialect: Dialect) -> tuple[list[Case], int]:
    account = FileAccount()
    cases = list_cases(path, dimensions, 1, None, {}, account, labelled=True, dialect=dialect).cases
    return cases, sum(account.skipped.values())


def _spacing(seen: Sequence[Seen]) -> list[float] | None:
    spacings = [one.spacing for one in seen if one.spacing]
    if len(spacings) < len(seen):
        return None
    return [float(f"{statistics.median_low(each):.3g}") for each in zip(*spacings, strict=True)]


def _patch(seen: Sequence[Seen], spacing: Sequence[float] | None) -> list[int]:
    shapes = [
        np.multiply(one.sides, np.divide(one.spacing or 1, spacing or one.spacing or 1))
        for one in seen
    ]
    sides = np.minimum(np.median(shapes, axis=0), LONGEST_SIDES[len(seen[0].sides)])
    patch = [max(1, int(side) // 8 * 8 or int(side)) for side in sides]
    patch[int(sides.argmax())] = max(*patch, SHORTEST_SIDE)
    return patch


def _structures(path: Path, cases: Sequence[Case], dimensions: int) -> list[tuple[str, int]]:
    """Every mask is read, since a structure can be rare."""
    names, reason = _described(path), ""
    values = set(names)
    for mask in filter(None, (case.mask for case in cases)):
        try:
            own = mask_values(read_scan(mask.files, dimensions, as_mask=True))
        except UnusableImage as error:
            reason = f" (one is {error})"
            continue
        values.update(np.flatnonzero(np.bincount(own.ravel("K"))).tolist())
    values.discard(0)
    if not 1 <= len(values) <= MAX_STRUCTURES:
        needs = f"give masks with a number for each of 1 to {MAX_STRUCTURES} structures"
        raise problem(path, f"its masks mark {len(values)} structures{reason}; {needs}")
    return [(names.get(value) or f"structure_{value}", value) for value in sorted(values)]


def _described(path: Path) -> dict[int, str]:
    """The names in dataset.json: the Decathlon's go by value, and nnU-Net's by name."""
    file = (path.parent if path.is_file() or masks_beside(path) else path) / "dataset.json"
    with (
        suppress(OSError, ValueError, KeyError, TypeError, AttributeError),
        file.open("rb") as text,
    ):
        labels = json.loads(text.read(MAX_DESCRIPTION_BYTES))["labels"].items()
        pairs = ((k, v) if isinstance(v, str) else (v, k) for k, v in labels)
        names = {int(value): str(name) for value, name in pairs if not isinstance(value, list)}
        return names if len(set(names.values())) == len(names) else {}
    return {}
