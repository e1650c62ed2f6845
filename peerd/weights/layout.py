"""The shape of a model: what members must have in common before they can average."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal

from msgspec import Meta, Struct

from peerd.membership.keys import Plain, sha256, statement

MAX_TENSORS = 8192
MAX_VALUES = 1 << 34
MAX_STATISTICS = 1 << 16

# safetensors' names. numpy has no bfloat16, so its bits are held as integers.
DType = Literal[
    "F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8", "U64", "U32", "U16", "U8", "BOOL"
]
STORAGE = {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
} | {"BF16": "<u2", "BOOL": "<u1"}
Shape = Annotated[tuple[Annotated[int, Meta(ge=0, le=MAX_VALUES)], ...], Meta(max_length=16)]

ADAPTERS = "peerd.adapters"  # among the frozen digests: that of a script's adapters' scales


class TensorSpec(Struct, frozen=True, array_like=True):
    name: str
    dtype: DType
    shape: Shape
    parameter: bool  # outer optimizers and noise leave buffers alone

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return int(STORAGE[self.dtype][2])

    @property
    def floating(self) -> bool:
        return "F" in self.dtype

    def __str__(self) -> str:
        return f"a {self.dtype} {'parameter' if self.parameter else 'buffer'} {list(self.shape)}"


class ModelLayout(Struct, frozen=True, dict=True):
    """The shared tensors, in the order in which they form one long vector."""

    tensors: Annotated[tuple[TensorSpec, ...], Meta(min_length=1, max_length=MAX_TENSORS)]
    frozen: dict[str, str] = {}  # name -> digest, of tensors that are compared and not sent
    statistics: Annotated[int, Meta(ge=0, le=MAX_STATISTICS)] = 0  # how many there are

    def __post_init__(self) -> None:
        if not 0 < self.size <= MAX_VALUES:
            raise ValueError(f"a model must share between 1 and {MAX_VALUES} values")
        if len({spec.name for spec in self.tensors}) < len(self.tensors):
            raise ValueError("two tensors have the same name")

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(spec.size for spec in self.tensors)]

    @property
    def names(self) -> list[str]:
        return [*(spec.name for spec in self.tensors), *self.frozen]

    def plain(self) -> Plain:
        return {
            "tensors": [(t.name, t.dtype, t.shape, t.parameter) for t in self.tensors],
            "frozen": dict(sorted(self.frozen.items())),
            "statistics": self.statistics,
        }

    @cached_property
    def digest(self) -> bytes:
        return sha256(statement("blueprint", self.plain()))

    @cached_property
    def weight_bytes(self) -> int:
        return sum(spec.size * spec.item_bytes for spec in self.tensors)

    @property
    def size(self) -> int:
        return self.starts[-1]

    def segments(self, start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
        """Cut a range of the vector by tensor: its index, the part of it, the part of the range."""
        index, position = bisect_right(self.starts, start) - 1, start
        while position < stop:
            first, end = self.starts[index], min(self.starts[index + 1], stop)
            if end > position:
                yield (
                    index,
                    slice(position - first, end - first),
                    slice(position - start, end - start),
                )
            index, position = index + 1, end

    def difference(self, other: "ModelLayout") -> str | None:
        """A phrase that names the first tensor that differs; this layout is "here"."""
        ours, theirs = self._described(), other._described()
        for name in sorted((ours.keys() | theirs.keys()) - {ADAPTERS}):
            if (here := ours.get(name, "absent")) != (there := theirs.get(name, "absent")):
                phrase = f"tensor '{name}' is {here} here and {there} there"
                if name in self.frozen and name in other.frozen:
                    return f"the base weights differ ({phrase})"
                if any("lora_" in tensor for tensor in ours.keys() ^ theirs.keys() | {name}):
                    return f"the adapters differ ({phrase})"
                return phrase
        if ours.get(ADAPTERS) != theirs.get(ADAPTERS):
            return "the adapters differ in their scale, which lora_alpha sets"
        return None if self.digest == other.digest else "the table statistics differ in number"

    def _described(self) -> dict[str, str]:
        frozen = {name: f"frozen with digest {digest[:16]}" for name, digest in self.frozen.items()}
        return frozen | {spec.name: str(spec) for spec in self.tensors}
