"""The task's [data] table for segmentation, and its built-in model."""
# ruff: noqa: RUF012 (msgspec copies an empty default for each instance)

import math
from collections.abc import Iterator, Sequence, Set
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from peerd.task.data import Sides
from peerd.task.fields import Complaint, Fraction, Section
from peerd.task.model import NetworkModel, Norm, Widths
from peerd.task.window import Window, window_complaints

MAX_STRUCTURES = 255
MAX_PATCH_VOXELS = 2**24
SMALLEST_HALVED_SIDE = 8

MaskValue = Annotated[int, Meta(ge=1, le=65535)]
Millimetres = Annotated[float, Meta(ge=1e-6, le=1e3)]


class SegmentationData(Section, frozen=True, kw_only=True, tag="segmentation", tag_field="kind"):
    structures: list[str] | dict[str, list[MaskValue]]  # a list numbers them from 1
    background: list[MaskValue] = []  # besides 0
    patch: Sides
    spacing: tuple[Millimetres, ...] | None = None  # without it, each scan keeps its own
    channels: Annotated[int, Meta(ge=1, le=10)] = 1
    window: Window | None = None  # without it, each scan is standardised
    augment: list[Literal["flip", "intensity"]] = []
    validation_split: Fraction = 0.1
    group: str | None = None

    @property
    def structure_values(self) -> dict[str, list[int]]:
        """Each structure's name, with the mask values that mean it."""
        if isinstance(self.structures, dict):
            return self.structures
        return {name: [number] for number, name in enumerate(self.structures, 1)}

    @property
    def class_names(self) -> list[str]:
        """In the order of the model's outputs."""
        return ["background", *self.structures]

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        names, groups = list(self.structures), self.structure_values.values()
        if not 1 <= len(names) <= MAX_STRUCTURES:
            yield "structures", f"must name 1 to {MAX_STRUCTURES} structures; list yours"
        if "background" in map(str.casefold, names):
            yield "structures", "lists the background, which is always 0; remove it"
        if len(set(names)) < len(names) or not all(map(str.strip, names)):
            yield "structures", "has an empty or a repeated name; give each its own"
        if not all(groups):
            yield "structures", "has one with no mask values; list them or remove it"
        values = [value for group in (*groups, self.background) for value in group]
        if len(set(values)) < len(values):
            yield "structures", "and background give a mask value two meanings; keep one"
        if math.prod(self.patch) > MAX_PATCH_VOXELS:
            yield "patch", f"has over {MAX_PATCH_VOXELS:,} voxels; make it smaller"
        if self.spacing is not None and len(self.spacing) != len(self.patch):
            yield "spacing", f"needs {len(self.patch)} numbers; give one for each side of the patch"
        if self.group is not None and not self.group.strip():
            yield "group", 'is empty; give the name of a column, or "PatientID"'
        if task.training.label_smoothing:
            yield "kind", "cannot go with training.label_smoothing; remove that setting"
        yield from window_complaints(self.window)


class UnetModel(NetworkModel, frozen=True, kw_only=True, tag="unet", tag_field="kind"):
    filters: Widths = field(default_factory=lambda: [16, 32, 64])  # of each level
    norm: Norm = "group"
    dropout: Fraction = 0.0  # of whole channels, at the lowest level

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if len(self.filters) < 2:
            yield "filters", "needs two levels or more; list them, as in [16, 32, 64]"
        elif isinstance(task.data, SegmentationData):
            most = len(halvings(task.data.patch)) + 1
            if len(self.filters) > most:
                fix = f"list at most {most} filters, or give data.patch sides such as 32 or 48"
                yield "filters", f"halves the patch too often; {fix}"

    def arguments(self, data: SegmentationData) -> dict[str, Any]:
        """Of the network in `peerd/models/unet.py`."""
        shape = {"channels": data.channels, "classes": len(data.class_names), "patch": data.patch}
        levels = {"filters": self.filters, "strides": halvings(data.patch)[: len(self.filters) - 1]}
        return shape | levels | {"norm": self.norm, "dropout": self.dropout}


def halvings(patch: Sequence[int]) -> list[tuple[int, ...]]:
    """The strides from each level to the next. A side that is odd or short stays as it is."""
    strides = tuple(2 if side % 2 == 0 and side >= SMALLEST_HALVED_SIDE else 1 for side in patch)
    halved = [side // stride for side, stride in zip(patch, strides, strict=True)]
    return [strides, *halvings(halved)] if 2 in strides else []
