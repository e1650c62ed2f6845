"""Read a table into compact arrays: 8 bytes a number and 2 a category."""

from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.decoding import UNSTATED, Dialect
from peerd.data.files import MAX_SAMPLES, Fingerprint, problem, too_large
from peerd.data.labels import Vocabulary
from peerd.data.splits import Keys, group_keys, mixed
from peerd.data.tables.code_lists import CodeListColumn
from peerd.data.tables.codes import CodeColumn
from peerd.data.tables.dates import DateColumn
from peerd.data.tables.numbers import NumberColumn
from peerd.data.tables.oddities import Repeats, refuse_figures
from peerd.data.tables.sheet import Sheet, locate, open_sheet, records, whole_rows
from peerd.data.targets import TargetColumns
from peerd.task.cells import heading_key, text_of
from peerd.task.data import TableData

CHUNK_CELLS = 50_000  # held as text at a time


@dataclass(frozen=True)
class Table:
    numbers: NDArray[np.float64]  # (numeric columns, rows), NaN where missing
    codes: NDArray[np.int16]  # (categorical columns, rows), MISSING where missing
    labels: NDArray[Any] | None  # as `TargetColumns` gives them
    lines: NDArray[np.int64]
    skipped: Mapping[str, int]
    groups: Keys | None = None
    notes: Sequence[str] = ()
    encoding: str | None = None
    texts: Sequence[str] = ()  # of the column that data.text names

    def keys(self) -> Keys:
        """Equal for rows with the same values and labels."""
        labels: Any = [] if self.labels is None else self.labels.reshape(len(self.lines), -1).T
        return mixed(np.zeros(len(self.lines), np.uint64), *self.numbers, *self.codes, *labels)

    def fingerprint(self) -> str:
        fingerprint = Fingerprint().add(self.numbers).add(self.codes)
        return (fingerprint if self.labels is None else fingerprint.add(self.labels)).hex()


class GroupColumn:
    """Keeps a hash of each value, and never the value, which may be a patient's number."""

    def __init__(self) -> None:
        self._keys = array("Q")

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        self._keys.frombytes(group_keys(cells).tobytes())

    def finish(self, file_mark: str) -> Keys:
        return np.frombuffer(self._keys, np.uint64)


class TextColumn:
    def __init__(self) -> None:
        self.texts: list[str] = []

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        self.texts += (cell.replace("\r\n", "\n").strip() for cell in cells)


Column = NumberColumn | DateColumn | CodeColumn | CodeListColumn | GroupColumn


def read_table(
    data: TableData,
    path: Path,
    renamed: Mapping[str, str],
    dialect: Dialect = UNSTATED,
    *,
    labelled: bool = True,
) -> Table:
    flags = data.code_flags
    inputs = [*data.numeric, *(name for name in data.categorical if name not in flags), *data.codes]
    names = inputs + [target.column for target in data.targets if labelled]
    group, groups = [data.group] if labelled and data.group else [], GroupColumn()
    text, texts = [] if data.text is None else [data.text], TextColumn()
    wanted = {heading_key(renamed.get(name, name)) for name in names + group + text}
    with open_sheet(path, wanted, dialect) as sheet:
        positions = locate(sheet, names, renamed)
        columns = [
            _column(data, sheet, name, sheet.header[1][at].strip())
            for name, at in zip(inputs, positions, strict=False)
        ]
        targets = TargetColumns(data, sheet, positions[len(inputs) :]) if labelled else None
        repeats = Repeats(sheet, positions[len(inputs) :])
        skipped: Counter[str] = Counter()
        positions = (
            locate(sheet, group, renamed) + locate(sheet, text, renamed) + positions[: len(inputs)]
        )
        fed: list[Column | TextColumn] = [*[groups] * len(group), *[texts] * len(text), *columns]
        lines = _fill(sheet, fed, positions, targets, repeats, skipped)
    if not len(lines):
        if targets and skipped["no label"]:
            raise targets.none_labelled()
        raise problem(sheet.name, "has a header but no rows; add a row for each sample")

    every = [*columns, *(targets.columns if targets else ())]
    marks = {column.mark for column in every if isinstance(column, NumberColumn)} - {""}
    mark = marks.pop() if len(marks) == 1 else ""
    numbers = np.empty((len(data.numeric), len(lines)))
    codes = np.empty((len(data.categorical), len(lines)), np.int16)
    # One column at a time, so that the table is never in memory twice.
    finished = (row for column in columns for row in np.atleast_2d(column.finish(mark)))
    for target, values in zip([*numbers, *codes], finished, strict=True):
        target[:] = values
    labels, notes = targets.finish(mark) if targets else None, sheet.notes()
    if labels is not None:
        refuse_figures(sheet, [*numbers, *[labels] * data.predicts("number")], lines)
        notes += repeats.notes(labels)
    notes += [note for c in columns if isinstance(c, CodeListColumn) for note in c.notes()]
    encoding = sheet.encoding.name if sheet.encoding else None
    keys = groups.finish(mark) if group else None
    return Table(numbers, codes, labels, lines, skipped, keys, notes, encoding, texts.texts)


def _column(data: TableData, sheet: Sheet, name: str, heading: str) -> Column:
    missing = data.missing_in(name)
    if name in data.codes:
        return CodeListColumn(sheet, heading, data.codes[name])
    if name in data.categorical:
        groups = {text_of(value): [value] for value in data.categorical[name]}
        return CodeColumn(sheet, heading, Vocabulary(groups, missing), "values")
    return (DateColumn if name in data.dates else NumberColumn)(sheet, heading, missing)


def _fill(
    sheet: Sheet,
    columns: list[Column | TextColumn],
    positions: list[int],
    targets: TargetColumns | None,
    repeats: Repeats,
    skipped: Counter[str],
) -> NDArray[np.int64]:
    """Feed every sample to the columns, and return the line of each."""
    all_lines = array("q")
    every = [*columns, *(targets.columns if targets else ())]
    listed = [column for column in every if isinstance(column, CodeColumn)]
    # A needless prediction for a row of totals is better than none for a person called Sum.
    rows = records(sheet, skipped, listed) if targets else whole_rows(sheet, skipped)
    while chunk := list(islice(rows, max(16, CHUNK_CELLS // len(sheet.header[1])))):
        if targets and not (chunk := targets.take(chunk, skipped)):
            continue
        lines = [line for line, _ in chunk]
        for column, at in zip(columns, positions, strict=True):
            column.extend([cells[at] for _, cells in chunk], lines)
        all_lines.extend(lines)
        repeats.extend(chunk)
        if len(all_lines) > MAX_SAMPLES:
            raise too_large(sheet.name)
    return np.frombuffer(all_lines, np.int64)
