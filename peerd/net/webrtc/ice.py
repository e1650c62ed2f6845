"""Finds the addresses at which this node can be reached: its own, by STUN, and by TURN.

aioice would bind every address but loopback, on any port, so peerd gathers candidates itself.
"""

import asyncio
import contextlib
import errno
import ipaddress
import random
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aioice import Candidate, Connection, stun, turn
from aioice.candidate import candidate_foundation, candidate_priority
from aioice.ice import StunProtocol, get_host_addresses
from aiortc.rtcicetransport import parse_stun_turn_uri

SERVER_TIMEOUT_SECONDS = 2.5
RECEIVE_BUFFER_BYTES = 4 << 20
MAX_HOST_ADDRESSES = 12
# A TURN permission lapses after 300 s, which is sooner than aioice would renew it.
TURN_RENEWAL_SECONDS = 240
COMPONENT = 1

# RuntimeError is uvloop's word for a write to a TURN server that has hung up.
SERVER_ERRORS = (OSError, KeyError, OverflowError, RuntimeError, ValueError, stun.TransactionError)


@dataclass(frozen=True)
class IceSettings:
    addresses: list[str] = field(default_factory=list)  # empty: all but loopback
    port_range: tuple[int, int] | None = None  # both ends included
    stun_url: str | None = None  # stun:HOST[:PORT]
    turn_url: str | None = None  # turn:HOST[:PORT][?transport=tcp] or turns:HOST[:PORT]
    turn_username: str | None = None
    turn_password: str | None = field(default=None, repr=False)


class Gatherer:
    """Opens the sockets of one ICE agent, and hands each to `adopt`, which must close it."""

    def __init__(self, settings: IceSettings, agent: Any, adopt: Callable[[Any], None]) -> None:
        self._settings = settings
        self._agent = agent
        self._adopt = adopt
        self.problems: dict[str, BaseException] = {}  # by the type of candidate that is missing

    async def gather(self) -> list[Candidate]:
        settings = self._settings
        addresses = settings.addresses or get_host_addresses(use_ipv4=True, use_ipv6=True)
        bound = [await self._bind(address) for address in addresses[:MAX_HOST_ADDRESSES]]
        hosts = [protocol for protocol in bound if protocol]
        queries = []
        if settings.stun_url:
            queries += [self._ask("srflx", self._reflexive(host)) for host in hosts]
        if settings.turn_url:
            queries.append(self._ask("relay", self._relayed()))
        found = [candidate for candidate in await asyncio.gather(*queries) if candidate]
        return [host.local_candidate for host in hosts] + found

    async def _ask(self, kind: str, query: Any) -> Candidate | None:
        try:
            async with asyncio.timeout(SERVER_TIMEOUT_SECONDS):
                return await query
        except SERVER_ERRORS as error:
            self.problems[kind] = error
            return None

    async def _bind(self, address: str) -> Any:
        try:
            udp = _bound_socket(address, self._settings.port_range)
        except (OSError, ValueError) as error:
            self.problems["host"] = error
            return None
        protocol = StunProtocol(self._agent)
        protocol.local_candidate = _candidate("host", udp.getsockname())
        await asyncio.get_running_loop().create_datagram_endpoint(lambda: protocol, sock=udp)
        self._adopt(protocol)
        return protocol

    async def _reflexive(self, host: Any) -> Candidate | None:
        if _family(host.local_candidate.host) != socket.AF_INET:
            return None
        address = await address_seen_by(self._settings.stun_url or "", host)
        return _candidate("srflx", address, host.local_candidate)

    async def _relayed(self) -> Candidate:
        server = parse_stun_turn_uri(self._settings.turn_url or "")
        transport, protocol = await turn.create_turn_endpoint(
            lambda: StunProtocol(self._agent),
            server_addr=(server["host"], server["port"]),
            username=self._settings.turn_username,
            password=self._settings.turn_password,
            channel_refresh_time=TURN_RENEWAL_SECONDS,
            ssl=server["scheme"] == "turns" or None,
            transport=server["transport"],
        )
        protocol.local_candidate = _candidate("relay", transport.get_extra_info("sockname"))
        self._adopt(protocol)
        return protocol.local_candidate


async def address_seen_by(url: str, host: Any) -> tuple[str, int]:
    """Where a STUN or TURN server sees the packets of one of our sockets come from."""
    server = parse_stun_turn_uri(url)
    found = await asyncio.get_running_loop().getaddrinfo(
        server["host"], server["port"], family=socket.AF_INET, type=socket.SOCK_DGRAM
    )
    request = stun.Message(stun.Method.BINDING, stun.Class.REQUEST)
    response, _ = await host.request(request, found[0][4])
    address: tuple[str, int] = response.attributes["XOR-MAPPED-ADDRESS"]
    return address


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET if ipaddress.ip_address(address).version == 4 else socket.AF_INET6


def _bound_socket(address: str, port_range: tuple[int, int] | None) -> socket.socket:
    first, last = port_range or (0, 0)
    count = last - first + 1
    # A random start keeps a new link off the port of one just closed, which a NAT remembers.
    start = random.randrange(count)
    udp = socket.socket(_family(address), socket.SOCK_DGRAM)
    try:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        for step in range(count):
            try:
                udp.bind((address, first + (start + step) % count))
                return udp
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise OSError(f"cannot bind {address}: {error.strerror}") from None
        raise OSError(f"UDP ports {first}-{last} of {address} are all in use")
    except OSError:
        udp.close()
        raise


def _candidate(kind: str, address: tuple[str, int], base: Candidate | None = None) -> Candidate:
    return Candidate(
        foundation=candidate_foundation(kind, "udp", base.host if base else address[0]),
        component=COMPONENT,
        transport="udp",
        priority=candidate_priority(COMPONENT, kind),
        host=address[0],
        port=address[1],
        type=kind,
        related_address=base.host if base else None,
        related_port=base.port if base else None,
    )


@dataclass(frozen=True)
class Survey:
    addresses: dict[str, tuple[str, int]]  # one for each type of candidate that was found
    problems: dict[str, BaseException]
    is_behind_nat: bool
    is_symmetric: bool | None  # known only if a second server answers

    @property
    def turn_refusal(self) -> int | None:
        error = self.problems.get("relay")
        if not isinstance(error, stun.TransactionFailed):
            return None
        return int(error.response.attributes.get("ERROR-CODE", [0])[0])


async def survey(settings: IceSettings) -> Survey:
    """Gather candidates as a lane would, only to see what the STUN and TURN servers answer."""
    sockets: list[Any] = []
    gatherer = Gatherer(settings, Connection(ice_controlling=False), sockets.append)
    try:
        found = {candidate.type: candidate for candidate in await gatherer.gather()}
        public = found.get("srflx")
        is_behind_nat = public is not None and public.host != public.related_address
        is_symmetric = None
        if public and is_behind_nat and settings.turn_url:
            is_symmetric = await _differs_at(settings.turn_url, public, sockets)
        addresses = {kind: (candidate.host, candidate.port) for kind, candidate in found.items()}
        return Survey(addresses, gatherer.problems, is_behind_nat, is_symmetric)
    finally:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SERVER_TIMEOUT_SECONDS):
                await asyncio.gather(*(socket.close() for socket in sockets))


async def _differs_at(url: str, public: Candidate, sockets: list[Any]) -> bool | None:
    """Whether another server sees the same socket at another address."""
    base = next(s for s in sockets if s.local_candidate.host == public.related_address)
    try:
        async with asyncio.timeout(SERVER_TIMEOUT_SECONDS):
            return await address_seen_by(url, base) != (public.host, public.port)
    except SERVER_ERRORS:
        return None
