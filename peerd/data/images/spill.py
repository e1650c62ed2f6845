"""Keep decoded images on disk, so that memory does not grow with their number."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem


class Spilled(NamedTuple):
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class SpillFile:
    """It has no name, so no copy of the images outlives the process."""

    def __init__(self, cache: Path | None, expected_bytes: int = 0) -> None:
        # /tmp is often memory itself.
        self._folder = cache or Path(os.environ.get("TMPDIR", "/var/tmp"))
        self._size, self._expected = 0, expected_bytes
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < expected_bytes:
                raise self._no_room()
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError:
            raise self._no_room() from None
        weakref.finalize(self, self._file.close)

    def append(self, values: NDArray[Any]) -> Spilled:
        spilled = Spilled(self._size, values.dtype, values.shape)
        self._size += values.nbytes
        try:
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError:
            raise self._no_room() from None
        return spilled

    def read_into(self, target: NDArray[Any], offset: int) -> None:
        os.preadv(self._file.fileno(), [target.data], offset)

    def view(self, spilled: Spilled) -> NDArray[Any]:
        """Only the parts that are used are read, and they are let go with the view."""
        return np.memmap(self._file, spilled.dtype, "r", spilled.offset, spilled.shape)

    def _no_room(self) -> Exception:
        need = f"cannot take {max(self._size, self._expected) / 2**30:.1f} GiB of decoded images"
        return problem(self._folder, f"{need}; make it writable and free that much space")
