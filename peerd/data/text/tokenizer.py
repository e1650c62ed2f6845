"""The task's one tokenizer: where it comes from, and text to tokens and back. No torch here."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from peerd.data.hub import published_file
from peerd.data.text import vocabulary
from peerd.data.text.corpus import Corpus
from peerd.errors import ConfigError, printable
from peerd.task.language import GptModel, TextData
from peerd.task.schema import Task

MAX_TOKENIZER_BYTES = 64 * 2**20
MAX_HELD_TOKENS = 16  # held back while they end inside a character
REPLACEMENT = "\ufffd"

STARTS = (vocabulary.START, "<|begin_of_text|>", "<bos>", "<s>", "[CLS]")
ENDS = (vocabulary.END, "<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "[SEP]")

Tokens = NDArray[np.int32]


class Tokenizer:
    def __init__(self, raw: bytes, source: str) -> None:
        try:
            self.backend, self.trained_on = vocabulary.from_file(raw)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ConfigError(
                f"{source} is not a tokenizer ({printable(str(error), 80)}); "
                "make one with `peerd tokenizer train`."
            ) from None
        self.id = hashlib.sha256(raw).hexdigest()
        self.backend.no_truncation()
        self.backend.no_padding()
        if getattr(self.backend.model, "dropout", None):
            self.backend.model.dropout = None
        # Text that spells a special token stays text, so a user's turn cannot forge an answer.
        self.backend.encode_special_tokens = True
        if self.special(ENDS) is None:
            self.backend.add_special_tokens([vocabulary.END])
        self.end = self.special(ENDS) or 0
        start = self.special(STARTS)
        self.start = self.end if start is None else start
        self.size: int = max(self.backend.get_vocab().values()) + 1
        if self.size > vocabulary.MAX_VOCABULARY:
            raise ConfigError(
                f"{source} has over {vocabulary.MAX_VOCABULARY:,} tokens; choose a smaller one."
            )

    def special(self, names: Iterable[str]) -> int | None:
        """The id of the first of `names` that is a special token here."""
        added = self.backend.get_added_tokens_decoder().items()
        ids: dict[str, int] = {token.content: index for index, token in added if token.special}
        return next((ids[name] for name in names if name in ids), None)

    def encode(self, text: str) -> list[int]:
        return [int(token) for token in self.encode_all([text])[0]]

    def encode_all(self, texts: Sequence[str]) -> list[Tokens]:
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.backend.decode(tokens, skip_special_tokens=True))

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Decode tokens as they come, without ever splitting a character."""
        # Some decoders drop a leading space, so each token is decoded behind the one before.
        before: list[int] = list(after[-1:])
        held: list[int] = []

        def fresh() -> str:
            known = self.decode(before)
            if REPLACEMENT in known:
                return self.decode(held)
            return self.decode(before + held)[len(known) :]

        for token in tokens:
            held.append(token)
            text = fresh()
            if text and (not text.endswith(REPLACEMENT) or len(held) >= MAX_HELD_TOKENS):
                yield text
                before, held = held, []
        if text := fresh():
            yield text


class ByteTokenizer(Tokenizer):
    def __init__(self) -> None:
        super().__init__(vocabulary.to_file(vocabulary.bytes_backend(), None), "bytes")

    def encode_all(self, texts: Sequence[str]) -> list[Tokens]:
        return [np.frombuffer(text.encode(), np.uint8).astype(np.int32) for text in texts]


def tokenizer_name(task: Task) -> str:
    named = task.data.tokenizer if isinstance(task.data, TextData) else None
    return named or (task.model.pretrained if isinstance(task.model, GptModel) else None) or "bytes"


def tokenizer_file(task: Task, task_folder: Path, data: Path | None) -> bytes | None:
    """The file that the owner attaches to a task; None where it needs none."""
    name = tokenizer_name(task)
    if name == "bytes":
        return None
    if name == "characters":
        if data is None:
            raise ConfigError(
                'The "characters" tokenizer is made from the owner\'s text; '
                'pass --data, or set data.tokenizer to "bytes".'
            )
        return vocabulary.characters_file(Corpus(data))
    is_file = name.endswith(".json")
    path = task_folder / name if is_file else published_file(name, "tokenizer.json")
    raw = read_tokenizer(path)
    Tokenizer(raw, str(path))  # refused here, a bad file never reaches the members
    return raw


def load_tokenizer(task: Task, files: Mapping[str, Path], data: Path | None = None) -> Tokenizer:
    """The attached tokenizer, or else the one that the task names."""
    if "tokenizer" in files:
        return Tokenizer(read_tokenizer(files["tokenizer"]), str(files["tokenizer"]))
    name = tokenizer_name(task)
    # The task may be a stranger's, so a path in it is never followed at a member's site.
    if name.endswith(".json") or name.startswith("/"):
        raise ConfigError(
            f"The tokenizer of {name} is not attached to this task; "
            "its owner must publish it with `peerd create` or `peerd task publish`."
        )
    raw = tokenizer_file(task, Path(), data)
    return ByteTokenizer() if raw is None else Tokenizer(raw, name)


def read_tokenizer(path: Path) -> bytes:
    if not path.is_file():
        raise ConfigError(f"The tokenizer {path} is missing; make it with `peerd tokenizer train`.")
    if path.stat().st_size > MAX_TOKENIZER_BYTES:
        raise ConfigError(
            f"The tokenizer {path} is over {MAX_TOKENIZER_BYTES >> 20} MiB; choose a smaller one."
        )
    return path.read_bytes()
