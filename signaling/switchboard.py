"""Presence in each swarm, and the passing of packets between its members."""

import asyncio
import base64
import time
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import ClientError, web
from cryptography.hazmat.primitives import hashes, hmac

from peerd.membership.seats import Credential, MemberId
from peerd.net import wire
from peerd.runtime.pacing import Bucket, FairQueue

MAX_BACKLOG_BYTES = 1 << 20  # of signals and presence
MAX_RELAYED_BYTES = 40 << 20  # that one member's relay packets may hold up in the server
PACKET_COST_BYTES = 128  # charged on top of each packet, so that tiny ones are bounded too
STALL_SECONDS = 30.0

RELAY_BURST_SECONDS = 0.25
MAX_METERED_SWARMS = 100_000

TURN_CREDENTIAL_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Settings:
    """What the operator of a signaling server can choose."""

    swarms: frozenset[bytes] | None = None  # owners' public keys; None admits any swarm
    max_connections: int = 10_000
    max_per_address: int = 4096  # behind a reverse proxy, all members share one address
    max_per_swarm: int = 256
    max_buffered_mb: int = 128
    stun_port: int | None = None
    stun_url: str | None = None
    turn_url: str | None = None
    turn_secret: str | None = None
    relay: bool = False
    relay_mb_per_second: float | None = None  # for each swarm
    relay_gb_per_day: float | None = None  # for each swarm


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
        self.swarm = credential.seat.swarm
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


@dataclass
class ServedSwarm:
    relay_rate: Bucket | None
    seats: dict[MemberId, list[Member]] = field(default_factory=dict)

    def members(self) -> list[Member]:
        return [member for holders in self.seats.values() for member in holders]

    def presence(self, seat: MemberId) -> wire.Presence:
        holders = self.seats.get(seat, [])
        return wire.Presence(seat, [held.credential for held in holders if not held.is_probe])


class Switchboard:
    """Who is connected. A packet reaches only members of its sender's swarm, and is not opened."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.budget = Budget(settings.max_buffered_mb << 20)
        self.swarms: dict[bytes, ServedSwarm] = {}
        self.connections = 0
        self.signals: Counter[str] = Counter()
        self.relayed_bytes = 0
        self.stopping = False
        self._addresses: Counter[str] = Counter()
        self._relayed_today: Counter[bytes] = Counter()

    def refusal(self, credential: Credential, address: str) -> wire.Refused | None:
        settings, key = self._settings, credential.seat.swarm
        seats = self.swarms[key].seats if key in self.swarms else {}
        ask = "Ask the server's operator to"
        if settings.swarms is not None and key not in settings.swarms:
            return wire.Refused("it does not serve this swarm.", f"{ask} add --swarm {key.hex()}.")
        if self.connections >= settings.max_connections:
            return wire.Refused("it is full.", f"{ask} raise --max-connections.")
        if self._addresses[address] >= settings.max_per_address:
            reason = "too many members come from this address."
            return wire.Refused(reason, f"{ask} raise --max-per-address.")
        if credential.id not in seats and len(seats) >= settings.max_per_swarm:
            return wire.Refused("this swarm has too many members.", f"{ask} raise --max-per-swarm.")
        # Holders of one seat stay side by side. Were the newest to win, two would take turns.
        if len(seats.get(credential.id, [])) >= wire.MAX_PROCESSES_PER_SEAT:
            reason = f"{wire.MAX_PROCESSES_PER_SEAT} processes use this seat already."
            return wire.Refused(reason, "Stop the others, or ask the owner for a new seat.")
        return None

    def join(self, member: Member) -> ServedSwarm:
        key, rate = member.swarm, self._settings.relay_mb_per_second
        if key not in self.swarms:
            bucket = Bucket(rate * 1e6, rate * 1e6 * RELAY_BURST_SECONDS) if rate else None
            self.swarms[key] = ServedSwarm(bucket)
        swarm = self.swarms[key]
        self.tell_services(member)
        for seat in swarm.seats:
            if seat != member.id:
                member.tell(seat, wire.encode(swarm.presence(seat)))
        swarm.seats.setdefault(member.id, []).append(member)
        self.connections += 1
        self._addresses[member.address] += 1
        self._announce(swarm, member)
        return swarm

    def leave(self, member: Member) -> None:
        swarm = self.swarms[member.swarm]
        swarm.seats[member.id].remove(member)
        if not swarm.seats[member.id]:
            del swarm.seats[member.id]
        if not swarm.seats:
            del self.swarms[member.swarm]
        self.connections -= 1
        self._addresses[member.address] -= 1
        if not self._addresses[member.address]:
            del self._addresses[member.address]
        member.cut_off()
        self._announce(swarm, member)

    def members(self) -> list[Member]:
        return [member for swarm in self.swarms.values() for member in swarm.members()]

    def forward(self, sender: Member, packet: bytes) -> None:
        """The signal stays sealed: it is for the recipient to check."""
        holders = self.swarms[sender.swarm].seats.get(wire.decode_forward(packet).to, [])
        delivered = [holder.offer(sender, packet) for holder in holders]
        self.signals["forwarded" if any(delivered) else "dropped"] += 1

    def relay(self, sender: Member, packet: bytes) -> None:
        key = sender.swarm
        if not self._settings.relay or self._quota_is_spent(key):
            return
        swarm = self.swarms[key]
        mark, recipient, stream, kind = wire.RELAY_HEADER.unpack_from(packet)
        header = wire.RELAY_HEADER.pack(mark, bytes.fromhex(sender.id), stream, kind)
        packet = header + memoryview(packet)[len(header) :]
        for holder in swarm.seats.get(recipient.hex(), []):
            holder.relay(sender, packet)
        self.relayed_bytes += len(packet)
        if self._settings.relay_gb_per_day is not None:
            self._relayed_today[key] += len(packet)
            if self._quota_is_spent(key):
                for member in swarm.members():
                    self.tell_services(member)

    def start_new_day(self) -> None:
        self._relayed_today.clear()

    def tell_services(self, member: Member) -> None:
        settings = self._settings
        username = password = None
        if settings.turn_secret is not None:
            username, password = turn_credentials(settings.turn_secret, member.id, time.time())
        services = wire.Services(
            your_address=member.address,
            stun_port=settings.stun_port,
            stun_url=settings.stun_url,
            turn_url=settings.turn_url,
            turn_username=username,
            turn_password=password,
            relay=settings.relay,
            relay_quota_spent=self._quota_is_spent(member.swarm),
        )
        member.tell("services", wire.encode(services))

    def _quota_is_spent(self, swarm: bytes) -> bool:
        quota = self._settings.relay_gb_per_day
        if quota is None:
            return False
        if swarm not in self._relayed_today:
            return len(self._relayed_today) >= MAX_METERED_SWARMS
        return self._relayed_today[swarm] >= quota * 1e9

    def _announce(self, swarm: ServedSwarm, subject: Member) -> None:
        # When the server stops, its members have not left: their links go on.
        if not subject.is_probe and not self.stopping:
            packet = wire.encode(swarm.presence(subject.id))
            for member in swarm.members():
                member.tell(subject.id, packet)


def turn_credentials(secret: str, member: MemberId, now: float) -> tuple[str, str]:
    """A username and a password that coturn, run with `use-auth-secret`, accepts for a while."""
    username = f"{int(now) + TURN_CREDENTIAL_SECONDS}:{member}"
    # coturn prescribes SHA-1, which is still sound inside an HMAC.
    mac = hmac.HMAC(secret.encode(), hashes.SHA1())
    mac.update(username.encode())
    return username, base64.b64encode(mac.finalize()).decode()
