"""What each input of a table's model stands for."""

from typing import Literal, NamedTuple

from peerd.task.cells import Cell
from peerd.task.data import TableData


class TableInput(NamedTuple):
    column: str
    kind: Literal["scaled", "missing", "equals"]
    value: Cell | None = None  # the category that it equals


def inputs_of(data: TableData) -> list[TableInput]:
    """In the order in which the model takes them."""
    inputs = [TableInput(column, "scaled") for column in data.numeric]
    inputs += [TableInput(column, "missing") for column in data.numeric]
    for column, values in data.categorical.items():
        inputs += [TableInput(column, "equals", value) for value in values]
        inputs.append(TableInput(column, "missing"))
    return inputs
