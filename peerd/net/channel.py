"""The frames of a link, and one lane as its link sees it.

Each frame starts with its kind, and numbers are big-endian.
"""

import struct
import time
from enum import IntEnum
from typing import Protocol

from peerd.errors import PeerError
from peerd.net.interface import (
    MAX_BULK_BYTES,
    MAX_BULK_HEADER_BYTES,
    Buffer,
    Lane,
    LaneName,
    Traffic,
)

# Best first. The window is the credit: how much bulk may be unacknowledged.
WINDOW_BYTES: dict[LaneName, int] = {"tls": 8 << 20, "webrtc": 4 << 20, "relay": 2 << 20}
ACKS_PER_WINDOW = 4
MESSAGE_ACK_TICKS = 3  # nothing waits for the acknowledgement of a message, so it is rarer
FRAME_COST_BYTES = 256  # charged on top of each frame, so that tiny ones are bounded too
MAX_PONGS_PER_TICK = 4


class Kind(IntEnum):
    MESSAGE = 1  # its place in the order, then the daemon's bytes
    GOSSIP = 2  # likewise and in the same order, but for the mesh itself
    BULK = 3  # a serial number, the header's length, the header, padding, the payload
    ACK = 4  # how many ordered frames have come, then the serial numbers of bulk frames
    PING = 5  # the sender's clock in microseconds
    PONG = 6  # the same number
    BYE = 7  # zero, then the reason
    PACKED = 8  # a MESSAGE, as the next part of the link's Deflate stream


PREFIX = struct.Struct("!BQ")
SERIAL = struct.Struct("!Q")
_BULK_PREFIX = struct.Struct("!BQH")
_PAYLOAD_ALIGNMENT_BYTES = 16  # numpy is slow on unaligned arrays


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


class ChannelOwner(Protocol):
    messages_received: int

    def frame(self, channel: "Channel", data: memoryview) -> None: ...

    def lost(self, channel: "Channel", reason: str) -> None: ...


class Channel:
    """How long a lane has been quiet, and what we owe the other side."""

    def __init__(self, lane: Lane, owner: ChannelOwner, traffic: Traffic) -> None:
        self.lane = lane
        self.window_bytes = WINDOW_BYTES[lane.name]
        self.rank = list(WINDOW_BYTES).index(lane.name)
        self.round_trip_seconds: float | None = None
        self.ticks_since_heard = 0
        self.ticks_since_sent = 0
        self.was_heard = False  # since the last tick
        self._owner = owner
        # The TLS lanes count their own ciphertext.
        self._traffic = traffic if lane.name == "webrtc" else Traffic()
        self._owed_serials = bytearray()
        self._owed_bytes = self._owed_ticks = 0
        self._pongs = 0

    def frame(self, data: memoryview) -> None:
        self.heard()
        self._traffic.received += len(data)
        self._owner.frame(self, data)

    def heard(self) -> None:
        self.ticks_since_heard = 0
        self.was_heard = True

    def closed(self, reason: str) -> None:
        self._owner.lost(self, reason)

    def send(self, prefix: bytes, rest: Buffer = b"", *, urgent: bool = True) -> None:
        self.ticks_since_sent = 0
        self._traffic.sent += len(prefix) + len(rest)
        self.lane.send(prefix, rest, urgent=urgent)

    def owe(self, size: int, serial: int | None = None) -> None:
        """Note a frame to acknowledge. That waits for a tick, unless credit runs low."""
        if serial is not None:
            self._owed_serials += SERIAL.pack(serial)
        self._owed_bytes += size + FRAME_COST_BYTES
        if self._owed_bytes >= self.window_bytes // ACKS_PER_WINDOW:
            self._acknowledge()

    def ping(self) -> None:
        self.send(PREFIX.pack(Kind.PING, _microseconds()))

    def pinged(self, stamp: int) -> None:
        self._pongs += 1
        if self._pongs <= MAX_PONGS_PER_TICK:
            self.send(PREFIX.pack(Kind.PONG, stamp))

    def ponged(self, stamp: int) -> None:
        self.round_trip_seconds = max(0, _microseconds() - stamp) / 1e6

    def tick(self) -> None:
        self.ticks_since_heard += 1
        self.ticks_since_sent += 1
        self.was_heard = False
        self._pongs = 0
        self._owed_ticks += self._owed_bytes > 0
        if self._owed_serials or self._owed_ticks >= MESSAGE_ACK_TICKS:
            self._acknowledge()

    def _acknowledge(self) -> None:
        self.send(PREFIX.pack(Kind.ACK, self._owner.messages_received), bytes(self._owed_serials))
        self._owed_serials.clear()
        self._owed_bytes = self._owed_ticks = 0


def _microseconds() -> int:
    return time.monotonic_ns() // 1000
