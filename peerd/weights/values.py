"""A model's weights as the bytes of a safetensors file, with numpy views into them.

The library's numpy API has no bfloat16 and copies every tensor, so the header is handled here.
A head's file is canonical: equal state gives equal bytes, and its digest is the file's SHA-256.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from cryptography.hazmat.primitives import hashes
from numpy.typing import NDArray

from peerd.buffers import zero_bytes
from peerd.weights.layout import STORAGE, DType, ModelLayout, Shape, TensorSpec

FORMAT = "1"
MAX_HEADER_BYTES = 1 << 23
STATISTICS, MOMENTUM, PADDING = "peerd.statistics", "peerd.momentum", "peerd.padding"

T = TypeVar("T")
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]


class NewerFormat(ValueError):
    """The file says that a later peerd wrote it."""


class _Entry(msgspec.Struct):
    dtype: DType
    shape: Shape
    data_offsets: tuple[int, int]


class Weights:
    """Raises ValueError for bytes that are not a safetensors file of `layout`."""

    def __init__(self, data: Bytes, layout: ModelLayout | None = None) -> None:
        self.data = data
        self._body, entries, metadata = _read_header(data)
        if layout is None:
            if metadata.get("peerd_format") != FORMAT:
                raise ValueError(f"its format is {metadata.get('peerd_format')}, not {FORMAT}")
            layout = _decode(metadata.get("blueprint", ""), ModelLayout)
        for spec in layout.tensors:
            entry = entries.get(spec.name)
            if entry is None or (entry.dtype, entry.shape) != (spec.dtype, spec.shape):
                raise ValueError(f"tensor '{spec.name}' is no longer {spec}")
        views = {name: self._view(name, entry) for name, entry in entries.items()}
        self.layout = layout
        self.arrays = [views[spec.name] for spec in layout.tensors]  # flat, as stored
        self.statistics: Floats = views.get(STATISTICS, np.empty(0))
        self.momentum: NDArray[np.float32] | None = views.get(MOMENTUM)  # one for every value

    @classmethod
    def blank(cls, layout: ModelLayout, *, momentum: bool = False) -> Self:
        """A canonical file of zeros."""
        extras = [
            TensorSpec(PADDING, "U8", (-layout.weight_bytes % 8,), False),
            TensorSpec(STATISTICS, "F64", (layout.statistics,), False),
            TensorSpec(MOMENTUM, "F32", (layout.size * momentum,), False),
        ]
        described = msgspec.json.encode(layout.plain()).decode()
        header: dict[str, object] = {
            "__metadata__": {"peerd_format": FORMAT, "blueprint": described}
        }
        end = 0
        for spec in (*layout.tensors, *(extra for extra in extras if extra.size)):
            start, end = end, end + spec.size * spec.item_bytes
            entry = {"dtype": spec.dtype, "shape": spec.shape, "data_offsets": (start, end)}
            header[spec.name] = entry
        text = msgspec.json.encode(header)
        text += b" " * (-len(text) % 8)
        data = zero_bytes(8 + len(text) + end)
        data.data[: 8 + len(text)] = len(text).to_bytes(8, "little") + text
        return cls(data, layout)

    @property
    def weight_bytes(self) -> Bytes:
        """In a canonical file: all the model's tensors, end to end."""
        return self.data[self._body : self._body + self.layout.weight_bytes]

    def canonical(self) -> "Weights":
        copy = Weights.blank(self.layout)
        for target, source in zip(copy.arrays, self.arrays, strict=True):
            target[:] = source
        return copy

    def digests(self) -> tuple[bytes, bytes]:
        """Of a canonical file: the digest of all of it, and that of the weights alone."""
        end = self._body + self.layout.weight_bytes
        hasher = hashes.Hash(hashes.SHA256())
        hasher.update(self.data.data[:end])
        weights = hasher.copy().finalize()
        hasher.update(self.data.data[end:])
        return hasher.finalize(), weights

    def read(self, index: int, part: slice = slice(None)) -> NDArray[Any]:
        """A tensor's values, in a type that numpy can compute with."""
        stored = self.arrays[index][part]
        if self.layout.tensors[index].dtype == "BF16":
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored

    def write(self, index: int, part: slice, values: NDArray[Any]) -> None:
        """Store values in a tensor, rounded to the nearest of its type."""
        if self.layout.tensors[index].dtype == "BF16":
            bits = values.astype(np.float32).view(np.uint32)
            values = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        self.arrays[index][part] = values

    def _view(self, name: str, entry: _Entry) -> NDArray[Any]:
        start, stop = (self._body + offset for offset in entry.data_offsets)
        dtype = np.dtype(STORAGE[entry.dtype])
        inside = self._body <= start <= stop <= len(self.data)
        if not inside or stop - start != math.prod(entry.shape) * dtype.itemsize:
            raise ValueError(f"tensor '{name}' is cut short")
        return self.data[start:stop].view(dtype)


def tensor_specs(data: Bytes, parameters: Collection[str] = ()) -> dict[str, TensorSpec]:
    """What any safetensors file holds, by name."""
    entries = _read_header(data)[1].items()
    return {name: TensorSpec(name, e.dtype, e.shape, name in parameters) for name, e in entries}


def describe(
    data: Bytes, parameters: Collection[str], frozen: Mapping[str, str], statistics: int
) -> ModelLayout:
    """The layout of a trainer's file. Wide types go first, so that every tensor is aligned."""
    entries = tensor_specs(data, parameters)
    if reserved := entries.keys() & {STATISTICS, MOMENTUM, PADDING}:
        raise ValueError(f"the tensor name '{reserved.pop()}' is reserved")
    specs = sorted(entries.values(), key=lambda spec: (-spec.item_bytes, spec.name))
    # Through the decoder, so that this site meets the same limits as its peers apply.
    return _decode(
        msgspec.json.encode(ModelLayout(tuple(specs), dict(frozen), statistics)), ModelLayout
    )


def _read_header(data: Bytes) -> tuple[int, dict[str, _Entry], dict[str, str]]:
    length = int.from_bytes(data[:8].tobytes(), "little")
    if not 0 < length <= min(MAX_HEADER_BYTES, len(data) - 8):
        raise ValueError("it is not a safetensors file")
    fields = _decode(data[8 : 8 + length].tobytes(), dict[str, msgspec.Raw])
    metadata = _decode(fields.pop("__metadata__", b"{}"), dict[str, str])
    stated = metadata.get("peerd_format", "")
    if stated.isdecimal() and int(stated) > int(FORMAT):  # before entries, which may have changed
        raise NewerFormat(f"it has format {stated}, and this peerd reads format {FORMAT}")
    return 8 + length, {name: _decode(raw, _Entry) for name, raw in fields.items()}, metadata


def _decode(text: Any, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its header is not valid ({error})") from None
