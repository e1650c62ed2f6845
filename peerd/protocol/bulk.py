"""The header of a bulk frame, which carries a block of a sum or a chunk of a file."""

import struct
from enum import IntEnum
from typing import NamedTuple, Self

from peerd.errors import PeerError


class Bulk(IntEnum):
    SHARE = 0  # one member's masked block, for the block's owner
    SUM = 1  # the owner's sum of that block
    CHUNK = 2  # part of a file


_BULK_HEADER = struct.Struct("<32sBI")


class BulkHeader(NamedTuple):
    subject: bytes  # an attempt's id or a file's digest
    kind: Bulk
    number: int

    def encode(self) -> bytes:
        return _BULK_HEADER.pack(*self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            subject, kind, number = _BULK_HEADER.unpack(data)
            return cls(subject, Bulk(kind), number)
        except (struct.error, ValueError):
            raise PeerError("it sent a malformed block header") from None
