"""Read the files of SPSS, Stata and SAS, with their value labels.

What a file declares as missing, such as SPSS's 999 or Stata's .a, arrives as an empty cell.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyreadstat

from peerd.data.files import MAX_SAMPLES, check_expansion, problem, too_large
from peerd.data.tables.formats import Format, StoredTable, cell_text

# The library starts at the top of a packed file for each part, so parts are few and large.
PART_CELLS = 10_000_000

READERS: dict[str, Any] = {
    "SPSS": pyreadstat.read_sav,
    "SPSS portable": pyreadstat.read_por,
    "Stata": pyreadstat.read_dta,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}


def read(path: Path, file: BufferedReader, format: Format, encoding: str | None) -> StoredTable:
    old_stata = format.name == "Stata" and not file.peek(1).startswith(b"<")
    unstated = old_stata or format.name == "SAS transport"  # the others name their encoding
    options = {"encoding": encoding} if encoding and unstated else {}

    def load(**part: object) -> Any:
        file.seek(0)
        with _reading(path, format):
            return READERS[format.name](file, output_format="dict", **options, **part)

    facts = load(metadataonly=True)[1]
    names, stated_rows = facts.column_names, facts.number_rows or 0
    if stated_rows > MAX_SAMPLES:
        raise too_large(path)
    check_expansion(path, path.stat().st_size, stated_rows * len(names), "save it as CSV")
    single = {name for name, kind in facts.readstat_variable_types.items() if kind == "float"}

    def rows() -> Iterator[Sequence[object]]:
        size = PART_CELLS // len(names) + 1
        for offset in count(0, size):
            columns = load(row_offset=offset, row_limit=size)[0]
            for name in single:  # by its digits: 70.1 stays 70.1
                columns[name] = [value and float(str(np.float32(value))) for value in columns[name]]
            yield from zip(*(columns[name] for name in names), strict=True)
            if len(columns[names[0]]) < size or offset + size == stated_rows:
                return

    sets = _catalogue(path, format) if format.name == "SAS" else facts.value_labels
    labels = {
        name: {cell_text(value): label for value, label in sets[chosen].items()}
        for name, chosen in facts.variable_to_label.items()
        if chosen in sets
    }
    return StoredTable(names, rows(), labels)


def _catalogue(path: Path, format: Format) -> Any:
    """SAS keeps value labels in a file of their own."""
    for beside in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if beside.is_file():
            with _reading(beside, format):
                return pyreadstat.read_sas7bcat(beside, output_format="dict")[1].value_labels
    return {}


@contextmanager
def _reading(path: Path, format: Format) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # a damaged date or text raises Python's own errors
        cause = f"cannot be read as {format.name} ({str(error)[:100].rstrip('.')})"
        raise problem(path, f"{cause}; copy or save it again, or save it as CSV") from None
