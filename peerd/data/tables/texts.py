"""A table's column of texts as a model's inputs: its own tokens, cut at the task's length."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch

from peerd.data.examples import Batch, Indices, LabelledExamples, Site, Summary
from peerd.data.files import Fingerprint
from peerd.data.labels import count_classes, count_unknown
from peerd.data.splits import Keys, key_of
from peerd.data.tables.read import Table
from peerd.data.text.tokenizer import Tokens, base_model
from peerd.errors import ConfigError
from peerd.task.data import TableData
from peerd.task.schema import Task

PADDING = -1  # the model puts its own token there, and masks it
ENCODED_AT_ONCE = 1024  # texts


class TextColumnExamples(LabelledExamples):
    def __init__(self, task: Task, table: Table, site: Site) -> None:
        assert isinstance(task.data, TableData)
        super().__init__(task.data, table.labels, (), table.groups)
        self._data, self._table, length = task.data, table, task.data.context_length
        base = base_model(task, site.files, site.model_folders)
        tokenizer = base.tokenizer()
        if length > (most := tokenizer.model_max_length):
            raise ConfigError(
                f"{base.name} reads at most {most} tokens; lower data.context_length."
            )
        backend = tokenizer.backend_tokenizer
        backend.no_padding()
        backend.enable_truncation(length, direction=tokenizer.truncation_side)
        backend.encode_special_tokens = True  # text that spells one stays text
        # A language model's tokenizer gives an empty text no token at all.
        nothing = [tokenizer.eos_token_id or 0]
        tokens: list[Tokens] = []
        lengths: list[int] = []
        for start in range(0, len(self), ENCODED_AT_ONCE):
            encodings = backend.encode_batch_fast(table.texts[start : start + ENCODED_AT_ONCE])
            rows: Sequence[list[int]] = [encoding.ids or nothing for encoding in encodings]
            tokens.append(np.fromiter(chain.from_iterable(rows), np.int32))
            lengths += map(len, rows)
        self._tokens, self._lengths = np.concatenate(tokens), np.array(lengths)
        self._starts = np.cumsum(self._lengths) - self._lengths

    def __len__(self) -> int:
        return len(self._table.lines)

    def name(self, index: int) -> str:
        return str(self._table.lines[index])

    def keys(self) -> Keys:
        return np.array([key_of(text.encode()) for text in self._table.texts], np.uint64)

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        lengths = self._lengths[indices, None]
        places = np.arange(lengths.max())
        tokens = self._tokens.take(self._starts[indices, None] + places, mode="clip")
        inputs = np.where(places < lengths, tokens, PADDING).astype(np.int64)
        return Batch(torch.from_numpy(inputs), self.batch_labels(indices))

    def summary(self) -> Summary:
        data, table = self._data, self._table
        fingerprint = Fingerprint().add(self.keys())
        if table.labels is not None:
            fingerprint.add(table.labels)
        notes = list(table.notes)
        if full := int((self._lengths == data.context_length).sum()):
            notes.append(
                f"{full:,} texts fill all {data.context_length} tokens of data.context_length; "
                "what does not fit is not read."
            )
        empty = sum(not text for text in table.texts)
        return Summary(
            samples=len(self),
            fingerprint=fingerprint.hex(),
            skipped=dict(table.skipped),
            class_counts=count_classes(data, table.labels),
            missing=({str(data.text): empty} if empty else {}) | count_unknown(data, table.labels),
            notes=notes,
            encoding=table.encoding,
        )
