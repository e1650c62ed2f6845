"""The task's one tokenizer: where it comes from, and text to tokens and back. No torch here.

It also makes tokenizers (bytes, characters, byte-level BPE) and the file that holds one, and lays a
conversation out in tokens, for training and for generation alike.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, pre_tokenizers, trainers

from peerd.data.base_model import BaseModel, Folders
from peerd.data.hub import published_file
from peerd.data.text.conversations import Turn, spelled_out
from peerd.data.text.corpus import Corpus
from peerd.errors import ConfigError, printable
from peerd.task.language import GptModel, TextData
from peerd.task.schema import Task
from peerd.task.transformers import TransformersModel

FILE_VERSION = 1

START, END, PADDING = "<|start|>", "<|end|>", "<|padding|>"
TURN_TOKENS = {role: (f"<|{role}|>", f"<|/{role}|>") for role in ("system", "user", "assistant")}
SPECIAL_TOKENS = [START, END, PADDING, *(token for pair in TURN_TOKENS.values() for token in pair)]

MIN_VOCABULARY = 256 + len(SPECIAL_TOKENS)
MAX_VOCABULARY = 2**20

MAX_TOKENIZER_BYTES = 64 * 2**20
MAX_HELD_TOKENS = 16  # held back while they end inside a character
REPLACEMENT = "\ufffd"

STARTS = (START, "<|begin_of_text|>", "<bos>", "<s>", "[CLS]")
ENDS = (END, "<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "[SEP]")

Tokens = NDArray[np.int32]


def bytes_backend() -> Any:
    """A byte-level tokenizer without merges, in which a byte's id is its value."""
    alphabet = set(pre_tokenizers.ByteLevel.alphabet())
    # A byte that is not its own letter stands as the next letter from U+0100 on.
    stand_ins = iter(sorted(letter for letter in alphabet if ord(letter) > 255))
    letters = [chr(byte) if chr(byte) in alphabet else next(stand_ins) for byte in range(256)]
    backend = byte_level(models.BPE({letter: byte for byte, letter in enumerate(letters)}, []))
    backend.add_special_tokens(SPECIAL_TOKENS)
    return backend


def byte_level(model: Any) -> Any:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return backend


def characters_file(corpus: Corpus) -> bytes:
    """One token for each character of the corpus. Any other is spelled in bytes."""
    trained_on = corpus.survey().id
    seen: set[str] = set()
    for text in corpus.texts():
        seen.update(text)
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(seen)
    ids = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(models.BPE(ids, [], byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    backend.add_special_tokens(SPECIAL_TOKENS)
    return to_file(backend, trained_on)


def bpe_file(
    corpus: Corpus,
    size: int,
    on_read: Callable[[float], None] = lambda share: None,
    *,
    show_merges: bool = False,
) -> bytes:
    """Train byte-level BPE. `on_read` hears what share of the corpus has been counted."""
    survey = corpus.survey()

    def texts() -> Iterator[str]:
        read = 0
        for text in corpus.texts():
            yield text
            read += len(text)
            on_read(read / survey.characters)

    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,  # what occurs once saves nothing, and is likeliest to be a secret
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=show_merges,
    )
    backend = byte_level(models.BPE())
    backend.train_from_iterator(texts(), trainer)
    return to_file(backend, survey.id)


def to_file(backend: Any, trained_on: str | None) -> bytes:
    content = {
        "peerd_tokenizer": FILE_VERSION,
        "trained_on": trained_on,
        "tokenizer": json.loads(backend.to_str()),
    }
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()


def from_file(raw: bytes) -> tuple[Any, str | None]:
    """The backend and its training data's id, from our file or a plain tokenizer.json."""
    content = json.loads(raw)
    if "peerd_tokenizer" not in content:
        return tokenizers.Tokenizer.from_str(json.dumps(content)), None
    if content["peerd_tokenizer"] != FILE_VERSION:
        raise ValueError("a newer peerd wrote it")
    return tokenizers.Tokenizer.from_str(json.dumps(content["tokenizer"])), content["trained_on"]


class Tokenizer:
    def __init__(self, raw: bytes, source: str) -> None:
        try:
            self.backend, self.trained_on = from_file(raw)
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
            self.backend.add_special_tokens([END])
        self.end = self.special(ENDS) or 0
        start = self.special(STARTS)
        self.start = self.end if start is None else start
        self.size: int = max(self.backend.get_vocab().values()) + 1
        if self.size > MAX_VOCABULARY:
            raise ConfigError(f"{source} has over {MAX_VOCABULARY:,} tokens; choose a smaller one.")

    def special(self, names: Iterable[str]) -> int | None:
        """The id of the first of `names` that is a special token here."""
        added = self.backend.get_added_tokens_decoder().items()
        ids: dict[str, int] = {token.content: index for index, token in added if token.special}
        return next((ids[name] for name in names if name in ids), None)

    def encode(self, text: str) -> list[int]:
        return [int(token) for token in self.encode_all([text])[0]]

    def opening(self, text: str) -> list[int]:
        """The tokens of a text that is to be continued."""
        return self.encode(text) or [self.start]

    def chat_format(self) -> "ChatFormat":
        return ChatFormat(self)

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
        super().__init__(to_file(bytes_backend(), None), "bytes")

    def encode_all(self, texts: Sequence[str]) -> list[Tokens]:
        return [np.frombuffer(text.encode(), np.uint8).astype(np.int32) for text in texts]


def tokenizer_name(task: Task) -> str:
    named = task.data.tokenizer if isinstance(task.data, TextData) else None
    return named or (task.model.pretrained if isinstance(task.model, GptModel) else None) or "bytes"


def tokenizer_file(
    task: Task, task_folder: Path, data: Path | None, encoding: str | None = None
) -> bytes | None:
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
        return characters_file(Corpus(data, encoding))
    is_file = name.endswith(".json")
    path = task_folder / name if is_file else published_file(name, "tokenizer.json")
    raw = read_tokenizer(path)
    Tokenizer(raw, str(path))  # refused here, a bad file never reaches the members
    return raw


def base_model(task: Task, files: Mapping[str, Path], folders: Folders) -> BaseModel:
    assert isinstance(task.model, TransformersModel)
    return BaseModel(task.model.pretrained, files, folders)


def load_tokenizer(
    task: Task, files: Mapping[str, Path], data: Path | None = None, folders: Mapping[str, str] = {}
) -> Tokenizer:
    """The published model's own, or the attached tokenizer, or else the one that the task names."""
    if isinstance(task.model, TransformersModel):
        from peerd.data.text.templates import ModelTokenizer

        return ModelTokenizer(base_model(task, files, folders))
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


class ChatFormat:
    """Turn tokens where the vocabulary has them, and words where it has not.

    Adding tokens to a pretrained vocabulary would need new embedding rows, which stay
    meaningless under LoRA or last-layer tuning, since those freeze the embedding.
    """

    packs = True  # whether several conversations may share a window

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.opening: dict[str, list[int]] = {}
        self.closing: dict[str, list[int]] = {}
        for role, names in TURN_TOKENS.items():
            opening, closing = (tokenizer.special([name]) for name in names)
            if opening is not None and closing is not None:
                self.opening[role], self.closing[role] = [opening], [closing]
            else:
                self.opening[role] = tokenizer.encode(f"{role.title()}:\n")
                answers = role == "assistant"
                self.closing[role] = [tokenizer.end] if answers else tokenizer.encode("\n")
        self.stops = {tokenizer.end, *self.closing["assistant"]}

    def marked(self, turns: Sequence[Turn]) -> Tokens:
        """The conversation's tokens, with those that the loss leaves out stored as ~token."""
        turns, parts = spelled_out(turns), [~np.array([self.tokenizer.start], np.int32)]
        texts = self.tokenizer.encode_all([turn.text for turn in turns])
        for turn, text in zip(turns, texts, strict=True):
            body = np.concatenate([text, self.closing[turn.role]], dtype=np.int32, casting="unsafe")
            parts += [~np.array(self.opening[turn.role], np.int32)]
            parts += [body if turn.is_scored else ~body]
        return np.concatenate(parts)

    def prompt(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens after which the assistant's next answer begins."""
        return [int(token) for token in unmarked(self.marked(turns))] + self.opening["assistant"]


def unmarked(tokens: Tokens) -> Tokens:
    return np.maximum(tokens, ~tokens)
