"""A data channel's traffic on a short path: from the socket to the lane in one plain call.

aiortc sets the channel up and tears it down. In between, DATA and SACK packets are handled here.
The packets are standard, so the other end may be stock aiortc.
"""

import asyncio
import math
import struct
from collections.abc import Callable
from time import monotonic

from peerd.errors import PeerError
from peerd.net.webrtc.path_size import ECHO, ECHO_CHUNK, PROBE, PathSize, echo
from peerd.net.webrtc.pieces import MAX_PIECE_BYTES
from peerd.net.webrtc.pipe import PipeListener
from peerd.net.webrtc.sctp import (
    CHECKSUM_AT,
    CHUNK,
    CHUNK_AT,
    DATA,
    DATA_CHUNK,
    GAP,
    SACK,
    SACK_CHUNK,
    Association,
    Receiver,
    Sender,
    seal,
)

PACKETS_PER_ACKNOWLEDGEMENT = 16
BYTES_PER_ACKNOWLEDGEMENT = 1 << 16
# Acknowledgements take from the other direction's rate, so on a long path they wait longer.
ACKNOWLEDGEMENTS_PER_ROUND_TRIP = 8
SHORTEST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.002, 0.010


class TunedPipe:
    def __init__(
        self,
        association: Association,
        transmit: Callable[[list[bytes]], None],
        transmit_whole: Callable[[bytes], None],  # or not at all
        listener: PipeListener,
    ) -> None:
        self.transmit, self._transmit_whole = transmit, transmit_whole
        self._header, self._path = association.header, PathSize()
        self._listener = listener
        self._sender = Sender(association)
        self._receiver = Receiver(association)
        self._loop = asyncio.get_running_loop()
        self._unacknowledged = self._unacknowledged_bytes = 0
        self._acknowledgement_timer: asyncio.TimerHandle | None = None
        self._probe_timer: asyncio.TimerHandle | None = None
        self._probe_timer_time = 0.0
        self._closed = False

    @property
    def has_room(self) -> bool:
        return self._sender.has_room

    @property
    def waiting_at(self) -> int | None:
        return None if self._sender.is_idle else self._sender.acknowledged_below

    @property
    def is_long_and_lossy(self) -> bool:
        return self._sender.congestion.is_long_and_lossy

    def send(self, message: bytes) -> None:
        if len(message) == MAX_PIECE_BYTES:  # only bulk gains from larger packets
            for probe in self._path.probes(monotonic()):
                self._transmit_whole(seal(self._header, probe))
        self._sender.queue(message)
        self._flush()

    def close(self) -> None:
        self._closed = True
        for timer in (self._acknowledgement_timer, self._probe_timer):
            if timer:
                timer.cancel()

    def take(self, packet: bytes) -> bytes | None:
        """Handles its own chunks, and returns a packet of any other chunks, which are for aiortc.

        DTLS has done a checksum's job.
        """
        position, others = CHUNK_AT, b""
        try:
            while position < len(packet) and not self._closed:
                kind, _, length = CHUNK.unpack_from(packet, position)
                end = position + length
                if kind == DATA and length > DATA_CHUNK.size and end <= len(packet):
                    self._take_data(packet, position, end)
                elif kind == SACK and length >= SACK_CHUNK.size:
                    self._take_acknowledgement(packet[position:end])
                elif kind == PROBE and length >= CHUNK.size and end <= len(packet):
                    self.transmit([seal(self._header, echo(length))])
                elif kind == ECHO and length == ECHO_CHUNK.size:
                    self._path.echoed(ECHO_CHUNK.unpack_from(packet, position)[-1])
                    self._sender.fragment_bytes = self._path.fragment_bytes
                elif kind not in (DATA, SACK) and length >= CHUNK.size and end <= len(packet):
                    others += packet[position:end] + bytes(-length % 4)
                else:
                    raise struct.error
                position = end + -length % 4
        except struct.error:
            self._listener.broken("it sent a malformed SCTP packet")
        except PeerError as error:
            self._listener.broken(str(error))
        return seal(packet[:CHECKSUM_AT], others) if others and not self._closed else None

    def _take_data(self, packet: bytes, start: int, end: int) -> None:
        _, flags, _, tsn, _, _, _ = DATA_CHUNK.unpack_from(packet, start)
        messages = self._receiver.receive(tsn, flags, packet[start + DATA_CHUNK.size : end])
        self._unacknowledged += 1
        self._unacknowledged_bytes += end - start
        if (
            self._unacknowledged >= PACKETS_PER_ACKNOWLEDGEMENT
            or self._unacknowledged_bytes >= BYTES_PER_ACKNOWLEDGEMENT
        ):
            self._acknowledge()
        elif self._acknowledgement_timer is None:
            self._acknowledgement_timer = self._loop.call_later(
                self._acknowledgement_delay(), self._acknowledgement_due
            )
        for message in messages:
            self._listener.message(message)

    def _take_acknowledgement(self, chunk: bytes) -> None:
        _, _, _, cumulative, window_bytes, gap_count, _ = SACK_CHUNK.unpack_from(chunk)
        gaps = GAP.iter_unpack(chunk[SACK_CHUNK.size : SACK_CHUNK.size + GAP.size * gap_count])
        self._sender.acknowledge(cumulative, window_bytes, gaps, monotonic())
        self._listener.heard()
        self._flush()
        if self._sender.has_room:
            self._listener.room()

    def _acknowledgement_delay(self) -> float:
        round_trip = self._sender.congestion.shortest
        share = round_trip / ACKNOWLEDGEMENTS_PER_ROUND_TRIP if round_trip < math.inf else 0
        return min(max(share, SHORTEST_DELAY_SECONDS), LONGEST_DELAY_SECONDS)

    def _acknowledge(self) -> None:
        self._unacknowledged = self._unacknowledged_bytes = 0
        self.transmit([self._receiver.acknowledgement()])
        self._listener.heard()

    def _acknowledgement_due(self) -> None:
        self._acknowledgement_timer = None
        if self._unacknowledged:
            self._acknowledge()

    def _flush(self) -> None:
        now = monotonic()
        self.transmit(self._sender.packets_to_send(now))
        due = self._sender.probe_time
        # Most changes push the probe back, and for those the timer is left to fire in vain.
        if due is None or (self._probe_timer and self._probe_timer_time <= due):
            return
        if self._probe_timer:
            self._probe_timer.cancel()
        self._probe_timer_time = due
        self._probe_timer = self._loop.call_later(max(due - now, 0.001), self._probe_due)

    def _probe_due(self) -> None:
        self._probe_timer = None
        due, now = self._sender.probe_time, monotonic()
        if due is not None and due <= now:
            self.transmit([self._sender.probe(now)])
        self._flush()
