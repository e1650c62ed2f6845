"""The direct lane: TLS over a TCP connection that either member may open."""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import cast

from peerd.config.settings import NetworkConfig
from peerd.net.addresses import interface_addresses, may_dial, stays_on_loopback
from peerd.net.interface import Traffic, closed_on_failure
from peerd.net.signals import MAX_ADDRESS_CHARACTERS, MAX_DIRECT_ADDRESSES
from peerd.net.tls import TlsCertificate, TlsLane
from peerd.runtime.gate import Gate, GateLimits, keep_backlog_short, listen
from peerd.runtime.sockets import describe, is_loopback, join_address, split_address
from peerd.runtime.tasks import Tasks

STRANGERS = GateLimits(strangers=128, per_address_per_second=20)
READ_BYTES = 1 << 18
WRITE_BUFFER_BYTES = 1 << 16
CONNECT_SECONDS = 10.0
HANDSHAKE_SECONDS = 7.0  # less than the listener allows, so that a stall is seen as one
NEXT_ADDRESS_SECONDS = 0.25
LISTEN_AGAIN_SECONDS = 5.0
STALLS = "it connects and then stalls, as when large packets are dropped"
STALL_REMEDY = (
    "Ask the network's operators to let ICMP 'packet too big' through or to clamp the TCP MSS, "
    "or lower the interface's MTU at one site."
)


class _Connection(asyncio.BufferedProtocol):
    """Carries one lane. All connections read into one buffer, which the lane empties at once."""

    def __init__(
        self, route: str, context: ssl.SSLContext, traffic: Traffic, buffer: memoryview
    ) -> None:
        self.lane = TlsLane("tls", route, self, context, traffic)
        self._buffer = buffer
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.lane.received(self._buffer[:nbytes])

    def pause_writing(self) -> None:
        self.lane.pause()

    def resume_writing(self) -> None:
        # Not from here: asyncio's transport is in the middle of a write of its own.
        asyncio.get_running_loop().call_soon(self.lane.resume)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lane.lost("the connection was reset" if exc else "the connection was closed")

    def write(self, data: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()


class Direct:
    """Listens for members and dials them. `admit` is handed each lane that comes in."""

    def __init__(
        self,
        config: NetworkConfig,
        bound: list[str],
        certificate: TlsCertificate,
        traffic: Traffic,
        admit: Callable[[TlsLane], Awaitable[None]],
    ) -> None:
        self._config = config
        self._bound = bound
        self._certificate = certificate
        self._traffic = traffic
        self._admit = admit
        self._buffer = memoryview(bytearray(READ_BYTES))
        self._listeners: list[socket.socket] = []
        self.failures: dict[str, str] = {}  # why it does not listen on a host
        self.handshakes: list[bytes] = []  # the certificate that each connected dial waits for

    def start(self, tasks: Tasks) -> None:
        gate = Gate(STRANGERS, self._examine, tasks)
        for host in self._bound or [""]:
            # The first try is made at once, so that the first greeting names the address.
            tasks.start(self._serve(gate, host, self._listen(host)))

    async def _serve(self, gate: Gate, host: str, listener: socket.socket | None) -> None:
        while listener is None:  # at boot, an interface may come up after the daemon
            await asyncio.sleep(LISTEN_AGAIN_SECONDS)
            listener = self._listen(host)
        await gate.serve(listener)

    def _listen(self, host: str) -> socket.socket | None:
        config = self._config
        first, last = config.port_range or (0, 0)
        for port in [config.direct_port] if config.direct_port else range(first, last + 1):
            try:
                listener = listen(host, port)
            except OSError as error:
                self.failures[host] = f"{join_address(host or '*', port)}: {describe(error)}"
                if error.errno == errno.EADDRNOTAVAIL:
                    break  # no other port would do better
            else:
                self.failures.pop(host, None)
                self._listeners.append(listener)
                return listener
        return None

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()

    def addresses(self, seen_as: str) -> list[str]:
        """Where others may reach us. `seen_as` is our address as the signaling server sees it."""
        found = list(self._config.advertise)
        for listener in self._listeners:
            host, port, *_ = listener.getsockname()
            hosts = [host] if self._bound else interface_addresses()
            if self._config.direct_port and may_dial(seen_as, []):
                hosts.insert(0, seen_as)  # a fixed port may be forwarded through a NAT
            found += [join_address(host, port) for host in hosts]
        usable = [address for address in found if len(address) <= MAX_ADDRESS_CHARACTERS]
        return list(dict.fromkeys(usable))[:MAX_DIRECT_ADDRESSES]

    async def dial(self, addresses: list[str], certificate: bytes, proof: bytes) -> TlsLane:
        """Try the addresses at short intervals, and keep the first where the member answers."""
        opened: list[TlsLane] = []
        failures: list[str] = []

        async def attempt(position: int, address: str) -> None:
            await asyncio.sleep(position * NEXT_ADDRESS_SECONDS)
            try:
                opened.append(await self._open(address, certificate, proof))
            except (OSError, ValueError) as error:
                failures.append(f"{address}: {describe(error)}")
            else:
                for other in attempts:
                    if other is not asyncio.current_task():
                        other.cancel()

        try:
            async with asyncio.TaskGroup() as group:
                attempts = [group.create_task(attempt(*entry)) for entry in enumerate(addresses)]
            if not opened:
                failures.sort(key=lambda failure: not failure.endswith(STALLS))
                raise ConnectionError(failures[0] if failures else "it names no address")
            return opened.pop()
        finally:
            for lane in opened:
                lane.close()

    async def _open(self, address: str, certificate: bytes, proof: bytes) -> TlsLane:
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await self._connect(address)
        lane = await self._carry(connection, "outgoing", self._certificate.dialing)
        self.handshakes.append(certificate)
        try:
            with closed_on_failure(lane):
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    await lane.introduce(certificate, proof)
        except TimeoutError:
            raise ConnectionError(STALLS) from None
        finally:
            self.handshakes.remove(certificate)
        return lane

    async def _connect(self, address: str) -> socket.socket:
        loop = asyncio.get_running_loop()
        host, port = split_address(address)
        failure: OSError = ConnectionError("not an address that this node dials")
        if stays_on_loopback(self._bound) and not is_loopback(host):
            raise failure  # not even a name is looked up
        for family, *_, target in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            ip = str(target[0])
            sources = [
                own
                for own in self._bound
                if (":" in own) == (":" in ip) and is_loopback(own) == is_loopback(ip)
            ]
            if not may_dial(ip, self._bound) or (self._bound and not sources):
                continue
            with contextlib.ExitStack() as cleanup:
                connection = cleanup.enter_context(socket.socket(family))
                connection.setblocking(False)
                try:
                    if len(sources) == 1:  # among several, the kernel knows the route best
                        connection.bind((sources[0], 0))
                    await loop.sock_connect(connection, target)
                except OSError as error:
                    failure = error
                    continue
                cleanup.pop_all()
                return connection
        raise failure

    async def _examine(self, connection: socket.socket, address: str) -> None:
        await self._admit(await self._carry(connection, "incoming", self._certificate.serving))

    async def _carry(self, connection: socket.socket, route: str, tls: ssl.SSLContext) -> TlsLane:
        keep_backlog_short(connection)
        with contextlib.suppress(OSError, AttributeError):
            # BBR keeps its speed under loss. Not every kernel has it, or lets users choose it.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"bbr")
            route += ", BBR"
        protocol = _Connection(route, tls, self._traffic, self._buffer)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
        return protocol.lane
