"""Turn decoded images into a model's inputs: float32 from 0 (black) to 1 (white).

Random changes are made to a whole batch of training images, (B, C, H, W) in bytes.
"""

from collections.abc import Collection

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from peerd.data.examples import Batch, Indices, LabelledExamples, Summary
from peerd.data.images.pixels import ImageSet, Pixels
from peerd.data.labels import count_classes
from peerd.task.data import ImageData


class ImageExamples(LabelledExamples):
    def __init__(self, data: ImageData, images: ImageSet) -> None:
        super().__init__(data, images.labels)
        self._data, self._images = data, images

    def __len__(self) -> int:
        return self._images.pixels.count

    def name(self, index: int) -> str:
        return self._images.names[index] if self._images.names else super().name(index)

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        pixels = self._images.pixels.gather(indices)
        if augment is not None:
            pixels = augmented(pixels, self._data.augment, augment)
        inputs = np.divide(pixels, np.float32(255), dtype=np.float32, order="C")
        return Batch(torch.from_numpy(inputs), self.batch_labels(indices))

    def summary(self) -> Summary:
        return Summary(
            samples=len(self),
            fingerprint=self._images.fingerprint(),
            skipped=self._images.skipped,
            class_counts=count_classes(self._data.class_names, self.labels),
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
    images[flipped] = images[flipped, :, :, ::-1]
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
    return np.where(rows[:, None, :, None] & columns[:, None, None, :], np.uint8(128), images)
