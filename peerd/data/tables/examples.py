"""Turn a table's rows into a model's inputs.

The order is: the scaled numbers, a missing flag for each of them, and then, for each categorical
column, its one-hot values followed by its missing flag.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from peerd.data.examples import Batch, Indices, LabelledExamples, Summary
from peerd.data.labels import MISSING, count_classes, count_unknown
from peerd.data.splits import NO_GROUP, Keys, copy_numbers, mixed
from peerd.data.tables.read import Table
from peerd.task.data import TableData

COPIES_TOGETHER = 4


class TableExamples(LabelledExamples):
    def __init__(self, data: TableData, table: Table) -> None:
        super().__init__(data, table.labels, list(table.numbers), table.groups)
        self._data, self.table, self._width = data, table, data.width
        self._slots = np.array([len(values) + 1 for values in data.categorical.values()], np.int64)
        self._starts = 2 * len(data.numeric) + np.cumsum(self._slots) - self._slots

    def __len__(self) -> int:
        return len(self.table.lines)

    def name(self, index: int) -> str:
        return str(self.table.lines[index])

    def keys(self) -> Keys:
        # A few copies of a row are often one patient, pasted twice. Many are a common kind of
        # patient, which must be on both sides of a split.
        keys = self.table.keys()
        return mixed(keys, copy_numbers(keys) // COPIES_TOGETHER)

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        return Batch(torch.from_numpy(self.inputs(indices)), self.batch_labels(indices))

    def inputs(self, indices: Indices, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        count = len(self._data.numeric)
        numbers = self.table.numbers[:, indices].T
        missing = np.isnan(numbers)
        scaled = (numbers - self.scaling.centres[:count]) / self.scaling.spreads[:count]
        inputs = np.zeros((len(indices), self._width), dtype)
        inputs[:, :count] = np.where(missing, 0.0, scaled)  # 0 is the centre
        inputs[:, count : 2 * count] = missing
        # MISSING is -1, so the remainder puts it in the column's last slot.
        hot = self._starts + self.table.codes[:, indices].T % self._slots
        np.put_along_axis(inputs, hot, 1.0, axis=1)
        return inputs

    def summary(self) -> Summary:
        data, table = self._data, self.table
        counts = [int(np.isnan(column).sum()) for column in table.numbers]
        counts += [int((column == MISSING).sum()) for column in table.codes]
        missing = dict(zip([*data.numeric, *data.categorical], counts, strict=True))
        missing |= count_unknown(data, table.labels)
        if data.group and table.groups is not None:
            missing[data.group] = int((table.groups == NO_GROUP).sum())
        return Summary(
            samples=len(self),
            fingerprint=table.fingerprint(),
            skipped=dict(table.skipped),
            class_counts=count_classes(data, table.labels),
            missing={column: count for column, count in missing.items() if count},
            notes=table.notes,
            encoding=table.encoding,
        )
