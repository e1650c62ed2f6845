"""The frames of a link. Each starts with its kind, and numbers are big-endian."""

import struct
from dataclasses import dataclass
from enum import IntEnum

from peerd.errors import PeerError
from peerd.net.interface import MAX_BULK_BYTES, MAX_BULK_HEADER_BYTES


class Kind(IntEnum):
    MESSAGE = 1  # its place in the order, then the daemon's bytes
    GOSSIP = 2  # likewise and in the same order, but for the mesh itself
    BULK = 3  # a serial number, the header's length, the header, padding, the payload
    ACK = 4  # how many ordered frames have come, then the serial numbers of bulk frames
    PING = 5  # the sender's clock in microseconds
    PONG = 6  # the same number
    BYE = 7  # zero, then the reason


PREFIX = struct.Struct("!BQ")
SERIAL = struct.Struct("!Q")
_BULK_PREFIX = struct.Struct("!BQH")
_PAYLOAD_ALIGNMENT_BYTES = 16  # numpy is slow on unaligned arrays


@dataclass(slots=True)
class Traffic:
    """Bytes on all links: ciphertext on the TLS and relay lanes, frames on WebRTC."""

    sent: int = 0
    received: int = 0


def bulk_prefix(serial: int, header: bytes) -> bytes:
    start = _BULK_PREFIX.pack(Kind.BULK, serial, len(header)) + header
    return start + bytes(-len(start) % _PAYLOAD_ALIGNMENT_BYTES)


def split_bulk(frame: memoryview) -> tuple[bytes, memoryview]:
    """A bulk frame's header and payload."""
    if len(frame) < _BULK_PREFIX.size:
        raise PeerError("sent a truncated bulk frame")
    header_size = _BULK_PREFIX.unpack_from(frame)[2]
    header_end = _BULK_PREFIX.size + header_size
    start = header_end + -header_end % _PAYLOAD_ALIGNMENT_BYTES
    if header_size > MAX_BULK_HEADER_BYTES or not 0 <= len(frame) - start <= MAX_BULK_BYTES:
        raise PeerError("sent a bulk frame of a wrong size")
    return bytes(frame[_BULK_PREFIX.size : header_end]), frame[start:]
