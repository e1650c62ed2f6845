"""What a report is made of, and how it writes numbers. Its text is plain, and may be hostile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

HIDDEN = "–"  # noqa: RUF001 (a count that min_cell hides, or a figure that is undefined)

Point = tuple[float, float]


@dataclass(frozen=True)
class Grid:
    """A table. A row of one cell is a heading, and a row that starts with a tab is under it."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    is_text: bool = False  # and not numbers, which stand at the right


@dataclass(frozen=True)
class Curve:
    name: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Plot:
    x_title: str
    y_title: str
    series: Sequence[Curve]
    is_square: bool = False  # both axes go from 0 to 1, and the diagonal is drawn
    marked: float | None = None  # a place on the x axis


@dataclass(frozen=True)
class Plots:
    """Only the page shows these."""

    caption: str
    plots: Sequence[Plot]


@dataclass(frozen=True)
class Listing:
    """A file's text. Only the page shows it."""

    caption: str
    text: str


Block = str | Grid | Plots | Listing
Sections = dict[str, list[Block]]  # by heading


def number(value: float | None, beside: float | None = None) -> str:
    """To three digits; with `beside`, such as its error, down to the third digit of that."""
    if value is None:
        return HIDDEN
    if isinstance(value, int):
        return f"{value:,}"
    if not (scale := abs(beside or value)):
        return "0"
    places = 2 - math.floor(math.log10(scale))
    if -6 <= places <= 6:
        return f"{value:z,.{max(places, 0)}f}"
    digits = places + math.floor(math.log10(abs(value) or scale))
    return f"{value:.{min(max(digits, 0), 12)}e}"


def span(ends: Sequence[float | None] | None, beside: float | None = None) -> str:
    return " to ".join(number(end, beside) for end in ends) if ends else HIDDEN


def percent(share: float | None) -> str:
    return HIDDEN if share is None else f"{share:.1%}"


def counted(count: int | None, noun: str) -> str:
    return f"a few {noun}s" if count is None else f"{count:,} {noun}{'s' * (count != 1)}"


def coverage(figure: dict[str, int], kind: str = "sample") -> str:
    return f"{counted(figure['samples'], kind)} at {counted(figure['sites'], 'site')}"
