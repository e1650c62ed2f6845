"""The task's [data] table for tables and images."""
# ruff: noqa: RUF012 (msgspec copies an empty default for each instance)

import math
import re
from collections.abc import Iterator, Sequence, Set
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta
from msgspec.structs import force_setattr

from peerd.task.cells import MAX_MAGNITUDE, Cell, code_key, heading_key, key_among, text_of
from peerd.task.fields import Complaint, Fraction, Section, unused
from peerd.task.language import Context
from peerd.task.window import Window, window_complaints

MAX_IMAGE_VALUES = 2**24  # of `size`
MAX_SIDE_PIXELS = 4096
MAX_VALUES = 30_000  # classes, or values of one categorical column
MAX_LABELS = 1000
MAX_CODES = 2000  # of one column
MAX_SUMMED_COLUMNS = 20_000  # three statistics each must fit a model's head

Classes = list[Cell] | dict[str, list[Cell]]
Side = Annotated[int, Meta(ge=1, le=MAX_SIDE_PIXELS)]
Sides = Annotated[tuple[Side, ...], Meta(min_length=2, max_length=3)]
Centre = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Spread = Annotated[float, Meta(ge=1e-12, le=MAX_MAGNITUDE)]


class Target(NamedTuple):
    """A column that the model learns to predict. `peerd/data/targets.py` reads each kind."""

    key: str  # the setting that names it
    column: str
    kind: Literal["class", "number", "time", "event", "flag"]


class Labelled(Section, frozen=True, kw_only=True):
    """Data in which each sample has a class, a number, several labels or a time until an event."""

    classes: Classes | None = None  # absent for regression
    scaling: dict[str, tuple[Centre, Spread]] = {}  # fixed, in place of the swarm's statistics
    validation_split: Fraction = 0.1
    split: Literal["shuffle", "hash"] = "shuffle"
    group: str | None = None  # a column; samples with one value in it are held out together
    time: str | None = None  # survival: the column of times until the event or until censoring
    event: str | None = None  # the column that says which of the two it was
    labels: list[str] | None = None  # columns of yes or no, any of which may be unknown

    @property
    def targets(self) -> list[Target]:
        """Empty only in a task that is refused."""
        if self.time is not None and self.event is not None:
            return [Target("time", self.time, "time"), Target("event", self.event, "event")]
        if self.labels is not None:
            return [Target("labels", column, "flag") for column in self.labels]
        label = getattr(self, "label", "label")  # a list of images has its own heading for it
        kind: Literal["class", "number"] = "number" if self.classes is None else "class"
        return [] if label is None else [Target("label", label, kind)]

    def predicts(self, kind: str) -> bool:
        return any(target.kind == kind for target in self.targets)

    def missing_in(self, column: str) -> list[Cell]:
        return []

    @property
    def class_values(self) -> dict[str, list[Cell]]:
        """Each class's name, with the label values that mean it."""
        if isinstance(self.classes, dict):
            return self.classes
        return {text_of(value): [value] for value in self.classes or ()}

    @property
    def class_names(self) -> list[str]:
        return list(self.class_values)

    @property
    def scaled(self) -> list[str]:
        """The columns that need a centre and a spread, a regression label last."""
        return [target.column for target in self.targets if target.kind == "number"]

    @property
    def summed(self) -> list[str]:
        """The columns whose count, sum and sum of squares leave the site, under masks."""
        return [column for column in self.scaled if column not in self.scaling]

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if (self.time is None) != (self.event is None):
            absent = "time" if self.time is None else "event"
            yield absent, "is missing; survival needs the columns of both time and event"
        elif self.time is not None:
            yield from unused(["label", "labels", "classes"], given, "beside time and event")
            if self.time == self.event:
                yield "event", "names the same column as time; give each its own"
        elif self.labels is not None:
            yield from unused(["label", "classes"], given, "beside labels")
            keys = set(map(heading_key, self.labels))
            if not 1 <= len(self.labels) <= MAX_LABELS:
                yield "labels", f"must name 1 to {MAX_LABELS:,} columns; list yours"
            if len(keys) < len(self.labels) or not all(map(str.strip, self.labels)):
                yield "labels", "has an empty or a repeated name; list each column once"
        elif not self.targets:
            yield "label", "is missing; name the column to predict, or set time and event"
        if self.classes is not None:
            if len(self.classes) < 2:
                yield "classes", "needs two classes or more; list them, or remove it for regression"
            groups = self.class_values.values()
            if not all(groups):
                yield "classes", "has a class with no label values; list them or remove the class"
            listed = self.classes if isinstance(self.classes, list) else sum(groups, [])  # noqa: RUF017
            yield from _distinct("classes", listed)
        if self.group is not None:
            if not self.group.strip():
                yield "group", "is empty; give the name of the column, such as a patient's number"
            if self.split != "hash":
                yield from unused(["split"], given, "with a group, which is split by its hash")
        for column in self.scaling:
            if column not in self.scaled:
                yield f"scaling.{column}", "is not a numeric column; list it as one or remove it"


class TableData(Labelled, frozen=True, kw_only=True, tag="table", tag_field="kind"):
    label: str | None = None
    numeric: list[str] = []
    categorical: dict[str, list[Cell]] = {}
    missing: list[Cell] | dict[str, list[Cell]] = []  # for every column, or by column
    dates: list[str] = []
    codes: dict[str, list[str]] = {}  # for a column of many codes, those that are inputs
    text: str | None = None  # a column of free text, in place of all the other inputs
    context_length: Context = 128  # the tokens that are read of each text

    def __post_init__(self) -> None:
        # Once read, a date is a number and each listed code a category. Only the reader differs.
        force_setattr(
            self, "numeric", self.numeric + [d for d in self.dates if d not in self.numeric]
        )
        flags = {flag: ["no", "yes"] for flag in self.code_flags}
        force_setattr(self, "categorical", {**self.categorical, **flags})

    @property
    def code_flags(self) -> dict[str, tuple[str, str]]:
        """The name of each listed code's own column, with the table's column and the code."""
        listed = ((column, code) for column, codes in self.codes.items() for code in codes)
        return {f"{column} has {code}": (column, code) for column, code in listed}

    def missing_in(self, column: str) -> list[Cell]:
        return self.missing.get(column, []) if isinstance(self.missing, dict) else self.missing

    @property
    def scaled(self) -> list[str]:
        return [*self.numeric, *super().scaled]

    @property
    def width(self) -> int:
        """The model's inputs: each number or one-hot value, and a missing flag for each column."""
        return 2 * len(self.numeric) + sum(len(values) + 1 for values in self.categorical.values())

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        yield from Labelled.complaints(self, task, given)
        if self.text is None:
            yield from unused(["context_length"], given, "without a column of texts")
        elif task.model.tag != "transformers":
            yield "text", 'needs a model that reads text; set model.kind = "transformers"'
        else:
            yield from unused(["numeric", "categorical", "dates", "codes"], given, "beside text")
        if not self.width and self.text is None:
            yield "", "names no input columns; list some under numeric or [data.categorical]"
        if len(self.summed) > MAX_SUMMED_COLUMNS:
            yield "numeric", f"has over {MAX_SUMMED_COLUMNS:,} columns; fix some in [data.scaling]"
        roles = [(target.key, target.column) for target in self.targets]
        roles += [("numeric", column) for column in self.numeric]
        roles += [(f"categorical.{column}", column) for column in self.categorical]
        roles += [(f"codes.{column}", column) for column in self.codes]
        roles += [] if self.text is None else [("text", self.text)]
        seen = set()
        for key, column in roles:
            if not column.strip():
                yield key, "has an empty column name; give the name from the table's header"
            if column in seen:
                yield key, f'uses the column "{column}" a second time; give each column one role'
            seen.add(column)
        for column in self.missing if isinstance(self.missing, dict) else ():
            if column in self.codes:
                yield f"missing.{column}", "has no effect on a column of codes; remove it"
            if column not in seen:
                yield f"missing.{column}", "is not a column of the task; correct or remove it"
        for column, codes in self.codes.items():
            keys = set(map(code_key, codes))
            if not 1 <= len(codes) <= MAX_CODES:
                yield f"codes.{column}", f'needs 1 to {MAX_CODES:,} codes; join some, as in "E11*"'
            if len(keys) < len(codes):
                yield f"codes.{column}", "lists a code twice (case and dots aside); remove one"
            if not all(re.fullmatch(r"[^*;,|]+\*?", key) for key in keys):
                yield f"codes.{column}", 'has a malformed code; write each like "I10" or "E11*"'
        for column, values in self.categorical.items():
            if not values:
                yield f"categorical.{column}", "is empty; list the values that the column can hold"
            yield from _distinct(f"categorical.{column}", values)


class ImageData(Labelled, frozen=True, kw_only=True, tag="image", tag_field="kind"):
    size: Sides  # height and width, or x, y and z
    label: str = "label"  # the column of a table of images; the default finds the usual headings
    channels: Literal[1, 3] = 3
    augment: list[Literal["flip", "shift", "cutout"]] = []
    window: Window | Literal["range"] | None = None
    missing: list[Cell] = []  # more marks for one of `labels` that is unknown

    def missing_in(self, column: str) -> list[Cell]:
        return self.missing

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        yield from Labelled.complaints(self, task, given)
        if self.labels is None:
            yield from unused(["missing"], given, "on images without labels")
        yield from window_complaints(self.window)
        if math.prod(self.size) > MAX_IMAGE_VALUES:
            yield "size", f"has over {MAX_IMAGE_VALUES:,} voxels; make it smaller"
        if len(self.size) == 3 and task.model.tag not in ("cnn", "mlp", "custom", "unet"):
            yield "size", f'has three sides, which "{task.model.tag}" cannot read; use "cnn"'
        if len(self.size) == 3 and set(self.augment) - {"flip"}:
            yield "augment", "can only flip a volume; remove the others"


def _distinct(key: str, values: Sequence[Cell]) -> Iterator[Complaint]:
    seen, key_of = set(), key_among(values)
    for value in values:
        if not text_of(value).strip():
            yield key, "lists an empty value, which always means missing; remove it"
        if key_of(value) in seen:
            yield key, f'lists "{text_of(value)}" twice (case and 1.0 for 1 aside); remove one'
        seen.add(key_of(value))
    if len(seen) > MAX_VALUES:
        yield key, f"lists more than {MAX_VALUES:,} values; merge the rare ones"
