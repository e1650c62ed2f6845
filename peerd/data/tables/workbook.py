"""Read the sheets of an .xlsx workbook as rows of text."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import column_index_from_string

from peerd.data.files import check_zip, problem
from peerd.data.tables.delimited import Row
from peerd.data.tables.formats import cell_text
from peerd.errors import DataError

MAX_WORKBOOK_BYTES = 2**30  # unpacked
MAX_SHEET_ROWS = 2**20  # Excel's own
MAX_SHEET_CELLS = 50_000_000  # with the empty ones before each row's last

_MERGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]+):[A-Z]{1,3}([0-9]+)"')


class Workbook:
    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._path, self._file = path, file
        with self._reading(), zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
        if not any(entry.filename.startswith("xl/") for entry in entries):
            raise problem(path, "is an archive but no .xlsx workbook; unpack it or save it as CSV")
        if sum(entry.file_size for entry in entries) > MAX_WORKBOOK_BYTES:
            raise problem(path, f"unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB; save it as CSV")
        check_zip(path, entries, "save it as CSV")
        with self._reading():
            with zipfile.ZipFile(file) as archive, archive.open("_rels/.rels") as links:
                if b"purl.oclc.org/ooxml" in links.read(2**16):
                    raise problem(path, 'is Strict Open XML; save it as "Excel Workbook" or CSV')
            self._formulas = self._load(data_only=False)
        sheets = self._formulas.worksheets
        self.sheet_names: list[str] = [s.title for s in sheets if s.sheet_state == "visible"]

    def rows(self, name: str) -> Iterator[Row]:
        with self._reading():
            results = None  # read alongside, from the first formula on
            merges = _tall_merges(self._formulas[name])
            carried: dict[int, tuple[int, object]] = {}  # column -> last line, value
            room = MAX_SHEET_CELLS
            for line, cells in _numbered(self._formulas[name]):
                # The file stores no gaps, so one cell can stand for any number of empty ones.
                if line > MAX_SHEET_ROWS or room < 0:
                    raise self._too_large(name)
                if not cells and not merges:  # a gap, passed quickly
                    yield line, []
                    continue
                values = [cell.value for cell in cells]
                if formulas := [i for i, cell in enumerate(cells) if cell.data_type == "f"]:
                    results = results or _numbered(self._results[name])
                    stored = next(row for number, row in results if number == line)
                    for i in formulas:
                        # A formula that was never computed stays text, lest it pass for missing.
                        if stored[i].value is not None or stored[i].data_type != "n":
                            values[i] = stored[i].value
                # A merged cell shows its value in each of its rows, but stores it in the first.
                carried = {at: merge for at, merge in carried.items() if line <= merge[0]}
                for at, last in merges.get(line, ()):
                    carried[at] = last, values[at] if at < len(values) else None
                for at, (_, value) in carried.items():
                    values += [None] * (at + 1 - len(values))
                    values[at] = value
                room -= len(values)
                yield line, [cell_text(value) for value in values]

    def _too_large(self, name: str) -> DataError:
        limit = f"{MAX_SHEET_ROWS:,} rows or {MAX_SHEET_CELLS:,} cells"
        fix = "delete stray cells far from the table, or save it as CSV"
        return problem(f'{self._path}, sheet "{name}"', f"passes the limit of {limit}; {fix}")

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
        except DataError:
            raise
        except Exception:  # openpyxl passes on whatever its XML and zip readers raise
            sentence = "the workbook is damaged; save it again as .xlsx or CSV"
            raise problem(self._path, sentence) from None


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
    return enumerate(sheet.iter_rows(), 1)


def _tall_merges(sheet: Any) -> dict[int, set[tuple[int, int]]]:
    """First line -> column and last line of each merge. A read-only openpyxl leaves them out."""
    merges = defaultdict(set)
    with sheet._get_source() as xml:
        tail = b""
        while block := xml.read(2**20):
            for column, first, last in _MERGE.findall(tail + block):
                merges[int(first)].add((column_index_from_string(column.decode()) - 1, int(last)))
            tail = block[-100:]
    return merges
