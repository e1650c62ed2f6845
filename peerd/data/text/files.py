"""Find a corpus's files, and open each in the encoding that it was saved in."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from peerd.data.expansion import check_gzip
from peerd.errors import DataError

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst", ".raw", ".tokens")
RECORD_SUFFIXES = (".json", ".jsonl", ".ndjson")
NOTES = ("README", "LICENSE", "LICENCE")  # about a corpus, not part of it
BLOCK_BYTES = 2**20

BYTE_ORDER_MARKS = {  # UTF-32's marks come first, because one of them starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(path: Path) -> tuple[list[Path], int]:
    """The files to read, in an order that is the same everywhere, and how many are left out."""
    if path.is_file():
        return [path], 0
    if not path.is_dir():
        raise DataError(f"{path} is not a file or folder; check the data path.")
    found: list[Path] = []
    visited: set[str] = set()
    for folder, subfolders, names in os.walk(path, onerror=refuse_folder, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # a link that leads back, or a second one
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    files = sorted(filter(is_corpus_file, found))
    if not files:
        raise DataError(f"{path} has no .txt, .md, .json or .jsonl file; check the data path.")
    return files, len(found) - len(files)


def is_corpus_file(path: Path) -> bool:
    readable = suffix(path) in TEXT_SUFFIXES + RECORD_SUFFIXES and path.is_file()
    return readable and path.stem.upper() not in NOTES


def refuse_folder(error: OSError) -> None:
    raise DataError(f"Cannot list {error.filename} ({error.strerror}); check its permissions.")


@contextmanager
def open_decoded(path: Path) -> Iterator[IO[str]]:
    """The file as text, with every kind of line ending turned into a line feed."""
    try:
        with path.open("rb") as file:
            raw: IO[bytes] = file
            if path.suffix.lower() == ".gz":
                check_gzip(path, file)
                raw = cast(IO[bytes], gzip.GzipFile(fileobj=file))
            encoding = detect_encoding(raw, path)
            raw.seek(0)
            yield io.TextIOWrapper(raw, encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{path} is not a whole gzip file; copy or compress it again.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path} ({error.strerror}); check its permissions.") from None


def detect_encoding(raw: IO[bytes], path: Path) -> str:
    encoding = marked_encoding(raw.read(4096))
    bad_line, all_ascii = first_bad_line(raw, encoding or "utf-8")
    # After a valid UTF-8 sequence, a bad one means damage, which Windows-1252 would only hide.
    if bad_line and encoding is None and (all_ascii or is_utf8_by_chance(raw)):
        encoding = "cp1252"
        bad_line, _ = first_bad_line(raw, encoding)
    if bad_line:
        raise DataError(
            f"{path}, line {bad_line}: this is binary or badly encoded; save it as UTF-8 text."
        )
    return encoding or "utf-8"


def is_utf8_by_chance(raw: IO[bytes]) -> bool:
    """Pairs of Windows-1252 such as "ß…" are valid UTF-8, but rare, and then not Western text."""
    raw.seek(0)
    sample = next((b for b in iter(lambda: raw.read(BLOCK_BYTES), b"") if not b.isascii()), b"")
    text = sample.decode("utf-8", "surrogateescape")
    invalid = len(re.findall("[\udc80-\udcff]", text))
    valid = len(re.findall("[^\0-\x7f]", text)) - invalid
    return invalid >= valid and not re.search("[\xa0-\xff\u2000-\u206f]", text)


def marked_encoding(opening: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if opening.startswith(mark):
            return encoding
    # UTF-16 without a mark has a zero beside each space and Latin letter, always on one side.
    even, odd = opening[0::2].count(0), opening[1::2].count(0)
    if max(even, odd) > len(opening) / 32 + 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def first_bad_line(raw: IO[bytes], encoding: str) -> tuple[int | None, bool]:
    """The first line that does not decode or holds a NUL, and whether all before it is ASCII."""
    raw.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    line, all_ascii = 1, True
    while True:
        block = raw.read(BLOCK_BYTES)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(encoding, "replace") + "\0"
        good, bad, _ = text.partition("\0")
        line += good.count("\n")
        all_ascii &= good.isascii()
        if bad or not block:
            return line if bad else None, all_ascii
