"""Turn decoded images into a model's inputs: float32 from 0 (black) to 1 (white).

Random changes are made to a whole batch of training images, (B, C, H, W) or (B, C, x, y, z).
"""

from collections.abc import Collection

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from peerd.data.examples import Batch, Indices, LabelledExamples, Summary
from peerd.data.images.account import FileAccount
from peerd.data.images.finder import without_group
from peerd.data.images.pixels import FAINT, ImageSet, Pixels
from peerd.data.labels import count_classes, count_unknown
from peerd.data.splits import Keys
from peerd.task.data import ImageData


class ImageExamples(LabelledExamples):
    def __init__(self, data: ImageData, images: ImageSet) -> None:
        super().__init__(data, images.labels, groups=images.groups)
        self.by_hash = images.by_hash
        self._data, self._images = data, images

    def __len__(self) -> int:
        return self._images.pixels.count

    def name(self, index: int) -> str:
        return self._images.names[index] if self._images.names else super().name(index)

    def keys(self) -> Keys:
        return self._images.pixels.keys

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        pixels = self._images.pixels.gather(indices)
        if augment is not None:
            pixels = augmented(pixels, self._data.augment, augment)
        inputs = np.divide(
            pixels, np.float32(np.iinfo(pixels.dtype).max), dtype=np.float32, order="C"
        )
        return Batch(torch.from_numpy(inputs), self.batch_labels(indices))

    def summary(self) -> Summary:
        account, pixels = self._images.account, self._images.pixels
        names = self._images.names or [f"image {number + 1}" for number in range(len(self))]
        found = FileAccount()
        found.remark(FAINT[0], [names[at] for at in pixels.faint], FAINT[1])
        if self.labels is not None:
            found.note_repeats(pixels.keys, self.labels, names)
        return Summary(
            samples=len(self),
            fingerprint=self._images.fingerprint(),
            skipped=account.skipped,
            missing=without_group(self._data.group, self.groups)
            | count_unknown(self._data, self.labels),
            notes=[*found.notes, *account.notes],
            encoding=account.encoding,
            class_counts=count_classes(self._data, self.labels),
        )


def augmented(images: Pixels, kinds: Collection[str], random: np.random.Generator) -> Pixels:
    for kind, change in (("flip", _flip), ("shift", _shift), ("cutout", _cut_out)):
        if kind in kinds:
            images = change(images, random)
    return images


def _flip(images: Pixels, random: np.random.Generator) -> Pixels:
    """Mirror half of the images left to right."""
    flipped = random.random(len(images)) < 0.5
    images = images.copy()
    images[flipped] = np.flip(images[flipped], 3 if images.ndim == 4 else 2)
    return images


def _shift(images: Pixels, random: np.random.Generator) -> Pixels:
    """Move each image by up to an eighth of its side, filling in with its reflection."""
    count, _, height, width = images.shape
    down, across = height // 8, width // 8
    padded = np.pad(images, ((0, 0), (0, 0), (down, down), (across, across)), mode="reflect")
    windows = sliding_window_view(padded, (height, width), axis=(2, 3))
    top = random.integers(2 * down + 1, size=count)
    left = random.integers(2 * across + 1, size=count)
    return windows[np.arange(count), :, top, left]


def _cut_out(images: Pixels, random: np.random.Generator) -> Pixels:
    """Grey out a patch a third as high and wide as the image; it may hang over the edge."""
    rows, columns = (
        abs(np.arange(side) - random.integers(side, size=(len(images), 1))) < side / 6
        for side in images.shape[2:]
    )
    grey = images.dtype.type(np.iinfo(images.dtype).max // 255 * 128)
    return np.where(rows[:, None, :, None] & columns[:, None, None, :], grey, images)
