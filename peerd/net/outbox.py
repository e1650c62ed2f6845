"""The sending half of a link. It keeps each frame until acknowledged, for the next lane."""

import asyncio
from collections import deque
from collections.abc import Iterable

from peerd.errors import PeerError
from peerd.net.channel import FRAME_COST_BYTES, Channel
from peerd.net.frames import PREFIX, Kind, bulk_prefix
from peerd.runtime.pacing import Throttle

MAX_UNACKNOWLEDGED_MESSAGE_BYTES = 32 << 20


class Outbox:
    """What waits to go to one member. Messages keep their order across changes of lane."""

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
        self.queued_bytes = 0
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
