"""Updates as integers that can be summed in a ring, and their sum as a mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.dither import LARGEST_GROWTH, Dither
from peerd.aggregation.masks import Words
from peerd.aggregation.update import Update, change
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Floats, Weights

MAX_CARRY_STEPS = 4  # with 64 members, this much on top of a dithered 2^14 is far from wrapping


class BadMean(ValueError):
    """A mean that must not be applied. Holds a phrase that says why."""


class TooLarge(BadMean):
    """Some member's update of this tensor was at least as large as `change`."""

    def __init__(self, phrase: str, tensor: int, change: float) -> None:
        super().__init__(phrase)
        self.tensor, self.change = tensor, change


class BadFirstWeights(BadMean):
    """They are what their donor pledged, so the fault is the donor's."""


@dataclass
class Rounding:
    """For 16 bits: unbiased rounding, with each round's error carried into the next."""

    random: np.random.Generator
    carried: NDArray[np.float32]  # from the last committed round; in units of the weighted update
    left: NDArray[np.float32]  # filled in by this attempt, and carried on only if it commits

    def round(self, exact: Floats, scale: float, part: slice) -> Floats:
        owed = self.carried[part].astype(np.float64) * scale
        # The scale may have grown since. What does not fit now stays owed.
        paid = np.clip(owed, -MAX_CARRY_STEPS, MAX_CARRY_STEPS)
        rounded: Floats = np.floor(exact + paid + self.random.random(len(exact)))
        self.left[part] = (exact + owed - rounded) / scale
        return rounded


class FixedPoint:
    """Each tensor's largest bound maps to a quarter of the ring; half of it would wrap."""

    def __init__(self, layout: ModelLayout, bounds: Sequence[int], bits: int) -> None:
        self._layout = layout
        self._scales = [math.ldexp(1.0, bits - 2 - bound) for bound in bounds]
        self._signed, self._unsigned = np.dtype(f"<i{bits // 8}"), np.dtype(f"<u{bits // 8}")
        self._limit = LARGEST_GROWTH * 2 ** (bits - 2) + 512  # with a margin for rounding

    def encode(
        self,
        head: Weights,
        update: Update,
        share: float,
        block: slice,
        rounding: Rounding | None,
        dither: Dither | None,
    ) -> Words:
        words = np.empty(block.stop - block.start, self._signed)
        for index, part, place in self._layout.segments(block.start, block.stop):
            if dither is None:
                exact = change(head, update.local, index, part, irregular=index in update.irregular)
            else:
                exact = dither.change(head, update, index, part)
            exact *= share * self._scales[index]
            if rounding is None:
                words[place] = np.rint(exact, out=exact)
            else:
                whole = slice(block.start + place.start, block.start + place.stop)
                words[place] = rounding.round(exact, self._scales[index], whole)
        return words.view(self._unsigned)

    def decode(self, index: int, words: Words) -> Floats:
        signed = words.view(self._signed)
        if signed.max() > self._limit or signed.min() < -self._limit:
            name = self._layout.tensors[index].name
            raise BadMean(f"tensor '{name}' is outside the bounds that the members declared")
        mean: Floats = signed.astype(np.float64)
        mean *= 1.0 / self._scales[index]
        return mean
