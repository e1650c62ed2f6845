"""Tokenise a corpus once, into a file that is mapped rather than read.

The file is little-endian int32. A token that the loss leaves out is stored as ~token.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from peerd.data.text.chat import ChatFormat
from peerd.data.text.corpus import Corpus, Item, Piece, canonical, texts_of
from peerd.data.text.tokenizer import Tokenizer, Tokens
from peerd.errors import DataError
from peerd.store.files import hand_over, make_folder

FORMAT_VERSION = 1
KEPT_CORPORA = 4
BATCH_CHARACTERS = 2**19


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
    chat = ChatFormat(tokenizer)
    hasher = hashlib.sha256()
    separator = ~tokenizer.start  # lets the first token be predicted too
    for batch in batches(corpus.items()):
        encoded = iter(tokenizer.encode_all([text for item in batch for text in texts_of(item)]))
        for item in batch:
            hasher.update(canonical(item))
            if isinstance(item, Piece):
                tokens = next(encoded)
                if item.opens_document:
                    tokens = np.insert(tokens, 0, separator)
            else:
                tokens = chat.marked(item, [next(encoded) for _ in item])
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
