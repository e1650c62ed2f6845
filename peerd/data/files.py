"""Open a data file, compressed or not, and put what goes wrong into a sentence."""

import gzip
import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.expansion import check_gzip
from peerd.errors import DataError, printable

MAX_FILE_BYTES = 64 * 2**30
MAX_SAMPLES = 200_000_000

ZIP_MAGIC = b"PK\x03\x04"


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
