"""Tables, durations and sizes as plain text. Importing rich would double a command's start-up."""

import unicodedata
from collections.abc import Sequence

import click

SPARKS = "▁▂▃▄▅▆▇█"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned lines. Cells may be styled, so foreign text must be `printable` already."""
    cells = [[click.style(title.upper(), dim=True) for title in header], *rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def width(text: str) -> int:
    """The columns that `text` takes on a terminal."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in click.unstyle(text)
        if not unicodedata.combining(character)
    )


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days} d {hour} h" if hour else f"{days} d"
    if hours:
        return f"{hour} h {minute} min" if minute else f"{hour} h"
    return f"{minute} min {second} s" if minutes else f"{second} s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def bar(fraction: float, columns: int = 24) -> str:
    filled = int(min(max(fraction, 0), 1) * columns)
    return click.style("█" * filled, fg="cyan") + click.style("░" * (columns - filled), dim=True)


def sparkline(values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    scale = (len(SPARKS) - 1) / (high - low) if high > low else 0
    return "".join(SPARKS[round((value - low) * scale)] for value in values)


def short_fingerprint(fingerprint: str) -> str:
    return "-".join(fingerprint.split("-")[:2])


def say(text: str) -> None:
    """Tell the operator something. Standard output is kept for results."""
    click.echo(text, err=True)
