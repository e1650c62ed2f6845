"""The task's [data] table for tables and images."""

from typing import Literal

from peerd.task.fields import Count, Fraction, Section

Cell = str | int | float | bool
Classes = list[Cell] | dict[str, list[Cell]]


class TableData(Section, frozen=True, kw_only=True, tag="table", tag_field="kind"):
    label: str
    classes: Classes | None = None  # absent for regression
    numeric: list[str] = []
    categorical: dict[str, list[Cell]] = {}
    missing: list[str] = []
    validation_split: Fraction = 0.1

    @property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes or ()]


class ImageData(Section, frozen=True, kw_only=True, tag="image", tag_field="kind"):
    size: tuple[Count, Count]  # height, width
    classes: Classes | None = None  # absent for regression
    channels: Literal[1, 3] = 3
    augment: list[Literal["flip", "shift"]] = []
    validation_split: Fraction = 0.1

    @property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes or ()]
