"""One lane as its link sees it: how long it has been quiet, and what we owe the other side."""

import time
from typing import Protocol

from peerd.net.frames import PREFIX, SERIAL, Kind, Traffic
from peerd.net.interface import Buffer, Lane, LaneName

# Best first. The window is the credit: how much bulk may be unacknowledged.
WINDOW_BYTES: dict[LaneName, int] = {"tls": 8 << 20, "webrtc": 4 << 20, "relay": 2 << 20}
ACKS_PER_WINDOW = 4
FRAME_COST_BYTES = 256  # charged on top of each frame, so that tiny ones are bounded too
MAX_PONGS_PER_TICK = 4


class ChannelOwner(Protocol):
    messages_received: int

    def frame(self, channel: "Channel", data: memoryview) -> None: ...

    def lost(self, channel: "Channel", reason: str) -> None: ...


class Channel:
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
        self._owed_bytes = 0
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
        """Note a frame to acknowledge. That waits for the next tick, unless credit runs low."""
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
        if self._owed_bytes:
            self._acknowledge()

    def _acknowledge(self) -> None:
        self.send(PREFIX.pack(Kind.ACK, self._owner.messages_received), bytes(self._owed_serials))
        self._owed_serials.clear()
        self._owed_bytes = 0


def _microseconds() -> int:
    return time.monotonic_ns() // 1000
