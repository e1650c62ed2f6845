"""The sending half of an ordered SCTP stream, without I/O or a clock.

Losses are found as in QUIC (RFC 9002): by the order in which packets were sent, and by a probe
when acknowledgements stop. So a lost packet is resent once, and a lost resend is noticed too.
"""

from collections import deque
from collections.abc import Iterable

from peerd.errors import PeerError
from peerd.net.webrtc.congestion import Congestion
from peerd.net.webrtc.packets import (
    BINARY_MESSAGE,
    DATA,
    DATA_CHUNK,
    FIRST_FRAGMENT,
    FRAGMENT_BYTES,
    LAST_FRAGMENT,
    MAX_AHEAD_PACKETS,
    TSN_MODULUS,
    Association,
    seal,
)

SHORT_QUEUE_PACKETS = 8
REORDERING_PACKETS = 3
REORDERING_ROUND_TRIPS = 1.25
PROBE_SLACK_SECONDS = 0.03
MAX_PROBE_BACKOFF_SECONDS = 1.0
SILENCE_SECONDS = 2.0


class Sender:
    """Sequence numbers here never wrap; only their copies on the wire do."""

    def __init__(self, association: Association) -> None:
        self.congestion = Congestion()
        self._header = association.header
        self.remote_window_bytes = association.remote_window_bytes
        self._messages = 0
        self.acknowledged_below = association.first_sent_tsn
        self._sent_below = self._queued_below = association.first_sent_tsn
        self._packets: dict[int, bytes] = {}  # until acknowledged
        # In the order of sending: sequence number -> transmission number, time, whether a resend.
        self._in_flight: dict[int, tuple[int, float, bool]] = {}
        self._lost: deque[int] = deque()
        self._transmissions = 0
        self._recovering_until = 0  # a transmission number
        self._last_progress = 0.0
        self._last_transmission = 0.0
        self._probes = 0

    @property
    def has_room(self) -> bool:
        return self._queued_below - self._sent_below < SHORT_QUEUE_PACKETS

    @property
    def is_idle(self) -> bool:
        return not self._packets

    @property
    def probe_time(self) -> float | None:
        if not self._in_flight:
            return None
        backoff = min(PROBE_SLACK_SECONDS * 2 ** min(self._probes, 16), MAX_PROBE_BACKOFF_SECONDS)
        patience = self.congestion.round_trip + 4 * self.congestion.deviation + backoff
        return max(self._last_transmission, self._last_progress) + patience

    def queue(self, message: bytes) -> None:
        number = self._messages % (1 << 16)
        self._messages += 1
        flags = FIRST_FRAGMENT
        for start in range(0, len(message), FRAGMENT_BYTES):
            fragment = message[start : start + FRAGMENT_BYTES]
            length = DATA_CHUNK.size + len(fragment)
            if start + FRAGMENT_BYTES >= len(message):
                flags |= LAST_FRAGMENT
                fragment += bytes(-length % 4)
            tsn = self._queued_below
            chunk_header = DATA_CHUNK.pack(
                DATA, flags, length, tsn % TSN_MODULUS, 0, number, BINARY_MESSAGE
            )
            self._packets[tsn] = seal(self._header, chunk_header + fragment)
            self._queued_below += 1
            flags = 0

    def packets_to_send(self, now: float) -> list[bytes]:
        if not self._in_flight and now - self._last_transmission > SILENCE_SECONDS:
            self.congestion.restart()
        packets: list[bytes] = []
        room = int(self.congestion.window) - len(self._in_flight)
        while self._lost and len(packets) < room:
            if (tsn := self._lost.popleft()) in self._packets:
                packets.append(self._transmit(tsn, now, again=True))
        # One packet may always be on its way, since its answer tells when a closed window opens.
        remote_room = self.remote_window_bytes // FRAGMENT_BYTES - len(self._in_flight)
        if not self._in_flight:
            remote_room = max(1, remote_room)
        fresh = range(
            self._sent_below,
            min(
                self._queued_below,
                self._sent_below + min(room - len(packets), remote_room),
                self.acknowledged_below + MAX_AHEAD_PACKETS,
            ),
        )
        self._sent_below += len(fresh)
        return packets + [self._transmit(tsn, now, again=False) for tsn in fresh]

    def probe(self, now: float) -> bytes:
        """Resends the newest packet: whichever copy arrives, all before it should have too."""
        self._probes += 1
        if now - self._last_progress > SILENCE_SECONDS and self._probes > 1:
            self.congestion.restart()
        tsn, _ = self._in_flight.popitem()
        return self._transmit(tsn, now, again=True)

    def acknowledge(
        self, cumulative: int, window_bytes: int, gaps: Iterable[tuple[int, int]], now: float
    ) -> None:
        advance = (cumulative + 1 - self.acknowledged_below) % TSN_MODULUS
        if advance >= TSN_MODULUS // 2:
            return  # overtaken by a later acknowledgement
        below = self.acknowledged_below + advance
        ranges = [range(self.acknowledged_below, below)]
        for first, last in sorted(gaps):
            ranges.append(range(below - 1 + first, below + last))
            if not ranges[-2].stop <= ranges[-1].start < ranges[-1].stop or first == 1:
                raise PeerError("it sent a malformed acknowledgement")
        if ranges[-1].stop > self._sent_below:
            raise PeerError("it acknowledged data that was never sent")
        self.acknowledged_below, self.remote_window_bytes = below, window_bytes
        arrived = [tsn for span in ranges for tsn in span if self._packets.pop(tsn, None)]
        flown = [self._in_flight.pop(tsn) for tsn in arrived if tsn in self._in_flight]
        if flown:
            self._last_progress, self._probes = now, 0
            self._learn_from(flown, now)

    def _transmit(self, tsn: int, now: float, again: bool) -> bytes:
        self._transmissions += 1
        self._last_transmission = now
        self._in_flight[tsn] = self._transmissions, now, again
        return self._packets[tsn]

    def _learn_from(self, flown: list[tuple[int, float, bool]], now: float) -> None:
        congestion = self.congestion
        newest, sent_at, again = max(flown)
        if not again:
            congestion.measured(now - sent_at)
        elif now - sent_at < min(congestion.shortest, congestion.round_trip) / 2:
            return  # too soon for the resend: the first copy was only late
        too_old = now - REORDERING_ROUND_TRIPS * congestion.round_trip
        lost = []
        for tsn, (transmission, time, _) in self._in_flight.items():
            overtaken_by = newest - transmission
            if overtaken_by < 0 or (overtaken_by < REORDERING_PACKETS and time > too_old):
                break
            lost.append(tsn)
        newest_lost = max((self._in_flight.pop(tsn)[0] for tsn in lost), default=0)
        self._lost.extend(lost)
        if newest_lost > self._recovering_until:
            self._recovering_until = self._transmissions
            congestion.lost()
        elif newest > self._recovering_until and self._sent_below < self._queued_below:
            congestion.delivered(len(flown))
