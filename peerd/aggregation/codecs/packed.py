"""Updates at 8 bits, four to a word, with what is rounded away kept in the site's own weights.

A word is the sum of its signed numbers, each shifted to its place. The roster's total of each
number fits that place, so the words add up under the same masks as any others. Each tensor has its
own width, which lets buffers, such as counters and variances, keep all 32 bits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.codecs.base import (
    Blocks,
    Declaration,
    Declarations,
    Encoding,
    Terms,
    UpdateCodec,
)
from peerd.aggregation.dither import Dither
from peerd.aggregation.masks import Stream, scratch_for_block
from peerd.aggregation.ring import Ring, Words, parts_of
from peerd.aggregation.update import Update, change
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.rest import Rest
from peerd.weights.values import Floats

WORD_BITS = 32
# Each member's rounding takes one of 127 steps. With many, their errors would feed each other.
MAX_MEMBERS_AT_8_BITS = 16
_SIGN_BITS = {8: np.uint32(0x80808080), 16: np.uint32(0x80008000), 32: np.uint32(0x80000000)}

Numbers = NDArray[Any]  # signed whole numbers
Change = Callable[[slice], Floats]  # gives the parts of one tensor's update, in order


@dataclass(frozen=True)
class Whole:
    """How one tensor travels: here, as one number for each value."""

    count: int  # of numbers
    bits: int

    @property
    def reach(self) -> float:
        """The largest number that is sent, over the tensor's bound."""
        return 1.0

    def is_finer(self, step: float, bound: float) -> bool:
        """Whether a step of one number moves no value by more than `bound`."""
        return step <= bound

    def reduce(self, change: Change) -> Iterator[Floats]:
        """The numbers to send, at most a block at a time."""
        return map(change, parts_of(self.count))

    def expand(self, numbers: Numbers, step: float) -> Iterator[tuple[slice, Floats]]:
        """The parts of the tensor that these numbers stand for, when 1 stands for `step`."""
        return ((part, numbers[part] * step) for part in parts_of(self.count))


class Packed(UpdateCodec):
    """The members' bounds, weighted by their shares, map to the largest total that fits."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.aggregation.bits == 8

    @property
    def ring(self) -> Ring:
        return Ring(self._words.size, np.dtype("<u4"))

    @cached_property
    def forms(self) -> list[Whole]:
        return [self.form(spec) for spec in self.head.layout.tensors]

    def form(self, spec: TensorSpec) -> Whole:
        bits = bits_for(self.task.aggregation.bits, self.occasion.members)
        return Whole(spec.size, bits if is_compressed(spec) else WORD_BITS)

    def declare(self, values: Update) -> bytes:
        return msgspec.msgpack.encode(Declaration(values.weight, values.bounds, values.idle))

    def encode(self, values: Update, terms: Terms) -> Encoding:
        roster = Declarations.read(terms.declared)
        share, sent = roster.shares()[terms.me], np.zeros(self.ring.size, "<u4")
        steps = [step / share for step in self._steps(roster)]  # as this member's values count

        def blocks() -> Iterator[Words]:
            filling, filled = self._fill(sent, values, steps, terms.secret), 0
            for block in terms.blocks:
                while filled < block.stop:
                    filled = next(filling)
                words = np.empty(block.stop - block.start, "<u4")
                for index, _, place in self._words.segments(block.start, block.stop):
                    signs = _SIGN_BITS[self.forms[index].bits]
                    words[place] = (sent[block][place] ^ signs) - signs
                yield words

        tensors = list(filter(is_compressed, self.head.layout.tensors))
        rest = Rest(tensors, self._left(sent, values, steps))
        follows = self.occasion.round < self.task.training.rounds
        return Encoding(blocks(), rest=rest if follows and tensors else None)

    def means(self, roster: Declarations, blocks: Blocks) -> Iterator[tuple[int, slice, Floats]]:
        total = np.empty(self.ring.size, "<u4")
        for block, words in blocks:
            for index, _, place in self._words.segments(block.start, block.stop):
                signs = _SIGN_BITS[self.forms[index].bits]
                total[block][place] = (words[place] + signs) ^ signs
        for index, step in enumerate(self._steps(roster)):
            for part, mean in self.opened(index, self._numbers(total, index), step):
                yield index, part, mean

    def opened(self, index: int, total: Numbers, step: float) -> Iterator[tuple[slice, Floats]]:
        return self.forms[index].expand(total, step)

    @cached_property
    def _words(self) -> ModelLayout:
        """Where each tensor's words lie."""
        sizes = (-(-form.count * form.bits // WORD_BITS) for form in self.forms)
        return ModelLayout(
            tuple(TensorSpec(str(i), "U32", (n,), False) for i, n in enumerate(sizes))
        )

    def _numbers(self, words: Words, index: int) -> Numbers:
        form, starts = self.forms[index], self._words.starts
        return words[starts[index] : starts[index + 1]].view(f"<i{form.bits // 8}")[: form.count]

    def _largest_total(self, form: Whole) -> int:
        """Before rounding, which adds less than 1 for each member."""
        return (1 << form.bits - 1) - 1 - self.occasion.members

    def _steps(self, roster: Declarations) -> list[float]:
        """For each tensor, what 1 in the total stands for."""
        weighted = np.zeros(len(self.forms))
        for member, share in roster.shares().items():
            weighted += np.ldexp(share, roster.by_member[member].bounds)
        bounds = zip(weighted.tolist(), self.forms, strict=True)
        return [bound * form.reach / self._largest_total(form) for bound, form in bounds]

    def _fill(
        self, sent: Words, update: Update, steps: list[float], secret: bytes
    ) -> Iterator[int]:
        """Round into `sent`, and say after each piece how many of its words are final."""
        head, dither = self.head, Dither(secret, self.task.aggregation.max_update)
        # Rounding to the nearest would let a liar's bounds test single values against a threshold.
        chance, scratch = Stream(secret, b"", b"rounding"), scratch_for_block()
        for index, (form, step) in enumerate(zip(self.forms, steps, strict=True)):
            numbers, done = self._numbers(sent, index), 0
            largest = math.ldexp(form.reach, update.bounds[index]) / step
            own = partial(dither.change, head, update, index)
            for piece in form.reduce(own if self.task.secure else self._change(update, index)):
                piece *= 1 / step
                piece.clip(-largest, largest, out=piece)
                piece += chance.read_into(scratch, 4 * len(piece)).view("<u4") * 2.0**-32
                numbers[done : done + len(piece)] = np.floor(piece, out=piece)
                done += len(piece)
                yield self._words.starts[index] + done * form.bits // WORD_BITS
            yield self._words.starts[index + 1]

    def _left(self, sent: Words, update: Update, steps: list[float]) -> Iterator[Floats]:
        """The update less what was sent of it. Rounding is unbiased, so a large error is dropped.

        Others choose the step by their weights and bounds. Kept, such an error would ruin the
        site's weights, and its next bound would show that the value had been this site's.
        """
        for index, (form, step) in enumerate(zip(self.forms, steps, strict=True)):
            if is_compressed(self.head.layout.tensors[index]):
                numbers, own = self._numbers(sent, index), self._change(update, index)
                if not form.is_finer(step, bound := math.ldexp(1.0, update.bounds[index])):
                    exact = np.concatenate([np.empty(0), *form.reduce(own)])
                    numbers, step = exact.clip(-form.reach * bound, form.reach * bound), 1.0
                for part, gone in form.expand(numbers, step):
                    yield np.subtract(own(part), gone, out=gone)

    def _change(self, update: Update, index: int) -> Change:
        return partial(change, self.head, update.local, index, irregular=index in update.irregular)


def bits_for(bits: int, members: int) -> int:
    """The width of a parameter's numbers, when the task asks for `bits`."""
    return 16 if bits == 8 and members > MAX_MEMBERS_AT_8_BITS else bits


def is_compressed(spec: TensorSpec) -> bool:
    return spec.parameter and spec.floating
