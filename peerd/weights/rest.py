"""What a site has trained and not sent yet, as a safetensors file of float32 tensors."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from peerd.weights.header import write_header
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Bytes, Floats, Weights, tensor_specs

CHECKSUM, CHECKSUM_BYTES = "peerd.checksum", 4  # the last tensor: a CRC-32 of all before it


@dataclass(frozen=True)
class Rest:
    """`parts` is lazy, so that the rest goes to the disk without ever being whole in memory."""

    tensors: Sequence[TensorSpec]
    parts: Iterable[Floats]  # all their values, in order

    def file(self) -> Iterator[bytes | memoryview]:
        entries = [(spec.name, "F32", spec.shape, 4 * spec.size) for spec in self.tensors]
        header = write_header([*entries, (CHECKSUM, "U8", (CHECKSUM_BYTES,), CHECKSUM_BYTES)])
        checksum = zlib.crc32(header)
        yield header
        for part in self.parts:
            data = part.astype("<f4").data
            checksum = zlib.crc32(data, checksum)
            yield data
        yield checksum.to_bytes(CHECKSUM_BYTES, "little")


def is_whole(data: Bytes) -> bool:
    body, stated = data[:-CHECKSUM_BYTES], data[-CHECKSUM_BYTES:]
    return len(body) > 0 and zlib.crc32(body.data) == int.from_bytes(stated.tobytes(), "little")


def read_rest(data: Bytes) -> dict[str, NDArray[Any]]:
    """Flat views, by name."""
    specs = tuple(tensor_specs(data).values())
    arrays = Weights(data, ModelLayout(specs)).arrays
    return {s.name: array for s, array in zip(specs, arrays, strict=True) if s.name != CHECKSUM}
