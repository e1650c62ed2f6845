"""Accepts TCP connections, and bounds what strangers can cost before they prove a seat."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from peerd.runtime.pacing import Bucket
from peerd.runtime.tasks import Tasks

MAX_REMEMBERED_ADDRESSES = 10_000
ACCEPT_PAUSE_SECONDS = 0.1
MAX_UNSENT_BYTES = 1 << 17


@dataclass(frozen=True)
class GateLimits:
    strangers: int  # at once; also the burst of connections from one address
    per_address_per_second: float
    seconds: float = 10.0  # to authenticate


class Gate:
    """`examine` takes over a socket, and returns once it is authenticated or closed.

    When it is cancelled, it must close the socket.
    """

    def __init__(
        self,
        limits: GateLimits,
        examine: Callable[[socket.socket, str], Awaitable[None]],
        tasks: Tasks,
    ) -> None:
        self._limits = limits
        self._examine = examine
        self._tasks = tasks
        self._strangers: dict[str, list[asyncio.Task[None]]] = {}
        self._rates: dict[str, Bucket] = {}
        self.strangers = 0
        self.turned_away = 0

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, (address, *_) = await loop.sock_accept(listener)
            except OSError:  # out of descriptors, or the caller has gone already
                await asyncio.sleep(ACCEPT_PAUSE_SECONDS)
                continue
            self._enter(connection, address.removeprefix("::ffff:"))
            await asyncio.sleep(0)  # a flood of connections must not starve the loop

    def _enter(self, connection: socket.socket, address: str) -> None:
        if not self._rate(address).allows():
            self.turned_away += 1
            connection.close()
            return
        if self.strangers >= self._limits.strangers:
            # The busiest address gives way, so idle connections cannot lock members out.
            busiest = max(self._strangers, key=lambda other: len(self._strangers[other]))
            oldest = self._strangers[busiest][0]
            oldest.cancel()
            self._leave(busiest, oldest)
            self.turned_away += 1
        task = self._tasks.start(self._examine_in_time(connection, address))
        self._strangers.setdefault(address, []).append(task)
        self.strangers += 1
        task.add_done_callback(lambda _: self._leave(address, task))

    def _leave(self, address: str, task: asyncio.Task[None]) -> None:
        waiting = self._strangers.get(address, [])
        if task in waiting:
            waiting.remove(task)
            self.strangers -= 1
            if not waiting:
                del self._strangers[address]

    async def _examine_in_time(self, connection: socket.socket, address: str) -> None:
        try:
            async with asyncio.timeout(self._limits.seconds):
                await self._examine(connection, address)
        except OSError:  # a timeout and a failed TLS handshake are among these
            self.turned_away += 1

    def _rate(self, address: str) -> Bucket:
        if address not in self._rates:
            if len(self._rates) >= MAX_REMEMBERED_ADDRESSES:
                del self._rates[next(iter(self._rates))]
            limits = self._limits
            self._rates[address] = Bucket(limits.per_address_per_second, limits.strangers)
        return self._rates[address]


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. The empty host and `::` stand for every address, of both families."""
    if host in ("", "::") and socket.has_dualstack_ipv6():
        listener = socket.create_server(
            ("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=socket.SOMAXCONN
        )
    else:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def keep_backlog_short(connection: socket.socket) -> None:
    """Leave unsent bytes in our own queues, where small messages can still overtake them."""
    with contextlib.suppress(OSError, AttributeError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES)
