"""Find a corpus's files, and open each in the encoding that it was saved in."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from peerd.data.decoding import REMEDY, FileEncoding, file_encoding
from peerd.data.files import check_gzip
from peerd.errors import DataError

NOTES = ("README", "LICENSE", "LICENCE")  # about a corpus, not part of it
BLOCK_BYTES = 2**20


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(path: Path, is_readable: Callable[[Path], bool]) -> tuple[list[Path], int]:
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
    named = (file for file in found if file.is_file() and file.stem.upper() not in NOTES)
    files = sorted(filter(is_readable, named))
    if not files:
        raise DataError(
            f"{path} has no .txt, .md, .json or .jsonl file and no table of conversations; "
            "check the data path."
        )
    return files, len(found) - len(files)


def refuse_folder(error: OSError) -> None:
    raise DataError(f"Cannot list {error.filename} ({error.strerror}); check its permissions.")


@contextmanager
def open_decoded(path: Path, stated: str | None = None) -> Iterator[io.TextIOWrapper]:
    """The file as text, with every kind of line ending turned into a line feed."""
    try:
        with path.open("rb") as file:
            raw: IO[bytes] = file
            if path.suffix.lower() == ".gz":
                check_gzip(path, file)
                raw = cast(IO[bytes], gzip.GzipFile(fileobj=file))
            encoding = checked_encoding(raw, path, stated).name
            raw.seek(0)
            text = io.TextIOWrapper(raw, encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{path} is not a whole gzip file; copy or compress it again.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path} ({error.strerror}); check its permissions.") from None


def checked_encoding(raw: IO[bytes], path: Path, stated: str | None) -> FileEncoding:
    """A model would learn garbled text without complaint, so any doubt is a refusal."""
    encoding = file_encoding(raw, stated)
    if bad_line := first_bad_line(raw, encoding.name):
        raise DataError(f"{path}, line {bad_line}: this is binary or badly encoded; {REMEDY}.")
    if encoding.doubtful:
        raise DataError(f"{path}: {encoding.note}.")
    return encoding


def first_bad_line(raw: IO[bytes], encoding: str) -> int | None:
    """The first line that does not decode or holds a NUL."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    while True:
        block = raw.read(BLOCK_BYTES)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(encoding, "replace") + "\0"
        good, bad, _ = text.partition("\0")
        line += good.count("\n")
        if bad or not block:
            return line if bad else None
