"""Read the sheets of an .xlsx workbook as rows of text."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import openpyxl

from peerd.data.files import problem
from peerd.data.tables.delimited import Row

MAX_WORKBOOK_BYTES = 2**30  # unpacked


class Workbook:
    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._path, self._file = path, file
        with self._reading(), zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
        if not any(entry.filename.startswith("xl/") for entry in entries):
            raise problem(path, "is an archive but no .xlsx workbook; unpack it or save it as CSV")
        if sum(entry.file_size for entry in entries) > MAX_WORKBOOK_BYTES:
            raise problem(path, f"unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB; save it as CSV")
        with self._reading():
            self._formulas = self._load(data_only=False)
        sheets = self._formulas.worksheets
        self.sheet_names: list[str] = [s.title for s in sheets if s.sheet_state == "visible"]

    def rows(self, name: str) -> Iterator[Row]:
        with self._reading():
            results = None  # read alongside, from the first formula on
            for line, cells in _numbered(self._formulas[name]):
                values = [cell.value for cell in cells]
                if formulas := [i for i, cell in enumerate(cells) if cell.data_type == "f"]:
                    results = results or _numbered(self._results[name])
                    stored = next(row for number, row in results if number == line)
                    for i in formulas:
                        # A formula that was never computed stays text, lest it pass for missing.
                        if stored[i].value is not None or stored[i].data_type != "n":
                            values[i] = stored[i].value
                yield line, [_text(value) for value in values]

    @cached_property
    def _results(self) -> Any:
        return self._load(data_only=True)

    def _load(self, *, data_only: bool) -> Any:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        return openpyxl.load_workbook(self._file, read_only=True, data_only=data_only)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # openpyxl passes on whatever its XML and zip readers raise
            sentence = "the workbook is damaged; save it again as .xlsx or CSV"
            raise problem(self._path, sentence) from None


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
    return enumerate(sheet.iter_rows(), 1)


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and len(repr(value).partition(".")[2]) == 3:
        return f"{value!r}0"  # 1.2340, unlike 1.234, cannot be taken for a thousand
    return str(value)
