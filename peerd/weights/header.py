"""The header of a safetensors file, for all of peerd that runs without torch.

The library's numpy API has no bfloat16 and copies every tensor, so the header is handled here.
A file is the header's length in eight bytes, the header as JSON, and the tensors end to end:
https://github.com/huggingface/safetensors#format
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from peerd.weights.layout import DType, Shape

FORMAT = "1"  # of a head's file, which states it in its metadata
MAX_HEADER_BYTES = 1 << 23
# Tensors of a head's file that are not the model's: outer momentum, statistics, padding.
RESERVED_PREFIX = "peerd."

T = TypeVar("T")


class NewerFormat(ValueError):
    """The file says that a later peerd wrote it."""


class TensorEntry(msgspec.Struct):
    dtype: DType
    shape: Shape
    data_offsets: tuple[int, int]  # counted from the end of the header


class FileHeader(NamedTuple):
    size: int  # in bytes, and so where the tensors start
    entries: dict[str, TensorEntry]
    metadata: dict[str, str]


def read_header(data: NDArray[np.uint8]) -> FileHeader:
    """Raises ValueError for bytes that do not start with one."""
    length = int.from_bytes(data[:8].tobytes(), "little")
    if not 0 < length <= min(MAX_HEADER_BYTES, len(data) - 8):
        raise ValueError("it is not a safetensors file")
    fields = decode(data[8 : 8 + length].tobytes(), dict[str, msgspec.Raw])
    metadata = decode(fields.pop("__metadata__", b"{}"), dict[str, str])
    stated = metadata.get("peerd_format", "")
    if stated.isdecimal() and int(stated) > int(FORMAT):  # before entries, which may have changed
        raise NewerFormat(f"it has format {stated}, and this peerd reads format {FORMAT}")
    entries = {name: decode(raw, TensorEntry) for name, raw in fields.items()}
    return FileHeader(8 + length, entries, metadata)


def write_header(
    tensors: Iterable[tuple[str, str, Sequence[int], int]],
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """For tensors that follow in this order, each given as its name, type, shape and bytes."""
    fields: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, dtype, shape, size in tensors:
        start, end = end, end + size
        fields[name] = {"dtype": dtype, "shape": shape, "data_offsets": (start, end)}
    text = msgspec.json.encode(fields)
    text += b" " * (-len(text) % 8)  # so that the tensors are aligned
    return len(text).to_bytes(8, "little") + text


def decode(text: Any, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its header is not valid ({error})") from None
