"""Open a data file, compressed or not, and put what goes wrong into a sentence.

There are limits on small files that stand for endless work: packed ones, and those of blank lines.
"""

import gzip
import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from peerd.errors import DataError, printable

MAX_FILE_BYTES = 64 * 2**30
MAX_SAMPLES = 200_000_000

ZIP_MAGIC = b"PK\x03\x04"

FREELY_UNPACKED_BYTES = 64 * 2**20
MAX_EXPANSION = 200  # beyond those; real data gives 2 to 50, and a repeated line 230 to 1,000
MAX_BLANK_LINES = 2_000_000  # in a row; Excel can end a CSV file with a million
BLOCK_BYTES = 2**20

Line = TypeVar("Line")


def problem(place: object, sentence: str) -> DataError:
    return DataError(f"{printable(str(place), 500)}: {printable(sentence, 700)}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame `path` for any failure to read or unpack."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
        raise problem(path, "the archive is damaged or cut short; copy it again") from None
    except FileNotFoundError as error:
        raise problem(error.filename or path, "no such file or folder; check the path") from None
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        sentence = f"cannot be read ({reason}); check the path and its permissions"
        raise problem(error.filename or path, sentence) from None


@contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedReader]:
    """The bytes of a file, gunzipped if need be. Content decides, as names often lie."""
    with reading(path):
        if path.is_dir():
            raise problem(path, "is a folder; give the path of the data file in it")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large(path)
        with path.open("rb") as file:
            if file.peek(2).startswith(b"\x1f\x8b"):
                if file.seekable():  # a pipe can be read only once
                    check_gzip(path, file)
                yield io.BufferedReader(gzip.GzipFile(fileobj=file))
            else:
                yield file


def too_large(place: object) -> DataError:
    limit = f"{MAX_FILE_BYTES >> 30} GiB or {MAX_SAMPLES:,} samples"
    return problem(place, f"holds more than the limit of {limit}; use a part of it")


class Fingerprint:
    """A digest of parsed values, the same however the file was saved."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, values: NDArray[Any]) -> "Fingerprint":
        little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        self._hash.update(little_endian.reshape(-1).view(np.uint8).data)
        return self

    def hex(self) -> str:
        return self._hash.hexdigest()


def check_gzip(path: Path, file: IO[bytes]) -> None:
    """Unpack it once without parsing, which is many times faster, and go back to its start."""
    with gzip.GzipFile(fileobj=file) as unpacked:
        while unpacked.read(BLOCK_BYTES):
            check_expansion(path, file.tell(), unpacked.tell(), "unpack it first")
    file.seek(0)


def check_zip(path: Path, entries: list[zipfile.ZipInfo], fix: str) -> None:
    # zipfile keeps to an entry's stated size only with these methods.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise problem(path, f"is not packed with Deflate; {fix}")
    check_expansion(path, path.stat().st_size, sum(e.file_size for e in entries), fix)


def check_expansion(path: Path, packed: int, unpacked: int, fix: str) -> None:
    if unpacked > FREELY_UNPACKED_BYTES + MAX_EXPANSION * packed:
        limit = f"the limit of {MAX_EXPANSION} times its size"
        raise problem(path, f"unpacks to more than {limit}; if it is the right file, {fix}")


def without_blanks(
    place: object, lines: Iterable[tuple[int, Line]], filled: Callable[[Line], object]
) -> Iterator[tuple[int, Line]]:
    """The numbered lines that are filled."""
    last = 0
    for numbered in lines:
        if filled(numbered[1]):
            last = numbered[0]
            yield numbered
        elif numbered[0] - last > MAX_BLANK_LINES:
            raise DataError(
                f"{printable(str(place), 500)}, line {last + 1}: more blank lines follow than "
                f"the limit of {MAX_BLANK_LINES:,}; delete them."
            )
