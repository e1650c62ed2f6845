"""Answers STUN binding requests (RFC 8489), so that members learn their public addresses."""

import asyncio
import contextlib
import ipaddress
import socket
import struct
import time
from collections import Counter

HEADER = struct.Struct("!HH4s12s")  # type, length of the attributes, cookie, transaction
COOKIE = bytes.fromhex("2112a442")
BINDING_REQUEST = 0x0001
BINDING_SUCCESS = 0x0101
XOR_MAPPED_ADDRESS = 0x0020
MAX_REQUEST_BYTES = 1500
IP_PKTINFO = getattr(socket, "IP_PKTINFO", 8)  # Python names it from 3.12 on
PKTINFO_BYTES = 20

# Sources can be forged, so these bound what the server can be made to send to a stranger.
MAX_ANSWERS_PER_SOURCE_PER_SECOND = 200
MAX_ANSWERS_PER_SECOND = 10_000


def binding_response(request: bytes, host: str, port: int) -> bytes | None:
    """The answer to a datagram from `host` and `port`, or None if it is no binding request."""
    if len(request) < HEADER.size:
        return None
    kind, length, cookie, transaction = HEADER.unpack_from(request)
    if (kind, cookie, length) != (BINDING_REQUEST, COOKIE, len(request) - HEADER.size):
        return None
    address = ipaddress.ip_address(host)
    packed = (getattr(address, "ipv4_mapped", None) or address).packed
    family = 1 if len(packed) == 4 else 2
    value = struct.pack("!HH", family, port ^ int.from_bytes(COOKIE[:2]))
    value += bytes(a ^ b for a, b in zip(packed, COOKIE + transaction, strict=False))
    attribute = struct.pack("!HH", XOR_MAPPED_ADDRESS, len(value)) + value
    return HEADER.pack(BINDING_SUCCESS, len(attribute), COOKIE, transaction) + attribute


class RateLimit:
    def __init__(self) -> None:
        self._second = 0
        self._total = 0
        self._by_source: Counter[str] = Counter()

    def allows(self, source: str, now: float) -> bool:
        if int(now) != self._second:
            self._second, self._total = int(now), 0
            self._by_source.clear()
        if (
            self._total >= MAX_ANSWERS_PER_SECOND
            or self._by_source[source] >= MAX_ANSWERS_PER_SOURCE_PER_SECOND
        ):
            return False
        self._total += 1
        self._by_source[source] += 1
        return True


class StunServer:
    """Answers from the address that was asked, or a member's NAT would drop the answer."""

    def __init__(self, udp: socket.socket) -> None:
        self.port: int = udp.getsockname()[1]
        self._udp = udp
        self._limit = RateLimit()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(udp, self._answer)

    def _answer(self) -> None:
        with contextlib.suppress(OSError):  # a lost answer is asked for again
            room = socket.CMSG_SPACE(PKTINFO_BYTES)
            request, asked, _, source = self._udp.recvmsg(MAX_REQUEST_BYTES, room)
            response = binding_response(request, source[0], source[1])
            if response and self._limit.allows(source[0], time.monotonic()):
                origin = [(level, kind, _any_interface(level, info)) for level, kind, info in asked]
                self._udp.sendmsg([response], origin, 0, source)

    def close(self) -> None:
        self._loop.remove_reader(self._udp)
        self._udp.close()


def _any_interface(level: int, info: bytes) -> bytes:
    """The same address without the interface's number: the way back may be another."""
    return bytes(4) + info[4:] if level == socket.IPPROTO_IP else info[:16] + bytes(4)


async def serve_stun(host: str, port: int) -> StunServer:
    with contextlib.ExitStack() as cleanup:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        udp = cleanup.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        udp.setblocking(False)
        if family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        else:
            udp.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
        udp.bind((host, port))
        cleanup.pop_all()
    return StunServer(udp)
