"""A report as lines for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

import click

from peerd.cli.report.blocks import Grid, Sections
from peerd.cli.terminal import width
from peerd.errors import printable

LINE_COLUMNS = 100
MAX_CELL_CHARACTERS, MAX_TEXT_CHARACTERS = 100, 4000


def as_text(title: str, introduction: Sequence[str], sections: Sections) -> str:
    lines = [click.style(printable(title), bold=True), *_wrapped(*introduction)]
    for heading, blocks in sections.items():
        lines += ["", click.style(heading, bold=True)]
        parts = [
            _wrapped(block) if isinstance(block, str) else _grid(block)
            for block in blocks
            if isinstance(block, str | Grid)
        ]
        lines += [line for part in parts for line in ("", *part)][1:]
    return "\n".join(lines)


def _wrapped(*texts: str) -> Iterator[str]:
    for text in texts:
        yield from textwrap.wrap(printable(text, MAX_TEXT_CHARACTERS), LINE_COLUMNS)


def _grid(grid: Grid) -> Iterator[str]:
    header = [click.style(_cell(title), dim=True) for title in grid.header]
    rows = [row for row in (header, *(list(map(_cell, row)) for row in grid.rows)) if row]
    full = (row for row in rows if len(row) > 1)
    widths = [max(map(width, column)) for column in zip(*full, strict=True)]
    yield from _wrapped(grid.caption)
    for row in rows:
        gaps = (" " * (room - width(cell)) for cell, room in zip(row, widths, strict=False))
        cells = (
            gap + cell if at and not grid.is_text else cell + gap
            for at, (cell, gap) in enumerate(zip(row, gaps, strict=False))
        )
        yield f"  {'  '.join(cells)}".rstrip()
    yield from _wrapped(*grid.notes)


def _cell(text: str) -> str:
    return "  " * text.startswith("\t") + printable(text.removeprefix("\t"), MAX_CELL_CHARACTERS)
