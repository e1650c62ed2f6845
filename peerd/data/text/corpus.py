"""A site's text as a stream of bounded pieces and conversations, with an id from its content."""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from peerd.data.decoding import Dialect
from peerd.data.files import problem
from peerd.data.text import records
from peerd.data.text.conversations import BadRecord, Turn, interpret
from peerd.data.text.files import find_files, open_decoded
from peerd.errors import DataError, printable

PIECE_CHARACTERS = 2**15
MAX_NAMED_FIELDS = 20

# Tokenizers split before a space that follows a word, so a cut there changes no token.
# Text without spaces is cut at the end of a line.
CUTS = (re.compile(r".*\S(?= )", re.DOTALL), re.compile(r".*\S(?=\n)", re.DOTALL))


class Piece(NamedTuple):
    text: str
    opens_document: bool


class Conversation(NamedTuple):
    turns: list[Turn]
    place: str  # its file and line


Item = Piece | Conversation


@dataclass(frozen=True)
class CorpusSurvey:
    """What one pass over a corpus finds."""

    id: str  # the same for the same text, whatever its encoding, line endings or JSON form
    characters: int
    conversations: int
    has_documents: bool
    skipped: dict[str, int]
    encoding: str
    notes: list[str]


class Corpus:
    def __init__(
        self, path: Path, encoding: str | None = None, renamed: Mapping[str, str] = {}
    ) -> None:
        self.path, self._dialect, self._renamed = path, Dialect(encoding), renamed
        # Of the files read so far:
        self.encodings: set[str] = set()
        self._forms: set[str] = set()
        self._unread: set[str] = set()
        self.files, self.other_files = find_files(
            path, lambda file: records.is_corpus_file(file, renamed, self._dialect)
        )

    def items(self, skipped: Counter[str] | None = None) -> Iterator[Item]:
        skipped = Counter() if skipped is None else skipped
        for path in self.files:
            form = records.form_of(path, self._renamed)
            if form == "a table":
                with records.open_table(path, self._renamed, self._dialect) as sheet:
                    self.encodings |= {sheet.encoding.name} if sheet.encoding else set()
                    yield from self._meant(records.table_records(sheet, skipped), form, skipped)
                continue
            with open_decoded(path, self._dialect.encoding) as file:
                self.encodings.add(file.encoding)
                if form == "JSON":
                    yield from self._meant(records.json_records(file, path), form, skipped)
                else:
                    self._forms.add(form)
                    yield from pieces(file)

    def _meant(
        self, placed: Iterable[tuple[str, Any]], form: str, skipped: Counter[str]
    ) -> Iterator[Item]:
        for place, record in placed:
            if self._renamed and isinstance(record, dict):
                record = {records.usual_name(k, self._renamed): v for k, v in record.items()}
            try:
                meanings = interpret(record, self._unread)
            except BadRecord as error:
                raise problem(place, str(error)) from None
            for meant in meanings:
                kind = "documents" if isinstance(meant, str) else "conversations"
                self._forms.add(f"{kind} in {form}")
                if isinstance(meant, str):
                    yield from pieces(io.StringIO(meant))
                elif any(turn.is_scored for turn in meant):
                    yield Conversation(meant, place)
                elif any(turn.is_answer for turn in meant):
                    skipped["conversation marked as not to be learnt"] += 1
                else:
                    skipped["conversation without an answer"] += 1

    def _notes(self) -> list[str]:
        notes = [f"Read as {' and '.join(sorted(self._forms))}."]
        if unread := sorted(self._unread):
            names = ", ".join(f'"{printable(name, 30)}"' for name in unread[:MAX_NAMED_FIELDS])
            more = ", and more" * (len(unread) > MAX_NAMED_FIELDS)
            notes.append(f"These fields were not read: {names}{more}.")
        return notes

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
        if not characters and not conversations:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in (+skipped).items())
            raise DataError(
                f"{self.path} holds no text and no conversation with an answer to learn"
                f"{f' (skipped: {reasons})' if reasons else ''}; "
                "check the data path."
            )
        return CorpusSurvey(
            hasher.hexdigest(),
            characters,
            conversations,
            has_documents,
            dict(+skipped),
            ", ".join(sorted(self.encodings)),
            self._notes(),
        )


def texts_of(item: Item) -> list[str]:
    return [item.text] if isinstance(item, Piece) else [turn.text for turn in item.turns]


def canonical(item: Item) -> bytes:
    """The item's share of the corpus id. The separators are bytes that UTF-8 never uses."""
    if isinstance(item, Piece):
        return b"\xff" * item.opens_document + item.text.encode()
    parts = [b"\xfe"]
    for turn in item.turns:
        parts += [b"\xfd", f"{turn.role}:{turn.text}".encode()]
        if turn != Turn(turn.role, turn.text):
            parts += [b"\xfc", bytes([turn.learnt]), turn.calls.encode()]
            parts += [b"\xfc", turn.reasoning.encode()]
    return b"".join(parts)


def pieces(file: IO[str]) -> Iterator[Piece]:
    text, first = file.read(PIECE_CHARACTERS), True
    while text:
        more = file.read(PIECE_CHARACTERS)
        cuts = (match.end() for pattern in CUTS if more and (match := pattern.match(text)))
        cut = next(cuts, len(text))
        yield Piece(text[:cut], first)
        text, first = text[cut:] + more, False
