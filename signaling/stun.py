"""Answers STUN binding requests (RFC 8489), so that members learn their public addresses."""

import asyncio
import ipaddress
import struct
import time
from collections import Counter
from typing import Any, cast

HEADER = struct.Struct("!HH4s12s")  # type, length of the attributes, cookie, transaction
COOKIE = bytes.fromhex("2112a442")
BINDING_REQUEST = 0x0001
BINDING_SUCCESS = 0x0101
XOR_MAPPED_ADDRESS = 0x0020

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


class StunServer(asyncio.DatagramProtocol):
    def __init__(self) -> None:
        self._limit = RateLimit()

    @property
    def port(self) -> int:
        return int(self._transport.get_extra_info("sockname")[1])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        response = binding_response(data, addr[0], addr[1])
        if response and self._limit.allows(addr[0], time.monotonic()):
            self._transport.sendto(response, addr)

    def close(self) -> None:
        self._transport.close()


async def serve_stun(host: str, port: int) -> StunServer:
    loop = asyncio.get_running_loop()
    _, server = await loop.create_datagram_endpoint(StunServer, local_addr=(host, port))
    return server
