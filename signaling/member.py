"""One admitted connection, and the packets that wait to be written to it."""

import asyncio
from dataclasses import dataclass

from aiohttp import ClientError, web

from peerd.membership.seats import Credential
from peerd.runtime.pacing import Bucket, FairQueue

MAX_BACKLOG_BYTES = 1 << 20  # of signals and presence
MAX_RELAYED_BYTES = 40 << 20  # that one member's relay packets may hold up in the server
PACKET_COST_BYTES = 128  # charged on top of each packet, so that tiny ones are bounded too
STALL_SECONDS = 30.0


@dataclass
class Budget:
    """The memory that all queued packets share."""

    limit_bytes: int
    used_bytes: int = 0

    @property
    def is_spent(self) -> bool:
        return self.used_bytes > self.limit_bytes


class Member:
    """One admitted connection. What waits for it is bounded, however slowly it reads."""

    def __init__(
        self,
        credential: Credential,
        is_probe: bool,
        address: str,
        transport: asyncio.Transport,
        budget: Budget,
    ) -> None:
        self.credential = credential
        self.id = credential.id
        self.is_probe = is_probe
        self.address = address
        self._transport = transport
        self._is_cut_off = False
        self._budget = budget
        self._queue: FairQueue[tuple[bytes, Member | None]] = FairQueue()
        self._backlog_bytes = 0
        self._relayed_bytes = 0
        self._delivered = asyncio.Event()

    def tell(self, topic: str, packet: bytes) -> None:
        """Queue a packet that must not be lost. A member that does not read these is cut off."""
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.cut_off()
        else:
            self._put(topic, packet, None)

    def offer(self, sender: "Member", packet: bytes) -> bool:
        """Queue a signal if there is room. Members send theirs again."""
        room = 0 if self._budget.is_spent else MAX_BACKLOG_BYTES // 2
        if self._backlog_bytes > room:
            return False
        self._put(sender.id, packet, None)
        return True

    def relay(self, sender: "Member", packet: bytes) -> None:
        # Back-pressure holds each sender, but not one that keeps coming back as a new connection.
        if self._budget.used_bytes > 2 * self._budget.limit_bytes and self._queue:
            self.cut_off()
        self._put(sender.id, packet, sender)

    async def wait_for_room(self) -> None:
        """Back-pressure: hold this sender while too much of what it relayed is undelivered."""
        while self._relayed_bytes > (0 if self._budget.is_spent else MAX_RELAYED_BYTES):
            self._delivered.clear()
            await self._delivered.wait()

    async def write(self, socket: web.WebSocketResponse, relay_rate: Bucket | None) -> None:
        try:
            while True:
                packet, relayer = await self._queue.get()
                self._charge(packet, relayer, -1)
                async with asyncio.timeout(STALL_SECONDS):
                    await socket.send_bytes(packet)
                # Paced here, where streams take turns, so heartbeats do not wait behind bulk.
                if relayer and relay_rate and (delay := relay_rate.borrow(len(packet))):
                    await asyncio.sleep(delay)
        except (OSError, ClientError):
            self.cut_off()

    def cut_off(self) -> None:
        self._is_cut_off = True
        self._transport.abort()
        for packet, relayer in self._queue.clear():
            self._charge(packet, relayer, -1)

    def _put(self, topic: str, packet: bytes, relayer: "Member | None") -> None:
        if not self._is_cut_off:
            self._charge(packet, relayer, +1)
            self._queue.put(topic, (packet, relayer))

    def _charge(self, packet: bytes, relayer: "Member | None", sign: int) -> None:
        size = sign * (len(packet) + PACKET_COST_BYTES)
        self._budget.used_bytes += size
        if relayer is None:
            self._backlog_bytes += size
        else:
            relayer._relayed_bytes += size
            relayer._delivered.set()
