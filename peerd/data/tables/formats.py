"""The table formats that name their columns and type their cells. Each has a module of its own."""

import importlib
import math
from collections.abc import Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from peerd.data.files import problem
from peerd.extras import install_command

ValueLabels = Mapping[str, Mapping[str, str]]  # heading -> cell -> what the cell stands for


class StoredTable(NamedTuple):
    headings: Sequence[str]
    rows: Iterator[Sequence[object]]
    value_labels: ValueLabels


class Format(NamedTuple):
    name: str
    module: str  # beside this one, with read(path, file, format, encoding) -> StoredTable
    extra: str
    magic: tuple[bytes, ...]
    offset: int = 0


# Stata's first bytes, before version 13: the release, the byte order, and a 1.
_OLD_STATA = tuple(bytes([release, order, 1]) for release in range(102, 116) for order in (1, 2))

FORMATS = (
    Format("Parquet", "parquet", "parquet", (b"PAR1\x15",)),
    Format("SPSS", "statistical", "statistics", (b"$FL2", b"$FL3")),
    Format("SPSS portable", "statistical", "statistics", (b"ASCII SPSS PORT FILE",), 40),
    Format("Stata", "statistical", "statistics", (b"<stata_dta>", *_OLD_STATA)),
    Format("SAS", "statistical", "statistics", (b"\xc2\xea\x81\x60\xb3\x14\x11\xcf",), 12),
    Format("SAS transport", "statistical", "statistics", (b"HEADER RECORD*******LIB",)),
)


def stored_table(path: Path, file: BufferedReader, encoding: str | None) -> StoredTable | None:
    """The table in `file`, if its first bytes show one of these formats."""
    start = file.peek(128)
    found = next((f for f in FORMATS if start.startswith(f.magic, f.offset)), None)
    if found is None:
        return None
    try:
        module = importlib.import_module(f"peerd.data.tables.{found.module}")
    except ImportError:
        needs = f"is a {found.name} file, which needs an extra"
        raise problem(path, f"{needs}; run `{install_command(found.extra)}`") from None
    table: StoredTable = module.read(path, file, found, encoding)
    return table


def cell_text(value: object) -> str:
    """A typed cell as a CSV file would hold it."""
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        text = repr(value).removesuffix(".0")
        # 1.2340, unlike 1.234, cannot be taken for a thousand.
        return f"{text}0" if len(text.partition(".")[2]) == 3 else text
    return "" if value is None else str(value)
