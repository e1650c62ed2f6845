"""Draft `labels` from columns of yes or no, for a table or a list of images."""

from collections.abc import Sequence
from pathlib import Path

from peerd.data.files import problem
from peerd.data.labels import UNKNOWN
from peerd.data.tables.numbers import parse_number
from peerd.data.tables.roles import ColumnFacts
from peerd.data.targets import FlagValues
from peerd.errors import DataError
from peerd.task.cells import cell_key


def unknown_marks(place: Path | str, columns: Sequence[ColumnFacts]) -> dict[str, list[str]]:
    """Each column's own marks for an unknown label. Refuses a column that holds anything else.

    -1 counts as one, as in CheXpert, only if some column writes its no in another way.
    """
    values = FlagValues()
    has_no = any(values.code(cell) == 0 for column in columns for cell in column.cells)
    marks = {}
    for column in columns:
        others = [cell for cell in column.cells if values.code(cell) == UNKNOWN]
        unsure = [cell for cell in others if has_no and cell_key(cell) == -1]
        if not column.cells or set(others) - {*unsure, *column.unknowns}:
            raise problem(place, f'"{column.name}" is not a yes or no; predict it alone')
        marks[column.name] = [cell for cell in others if not parse_number(cell)]
        marks[column.name] += ["-1"] * bool(unsure)
    return {name: own for name, own in marks.items() if own}


def is_flag(column: ColumnFacts) -> bool:
    try:
        unknown_marks("", [column])
    except DataError:
        return False
    return True
