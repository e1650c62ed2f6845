"""Random changes to a whole batch of training images, (B, C, H, W) in bytes."""

from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from peerd.data.images.pixels import Pixels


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
    top, left = (
        random.integers(2 * down + 1, size=count),
        random.integers(2 * across + 1, size=count),
    )
    return windows[np.arange(count), :, top, left]


def _cut_out(images: Pixels, random: np.random.Generator) -> Pixels:
    """Grey out a patch a third as high and wide as the image; it may hang over the edge."""
    rows, columns = (
        abs(np.arange(side) - random.integers(side, size=(len(images), 1))) < side / 6
        for side in images.shape[2:]
    )
    return np.where(rows[:, None, :, None] & columns[:, None, None, :], np.uint8(128), images)
