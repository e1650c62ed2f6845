"""Cut a corpus's tokens into packed windows, so that each scored token is in exactly one.

A corpus is tokenised once, into a file that is mapped rather than read. The file is little-endian
int32. A token that the loss leaves out is stored as ~token. Conversations that may not
share a window stand between two of `BOUNDARY`.
"""

import contextlib
import copy
import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
import torch

from peerd.data.examples import IGNORED, Batch, Examples, Indices, Site, Summary
from peerd.data.files import problem
from peerd.data.text.conversations import BadRecord
from peerd.data.text.corpus import Corpus, CorpusSurvey, Item, Piece, canonical, texts_of
from peerd.data.text.tokenizer import Tokenizer, Tokens, load_tokenizer, unmarked
from peerd.errors import DataError
from peerd.store.files import hand_over, make_folder
from peerd.task.language import TextData
from peerd.task.schema import Task

SCAN_TOKENS = 2**22
BOUNDARY = -(2**31)  # no token, scored or not

FORMAT_VERSION = 2
KEPT_CORPORA = 4
BATCH_CHARACTERS = 2**19


def open_windows(task: Task, path: Path, site: Site) -> "Windows":
    assert isinstance(task.data, TextData)
    corpus = Corpus(path, site.encoding, site.columns)
    survey = corpus.survey()
    tokenizer = load_tokenizer(task, site.files, path, site.model_folders)
    tokens = cached_tokens(corpus, survey.id, tokenizer, site.cache)
    kind = (
        SeparateWindows if survey.conversations and not tokenizer.chat_format().packs else Windows
    )
    windows = kind(np.asarray(tokens), task.data.context_length, tokenizer, survey)
    if not len(windows):
        raise DataError(f"The task's tokenizer finds no token in {path}; check the data path.")
    return windows


class Windows(Examples):
    """Window i predicts the tokens after spans[i, 0], up to and including spans[i, 1]."""

    def __init__(
        self, tokens: Tokens, length: int, tokenizer: Tokenizer, survey: CorpusSurvey
    ) -> None:
        self.tokens, self.length, self.survey = tokens, length, survey
        self.vocabulary, self._start_token = tokenizer.size, tokenizer.start
        if survey.conversations:
            self.spans = _as_array(self._conversation_spans())
        else:
            starts = np.arange(0, len(tokens) - 1, length)
            self.spans = np.stack([starts, np.minimum(starts + length, len(tokens) - 1)], axis=1)

    def _conversation_spans(self) -> Iterator[tuple[int, int]]:
        return conversation_spans(self.tokens, self.length, self._start_token)

    def _conversations(self) -> Iterator[tuple[int, int]]:
        """Where each opens, and where it is over."""
        return pairwise([*_places(self.tokens, ~self._start_token).tolist(), len(self.tokens)])

    def __len__(self) -> int:
        return len(self.spans)

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        shifts, windows = np.divmod(indices, len(self))
        starts, ends = self.spans[windows].T
        places = np.maximum(starts - shifts, 0)[:, None] + np.arange(self.length + 1)
        marked = self.tokens[np.minimum(places, ends[:, None])]
        scored = (marked >= 0) & (places <= ends[:, None])
        inputs, targets = unmarked(marked[:, :-1]), np.where(scored, marked, IGNORED)[:, 1:]
        return Batch(*(torch.from_numpy(part.astype(np.int64)) for part in (inputs, targets)))

    def summary(self) -> Summary:
        survey = self.survey
        return Summary(
            len(self), survey.id, survey.skipped, notes=survey.notes, encoding=survey.encoding
        )

    def as_records(self) -> "Windows":
        if not self.survey.conversations:
            return self
        if self.survey.has_documents:
            raise DataError(
                "The data mixes conversations with plain text, and privacy per record needs one "
                "kind of record; keep only one of them at this site."
            )
        records = copy.copy(self)
        records.spans = _as_array(separate_spans(self.tokens, self.length, self._conversations()))
        return records

    def split(self, validation: float, memory: Path | None = None) -> tuple[Indices, Indices]:
        """The tail is held out: a window's neighbours say much about it."""
        everything = np.arange(len(self))
        trained = len(self) - int(len(self) * validation)
        return everything[:trained], everything[trained:]

    def epoch(self, indices: Indices, shuffle: np.random.Generator) -> Indices:
        """Plain text is cut at new places in each epoch, so no token is always short of context.

        Index i + k * len(self) is window i moved k tokens back, away from the held-out tail.
        """
        shift = 0 if self.survey.conversations else int(shuffle.integers(self.length))
        return super().epoch(indices, shuffle) + shift * len(self)


class SeparateWindows(Windows):
    """No conversation shares a window with another, and a batch is as long as its longest."""

    def _conversations(self) -> Iterator[tuple[int, int]]:
        edges = pairwise([-1, *_places(self.tokens, BOUNDARY).tolist(), len(self.tokens)])
        return ((before + 1, after) for before, after in edges if after > before + 2)

    def _conversation_spans(self) -> Iterator[tuple[int, int]]:
        for opening, after in self._conversations():
            for start in range(opening, after - 1, self.length):
                end = min(start + self.length, after - 1)
                if self.tokens[start + 1 : end + 1].max() >= 0:
                    yield start, end

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        longest = int(np.diff(self.spans[indices]).max())
        return Batch(*(part[:, :longest] for part in super().batch(indices)))

    def summary(self) -> Summary:
        summary = super().summary()
        if cut := sum(
            after - opening > self.length + 1 for opening, after in self._conversations()
        ):
            note = (
                f"{cut:,} conversations are longer than the {self.length:,} tokens of "
                "data.context_length, so their later parts are learnt without their beginning."
            )
            return dataclasses.replace(summary, notes=[*summary.notes, note])
        return summary


def conversation_spans(tokens: Tokens, length: int, start_token: int) -> Iterator[tuple[int, int]]:
    """Fill each window with whole conversations. Only one that is longer than a window is cut."""
    start, last, openings = 0, len(tokens) - 1, _places(tokens, ~start_token)
    while start < last:
        end = min(start + length, last)
        opening = int(openings[np.searchsorted(openings, end, "right") - 1])
        if start < opening and end < last:
            end = opening
        if tokens[start + 1 : end + 1].max() >= 0:  # a long question alone teaches nothing
            yield start, end
        start = end


def separate_spans(
    tokens: Tokens, length: int, conversations: Iterable[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """One window for each conversation. A longer one is cut down to the start of its answer."""
    for opening, after in conversations:
        answer = opening + int(np.argmax(tokens[opening:after] >= 0))
        end = min(max(opening + length, answer + length // 2), after - 1)
        yield max(opening, end - length), end


def _places(tokens: Tokens, mark: int) -> Indices:
    return np.concatenate(
        [
            np.flatnonzero(tokens[block : block + SCAN_TOKENS] == mark) + block
            for block in range(0, len(tokens), SCAN_TOKENS)
        ]
    )


def _as_array(spans: Iterator[tuple[int, int]]) -> Indices:
    return np.fromiter(spans, np.dtype((np.int64, 2)))


def cached_tokens(corpus: Corpus, data_id: str, tokenizer: Tokenizer, cache: Path | None) -> Tokens:
    if cache is None:
        with tempfile.TemporaryFile() as file:
            write_tokens(corpus, data_id, tokenizer, file)
            return np.memmap(file, "<i4", "r")
    path = make_folder(cache) / f"v{FORMAT_VERSION}-{tokenizer.id[:32]}-{data_id[:32]}.tokens"
    if not path.is_file():
        with tempfile.NamedTemporaryFile(dir=cache, suffix=".tokens") as draft:
            write_tokens(corpus, data_id, tokenizer, draft)
            os.fsync(draft.fileno())
            hand_over(Path(draft.name))
            with contextlib.suppress(FileExistsError):  # another process was faster
                os.link(draft.name, path)
    tokens = np.memmap(path, "<i4", "r")
    path.touch()
    forget_old_corpora(cache)
    return tokens


def forget_old_corpora(cache: Path) -> None:
    """Also removes the drafts of killed processes. A file stays usable while it is mapped."""
    with contextlib.suppress(FileNotFoundError):
        by_last_use = sorted(cache.glob("*.tokens"), key=lambda path: path.stat().st_mtime_ns)
        for path in by_last_use[:-KEPT_CORPORA]:
            path.unlink()


def write_tokens(corpus: Corpus, data_id: str, tokenizer: Tokenizer, file: IO[bytes]) -> None:
    """Conversations open with the start token. Documents are joined by the end token."""
    chat = tokenizer.chat_format()
    hasher = hashlib.sha256()
    separator = ~tokenizer.start  # lets the first token be predicted too
    for batch in batches(corpus.items()):
        encoded = iter(
            tokenizer.encode_all([item.text for item in batch if isinstance(item, Piece)])
        )
        for item in batch:
            hasher.update(canonical(item))
            if isinstance(item, Piece):
                tokens = next(encoded)
                if item.opens_document:
                    tokens = np.insert(tokens, 0, separator)
            else:
                try:
                    tokens = chat.marked(item.turns)
                except BadRecord as error:
                    raise problem(item.place, str(error)) from None
                if not chat.packs:
                    tokens = np.pad(tokens, 1, constant_values=BOUNDARY)
            file.write(tokens.astype("<i4").tobytes())
            separator = tokenizer.end
    file.flush()
    if hasher.hexdigest() != data_id:
        raise DataError(f"{corpus.path} changed while it was read; try again once it is complete.")


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    characters = 0
    for item in items:
        batch.append(item)
        characters += sum(map(len, texts_of(item)))
        if characters >= BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
