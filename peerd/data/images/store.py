"""Keep decoded images where a batch is quick to gather: in memory or, if many, on disk."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import Fingerprint, problem
from peerd.data.images.pixels import Pixels
from peerd.task.data import ImageData

MEMORY_BYTES = 512 * 2**20


class PixelStore:
    def __init__(self, data: ImageData, capacity: int, cache: Path | None) -> None:
        self._shape = (data.channels, *data.size)
        self._stride = math.prod(self._shape)
        self._memory: Pixels | None = None
        self.count = 0
        self.fingerprint = Fingerprint()
        self._size = capacity * self._stride
        if self._size <= MEMORY_BYTES:
            self._memory = np.empty((capacity, *self._shape), np.uint8)
            return
        # /tmp is often memory itself.
        self._folder = cache or Path(os.environ.get("TMPDIR", "/var/tmp"))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < self._size:
                raise self._no_room()
            # It has no name, so no copy of the images outlives the process.
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError:
            raise self._no_room() from None
        weakref.finalize(self, self._file.close)

    def extend(self, images: Pixels) -> None:
        images = np.ascontiguousarray(images)
        self.fingerprint.add(images)
        if self._memory is not None:
            self._memory[self.count : self.count + len(images)] = images
        else:
            try:
                self._file.write(images.data)
                self._file.flush()
            except OSError:
                raise self._no_room() from None
        self.count += len(images)

    def gather(self, indices: NDArray[np.int64]) -> Pixels:
        if self._memory is not None:
            return self._memory[indices]
        images = np.empty((len(indices), *self._shape), np.uint8)
        for image, index in zip(images, indices.tolist(), strict=True):
            os.preadv(self._file.fileno(), [image.data], index * self._stride)
        return images

    def _no_room(self) -> Exception:
        need = f"cannot take {self._size / 2**30:.1f} GiB of decoded images"
        return problem(self._folder, f"{need}; make it writable and free that much space")


@dataclass(frozen=True)
class ImageSet:
    pixels: PixelStore
    labels: NDArray[Any] | None  # class numbers, or values for regression
    names: Sequence[str] | None = None  # arrays have none
    skipped: Mapping[str, int] = field(default_factory=dict)

    def fingerprint(self) -> str:
        whole = Fingerprint().add(np.frombuffer(self.pixels.fingerprint.hex().encode(), np.uint8))
        return (whole if self.labels is None else whole.add(self.labels)).hex()
