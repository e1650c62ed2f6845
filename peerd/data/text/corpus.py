"""A site's text as a stream of bounded pieces and conversations, with an id from its content."""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from peerd.data.text.files import (
    RECORD_SUFFIXES,
    Turn,
    find_files,
    open_decoded,
    read_records,
    suffix,
)
from peerd.errors import DataError

PIECE_CHARACTERS = 2**15

# Tokenizers split before a space that follows a word, so a cut there changes no token.
# Text without spaces is cut at the end of a line.
CUTS = (re.compile(r".*\S(?= )", re.DOTALL), re.compile(r".*\S(?=\n)", re.DOTALL))


class Piece(NamedTuple):
    text: str
    opens_document: bool


Item = Piece | list[Turn]


@dataclass(frozen=True)
class CorpusSurvey:
    """What one pass over a corpus finds."""

    id: str  # the same for the same text, whatever its encoding, line endings or JSON form
    characters: int
    conversations: int
    has_documents: bool
    skipped: dict[str, int]
    encoding: str


class Corpus:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._stated = path, encoding
        self.encodings: set[str] = set()  # of the files read so far
        self.files, self.other_files = find_files(path)

    def items(self, skipped: Counter[str] | None = None) -> Iterator[Item]:
        skipped = Counter() if skipped is None else skipped
        for path in self.files:
            with open_decoded(path, self._stated) as file:
                self.encodings.add(file.encoding)
                if suffix(path) not in RECORD_SUFFIXES:
                    yield from pieces(file)
                    continue
                for record in read_records(file, path):
                    if isinstance(record, str):
                        yield from pieces(io.StringIO(record))
                    elif any(role == "assistant" and text for role, text in record):
                        yield record
                    else:
                        skipped["conversation without an answer"] += 1

    def texts(self) -> Iterator[str]:
        for item in self.items():
            yield from texts_of(item)

    def survey(self) -> CorpusSurvey:
        skipped = Counter({"readme, licence or file of another kind": self.other_files})
        hasher = hashlib.sha256()
        characters, conversations, has_documents = 0, 0, False
        for item in self.items(skipped):
            hasher.update(canonical(item))
            characters += sum(map(len, texts_of(item)))
            conversations += not isinstance(item, Piece)
            has_documents |= isinstance(item, Piece)
        if not characters:
            raise DataError(
                f"{self.path} holds no text and no conversation with an answer; "
                "check the data path."
            )
        return CorpusSurvey(
            hasher.hexdigest(),
            characters,
            conversations,
            has_documents,
            dict(+skipped),
            ", ".join(sorted(self.encodings)),
        )


def texts_of(item: Item) -> list[str]:
    return [item.text] if isinstance(item, Piece) else [turn.text for turn in item]


def canonical(item: Item) -> bytes:
    """The item's share of the corpus id. The separators are bytes that UTF-8 never uses."""
    if isinstance(item, Piece):
        return b"\xff" * item.opens_document + item.text.encode()
    return b"\xfe" + b"".join(b"\xfd" + f"{role}:{text}".encode() for role, text in item)


def pieces(file: IO[str]) -> Iterator[Piece]:
    text, first = file.read(PIECE_CHARACTERS), True
    while text:
        more = file.read(PIECE_CHARACTERS)
        cuts = (match.end() for pattern in CUTS if more and (match := pattern.match(text)))
        cut = next(cuts, len(text))
        yield Piece(text[:cut], first)
        text, first = text[cut:] + more, False
