"""A link to one member: delivery over whichever lanes are open, and a watch on their health.

Silence is counted in ticks of our own event loop and not by the clock, so time in which this
process did not run is never held against a peer.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Protocol

from peerd.errors import PeerError, printable
from peerd.net.channel import (
    FRAME_COST_BYTES,
    PREFIX,
    SERIAL,
    Channel,
    Kind,
    bulk_prefix,
    split_bulk,
)
from peerd.net.interface import MAX_MESSAGE_BYTES, Lane, LaneName, LinkInfo, Traffic
from peerd.net.packing import MAX_PACKED_BYTES, Packer, Unpacker
from peerd.runtime.pacing import Throttle

MAX_UNACKNOWLEDGED_MESSAGE_BYTES = 32 << 20

TICK_SECONDS = 0.5
HEARTBEAT_TICKS = 3
SUSPECT_TICKS = 6  # silence after which every lane is asked
LANE_SILENT_TICKS = 10  # silence after which a lane yields to one that answers
DEAD_TICKS = 14
PROBE_TICKS = 6  # what remains of DEAD_TICKS once there is a sign that the peer is gone
NO_PROGRESS_TICKS = 40  # doubles each time, so that even a very slow link gets a frame through
ROUND_TRIP_TICKS = 30
MAX_LANES_OF_A_KIND = 2  # both sides may dial at once
GOODBYE_SECONDS = 0.2
MAX_REASON_BYTES = 300


class SendQueue:
    """What waits to go to one member: kept until acknowledged, and in order, for the next lane."""

    def __init__(self, throttle: Throttle, progress: asyncio.Event) -> None:
        self._throttle = throttle
        self._progress = progress  # set whenever the bulk queue may have shrunk
        self.channel: Channel | None = None
        self._messages: deque[tuple[bytes, bytes]] = deque()
        self._messages_acknowledged = 0
        self.message_bytes = 0
        self._bulk: deque[tuple[bytes, memoryview]] = deque()
        self._in_flight: dict[int, tuple[bytes, memoryview]] = {}
        self._in_flight_bytes = 0
        self._serial = 0
        self._packer = Packer()
        self.queued_bytes = self.delivered_bytes = 0
        self.overflowed = False
        self.stalled_ticks = 0

    @property
    def next_number(self) -> int:
        return self._messages_acknowledged + len(self._messages)

    def use(self, channel: Channel | None) -> None:
        """Move to another lane, and send on it again all that is not acknowledged."""
        self.channel = channel
        self.stalled_ticks = 0
        self._bulk.extendleft(reversed(self._in_flight.values()))
        self.queued_bytes += sum(len(payload) for _, payload in self._in_flight.values())
        self._in_flight.clear()
        self._in_flight_bytes = 0
        if channel is not None:
            for prefix, data in self._messages:
                channel.send(prefix, data)
            self._pump()

    def send(self, kind: Kind, data: bytes) -> None:
        if kind is Kind.MESSAGE and 0 < len(data) <= MAX_PACKED_BYTES:
            kind, data = Kind.PACKED, self._packer.pack(data)
        self.message_bytes += len(data) + FRAME_COST_BYTES
        self.overflowed |= self.message_bytes > MAX_UNACKNOWLEDGED_MESSAGE_BYTES
        if self.overflowed:
            return
        prefix = PREFIX.pack(kind, self.next_number)
        self._messages.append((prefix, data))
        if self.channel is not None:
            self.channel.send(prefix, data)

    def send_bulk(self, header: bytes, payload: memoryview) -> None:
        self._bulk.append((header, payload))
        self.queued_bytes += len(payload)
        self._pump()

    def discard_bulk(self, prefix: bytes) -> None:
        self._bulk = deque(item for item in self._bulk if not item[0].startswith(prefix))
        self.queued_bytes = sum(len(payload) for _, payload in self._bulk)
        self._progress.set()

    def acknowledged(self, messages: int, serials: Iterable[int]) -> None:
        if messages > self.next_number:
            raise PeerError("acknowledged a message that was never sent")
        while self._messages_acknowledged < messages:
            self.message_bytes -= len(self._messages.popleft()[1]) + FRAME_COST_BYTES
            self._messages_acknowledged += 1
            if not self._in_flight:  # messages that get through say nothing about stuck bulk
                self.stalled_ticks = 0
        for serial in serials:
            if (item := self._in_flight.pop(serial, None)) is not None:
                self._in_flight_bytes -= len(item[1]) + FRAME_COST_BYTES
                self.delivered_bytes += len(item[1])
                self.stalled_ticks = 0
        self._pump()

    def tick(self) -> None:
        self.stalled_ticks = self.stalled_ticks + 1 if self._messages or self._in_flight else 0

    def close(self) -> None:
        self.use(None)
        self._messages.clear()
        self.discard_bulk(b"")

    def _pump(self) -> None:
        channel = self.channel
        while channel and self._bulk and self._in_flight_bytes < channel.window_bytes:
            header, payload = self._bulk[0]
            if not self._throttle.admits(len(payload), self._pump):
                return
            self._serial += 1
            self._in_flight[self._serial] = self._bulk.popleft()
            self._in_flight_bytes += len(payload) + FRAME_COST_BYTES
            self.queued_bytes -= len(payload)
            channel.send(bulk_prefix(self._serial, header), payload, urgent=False)
            self._progress.set()


class LinkOwner(Protocol):
    def ordered(self, kind: int, data: bytes) -> None: ...

    def bulk(self, header: bytes, payload: memoryview) -> None: ...

    def lane_lost(self, name: LaneName, reason: str) -> None: ...

    def end(self, reason: str) -> None:
        """The link cannot go on. The owner closes it."""

    def failed(self, error: Exception) -> None:
        """Handling a frame raised: a `PeerError`, or else a bug of ours."""


class Link:
    def __init__(self, owner: LinkOwner, outbox: SendQueue, traffic: Traffic) -> None:
        self.outbox = outbox
        self.messages_received = self._bulk_received = 0
        self._unpacker = Unpacker()
        self._owner = owner
        self._traffic = traffic
        self.channels: list[Channel] = []  # newest first
        self._age_ticks = 0
        self._next_probe_tick = 0
        self._silent_ticks = 0
        self._patience_ticks = NO_PROGRESS_TICKS
        self._last_lane: LaneName = "webrtc"

    @property
    def info(self) -> LinkInfo:
        bulk = self.outbox.delivered_bytes, self._bulk_received
        if (channel := self.outbox.channel) is None:
            return LinkInfo(self._last_lane, "reconnecting", None, *bulk)
        return LinkInfo(channel.lane.name, channel.lane.route, channel.round_trip_seconds, *bulk)

    @property
    def needs_lane(self) -> bool:
        return all(channel.ticks_since_heard >= SUSPECT_TICKS for channel in self.channels)

    def has(self, name: LaneName) -> bool:
        return any(channel.lane.name == name for channel in self.channels)

    def add(self, lane: Lane) -> Channel:
        """Take the lane into use. The caller then starts it, with the channel as its listener."""
        channel = Channel(lane, self, self._traffic)
        self.channels.insert(0, channel)
        self._silent_ticks = 0
        alike = [other for other in self.channels if other.lane.name == lane.name]
        for oldest in alike[MAX_LANES_OF_A_KIND:]:
            self._give_up(oldest, "replaced by a newer one")
        self._choose()
        return channel

    def vouch(self) -> None:
        """The peer was heard by another way, so a new lane gets the full time to open."""
        self._silent_ticks = 0

    def probe(self) -> None:
        """Something suggests that the peer is gone: ask on every lane, and wait less long."""
        if self._age_ticks < self._next_probe_tick:
            return  # or repeated false signs would end a healthy link
        self._next_probe_tick = self._age_ticks + PROBE_TICKS
        self._silent_ticks = max(self._silent_ticks, DEAD_TICKS - PROBE_TICKS)
        for channel in self.channels:
            channel.was_heard = False
            channel.ping()

    def close(self, reason: str) -> None:
        if (active := self.outbox.channel) is not None:
            active.send(PREFIX.pack(Kind.BYE, 0), reason.encode()[:MAX_REASON_BYTES])
            asyncio.get_running_loop().call_later(GOODBYE_SECONDS, active.lane.close)
        channels, self.channels = self.channels, []
        for channel in channels:
            if channel is not active:
                channel.lane.close()
        self.outbox.close()

    def tick(self) -> None:
        self._age_ticks += 1
        heard = any(channel.was_heard for channel in self.channels)
        self._silent_ticks = 1 if heard else self._silent_ticks + 1
        for channel in self.channels:
            channel.tick()
        self.outbox.tick()
        if self._silent_ticks >= DEAD_TICKS:
            self._owner.end("it stopped answering")
        elif self.outbox.overflowed:
            self._owner.end("too many messages went unacknowledged")
        elif (active := self.outbox.channel) is not None:
            self._watch(active)

    def _watch(self, active: Channel) -> None:
        quiet = active.ticks_since_heard
        if quiet >= LANE_SILENT_TICKS and not self.needs_lane:
            self._give_up(active, "it fell silent")
        elif self.outbox.stalled_ticks >= self._patience_ticks:
            self._patience_ticks *= 2
            self._give_up(active, "it made no progress")
        elif max(quiet, self._silent_ticks) >= SUSPECT_TICKS:
            for channel in self.channels:
                channel.ping()
        elif active.ticks_since_sent >= HEARTBEAT_TICKS or self._age_ticks % ROUND_TRIP_TICKS == 0:
            active.ping()

    def _give_up(self, channel: Channel, reason: str) -> None:
        channel.lane.close()
        self._remove(channel, reason)

    def lost(self, channel: Channel, reason: str) -> None:
        if channel in self.channels:
            was_active = channel is self.outbox.channel
            self._remove(channel, reason)
            if was_active:
                self.probe()

    def _remove(self, channel: Channel, reason: str) -> None:
        self.channels.remove(channel)
        self._choose()
        self._owner.lane_lost(channel.lane.name, reason)

    def _choose(self) -> None:
        best = min(self.channels, key=lambda channel: channel.rank, default=None)
        if best is not self.outbox.channel:
            self._last_lane = self.info.lane
            if best is not None:
                best.ticks_since_heard = 0  # a lane in reserve carries no heartbeats
                best.ping()
            self.outbox.use(best)

    def frame(self, channel: Channel, data: memoryview) -> None:
        if channel in self.channels:
            try:
                self._handle(channel, data)
            except Exception as error:
                self._owner.failed(error)

    def _handle(self, channel: Channel, data: memoryview) -> None:
        if len(data) < PREFIX.size:
            raise PeerError("sent a truncated frame")
        kind, number = PREFIX.unpack_from(data)
        rest = data[PREFIX.size :]
        match kind:
            case Kind.BULK:
                header, payload = split_bulk(data)
                channel.owe(len(payload), number)
                self._bulk_received += len(payload)
                self._owner.bulk(header, payload)
            case Kind.MESSAGE | Kind.PACKED | Kind.GOSSIP if len(rest) <= MAX_MESSAGE_BYTES:
                if number > self.messages_received:
                    raise PeerError("skipped a message")
                is_new = number == self.messages_received
                self.messages_received += is_new
                channel.owe(len(rest))
                if is_new and kind == Kind.PACKED:
                    self._owner.ordered(Kind.MESSAGE, self._unpacker.unpack(bytes(rest)))
                elif is_new:
                    self._owner.ordered(kind, bytes(rest))
            case Kind.ACK if len(rest) % SERIAL.size == 0:
                self.outbox.acknowledged(number, (item[0] for item in SERIAL.iter_unpack(rest)))
            case Kind.PING:
                channel.pinged(number)
            case Kind.PONG:
                channel.ponged(number)
            case Kind.BYE:
                reason = str(rest[:MAX_REASON_BYTES], "utf-8", "replace")
                self._owner.end(f"it said goodbye: {printable(reason)}")
            case _:
                raise PeerError("sent a malformed frame")
