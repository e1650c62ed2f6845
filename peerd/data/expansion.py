"""Limits on small files that stand for endless work: packed ones, and those of blank lines."""

import gzip
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

from peerd.errors import DataError, printable

FREELY_UNPACKED_BYTES = 64 * 2**20
MAX_EXPANSION = 200  # beyond those; real data gives 2 to 50, and a repeated line 230 to 1,000
MAX_BLANK_LINES = 2_000_000  # in a row; Excel can end a CSV file with a million
BLOCK_BYTES = 2**20

Line = TypeVar("Line")


def check_gzip(path: Path, file: IO[bytes]) -> None:
    """Unpack it once without parsing, which is many times faster, and go back to its start."""
    with gzip.GzipFile(fileobj=file) as unpacked:
        while unpacked.read(BLOCK_BYTES):
            _check_expansion(path, file.tell(), unpacked.tell(), "unpack it first")
    file.seek(0)


def check_zip(path: Path, entries: list[zipfile.ZipInfo], fix: str) -> None:
    # zipfile keeps to an entry's stated size only with these methods.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise DataError(f"{printable(str(path), 500)}: is not packed with Deflate; {fix}.")
    _check_expansion(path, path.stat().st_size, sum(e.file_size for e in entries), fix)


def _check_expansion(path: Path, packed: int, unpacked: int, fix: str) -> None:
    if unpacked > FREELY_UNPACKED_BYTES + MAX_EXPANSION * packed:
        raise DataError(
            f"{printable(str(path), 500)}: unpacks to more than the limit of {MAX_EXPANSION} "
            f"times its size; if it is the right file, {fix}."
        )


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
