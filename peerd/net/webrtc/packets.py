"""The two SCTP packets (RFC 9260) that carry a data channel's traffic: DATA and SACK."""

import struct
from dataclasses import dataclass

from google_crc32c import value as crc32c

DATA, SACK = 0, 3
FIRST_FRAGMENT, LAST_FRAGMENT = 2, 1
BINARY_MESSAGE = 53
TSN_MODULUS = 1 << 32
FRAGMENT_BYTES = 1160  # with all headers, this fits IPv6's smallest MTU

CHECKSUM_AT = 8
CHUNK_AT = 12  # after ports, verification tag and checksum
CHUNK = struct.Struct("!BBH")  # type, flags, length
DATA_CHUNK = struct.Struct("!BBHIHHI")  # ..., sequence number (TSN), stream, message, protocol
SACK_CHUNK = struct.Struct("!BBHIIHH")  # ..., cumulative TSN, window, gaps, duplicates
GAP = struct.Struct("!HH")  # first and last received, counted from the cumulative TSN

# How far a sender may run ahead of the oldest packet that is missing.
MAX_AHEAD_PACKETS = 4096


@dataclass(frozen=True)
class Association:
    """What the SCTP handshake agreed."""

    local_port: int
    remote_port: int
    remote_tag: int
    first_sent_tsn: int
    first_received_tsn: int
    remote_window_bytes: int = MAX_AHEAD_PACKETS * FRAGMENT_BYTES

    @property
    def header(self) -> bytes:
        return struct.pack("!HHI", self.local_port, self.remote_port, self.remote_tag)


def seal(header: bytes, chunk: bytes) -> bytes:
    checksum: int = crc32c(header + b"\0\0\0\0" + chunk)
    return header + checksum.to_bytes(4, "little") + chunk
