"""Finds how large a packet the path carries, by probes that the peer echoes (RFC 8899).

Stock aiortc ignores the probes, and cannot read a large packet. So the first probe is a small one,
and a peer that does not echo it gets no other.
"""

import contextlib
import math
import socket
import struct
import sys

from peerd.net.webrtc.sctp import CHUNK, DATA_CHUNK, FRAGMENT_BYTES

# Unassigned chunk types, whose high bits tell any other receiver to skip them in silence.
PROBE, ECHO = 0xB0, 0xB1
ECHO_CHUNK = struct.Struct("!BBHI")  # ..., the length of the probe's chunk
# Each cuts a piece evenly. They are for Ethernet, jumbo frames, and two ends on one machine.
LARGER_FRAGMENTS = (1356, 8120, 16240)
TRIES = 3
SECONDS_BETWEEN_TRIES = 1.0

# Linux's IP_MTU_DISCOVER and IPV6_MTU_DISCOVER, which Python does not name.
_MTU_DISCOVER = {
    socket.AF_INET: (socket.IPPROTO_IP, 10),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 23),
}
_NEVER_FRAGMENT = 2


class PathSize:
    def __init__(self) -> None:
        self.fragment_bytes = FRAGMENT_BYTES
        self._untested: tuple[int, ...] = (0,)
        self._tries, self._next_try = 0, 0.0

    def probes(self, now: float) -> list[bytes]:
        """The chunks that are due. Each is as long as a DATA chunk of the size that it tests."""
        if now < self._next_try:
            return []
        self._tries += 1
        self._next_try = now + SECONDS_BETWEEN_TRIES if self._tries < TRIES else math.inf
        lengths = (DATA_CHUNK.size + size for size in self._untested)
        return [CHUNK.pack(PROBE, 0, length).ljust(length, b"\0") for length in lengths]

    def echoed(self, length: int) -> None:
        if (size := length - DATA_CHUNK.size) not in self._untested:
            return
        if size == 0:
            self._tries, self._next_try = 0, 0.0
        self.fragment_bytes = max(size, FRAGMENT_BYTES)
        self._untested = tuple(larger for larger in LARGER_FRAGMENTS if larger > size)


def echo(length: int) -> bytes:
    return ECHO_CHUNK.pack(ECHO, 0, ECHO_CHUNK.size, length)


def send_whole(udp: socket.socket, datagram: bytes, address: tuple[str, int]) -> None:
    """Sends nothing if the datagram would be cut up, since a probe in pieces proves nothing."""
    if sys.platform != "linux":
        return
    option = _MTU_DISCOVER[udp.family]
    usual = udp.getsockopt(*option)
    udp.setsockopt(*option, _NEVER_FRAGMENT)
    with contextlib.suppress(OSError):
        udp.sendto(datagram, address)
    udp.setsockopt(*option, usual)
