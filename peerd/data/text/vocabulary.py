"""Make tokenizers (bytes, characters, byte-level BPE), and the file that holds one."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from peerd.data.text.corpus import Corpus

FILE_VERSION = 1

START, END, PADDING = "<|start|>", "<|end|>", "<|padding|>"
TURN_TOKENS = {role: (f"<|{role}|>", f"<|/{role}|>") for role in ("system", "user", "assistant")}
SPECIAL_TOKENS = [START, END, PADDING, *(token for pair in TURN_TOKENS.values() for token in pair)]

MIN_VOCABULARY = 256 + len(SPECIAL_TOKENS)
MAX_VOCABULARY = 2**20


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
