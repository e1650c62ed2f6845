"""An ordered SCTP stream (RFC 9260) in bounded memory, without I/O or a clock.

Two kinds of packet carry a data channel's traffic: DATA from the sender, SACK from the receiver.
"""

import math
import struct
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from google_crc32c import extend as extend_crc32c
from google_crc32c import value as crc32c

from peerd.errors import PeerError
from peerd.net.webrtc.pieces import MAX_PIECE_BYTES

DATA, SACK = 0, 3
FIRST_FRAGMENT, LAST_FRAGMENT = 2, 1
BINARY_MESSAGE = 53
TSN_MODULUS = 1 << 32
FRAGMENT_BYTES = 1160  # with all headers, this fits IPv6's smallest MTU

CHECKSUM_AT = 8
CHUNK_AT = 12  # after ports, verification tag and checksum
CHUNK = struct.Struct("!BBH")  # type, flags, length
DATA_CHUNK = struct.Struct("!BBHIHHI")  # ..., sequence number (TSN), stream, message, protocol
SACK_CHUNK = struct.Struct("!BBHIIHH")  # ..., cumulative TSN, window, gaps, duplicates
GAP = struct.Struct("!HH")  # first and last received, counted from the cumulative TSN

# Windows and queues count packets of FRAGMENT_BYTES, so a larger packet counts as several.
# How far a sender may run ahead of the oldest packet that is missing.
MAX_AHEAD_PACKETS = 4096

MIN_WINDOW_PACKETS = 4
START_WINDOW_PACKETS = 16
MAX_WINDOW_PACKETS = 2048
FEWEST_IN_FLIGHT = 2  # of whatever size
# A connection aims to keep this much in the path's queues: some packets, and some of its own time.
QUEUED_PACKETS = 64
QUEUED_SECONDS = 0.005
GAIN = 1 / 4  # of the distance from that aim, per round trip
# The most that it grows in a round trip, so that a shallow buffer is shared with TCP.
GROWTH_PACKETS, GROWTH_SHARE = 4, 1 / 32
JITTER_SECONDS = 0.002
KEPT_AFTER_CONGESTION = 0.5
KEPT_AFTER_NOISE = 0.8

LONG_PATH_SECONDS = 0.010
LOSSY_PATH_LOSSES = 3

SHORT_QUEUE_PACKETS = 8
REORDERING_PACKETS = 3
REORDERING_ROUND_TRIPS = 1.25
PROBE_SLACK_SECONDS = 0.03
MAX_PROBE_BACKOFF_SECONDS = 1.0
SILENCE_SECONDS = 2.0

MAX_GAPS = FRAGMENT_BYTES // GAP.size
WINDOW_BYTES = MAX_AHEAD_PACKETS * FRAGMENT_BYTES


@dataclass(frozen=True)
class Association:
    """What the SCTP handshake agreed."""

    local_port: int
    remote_port: int
    remote_tag: int
    first_sent_tsn: int
    first_received_tsn: int
    remote_window_bytes: int = WINDOW_BYTES

    @property
    def header(self) -> bytes:
        return struct.pack("!HHI", self.local_port, self.remote_port, self.remote_tag)


def seal(header: bytes, chunk: bytes) -> bytes:
    checksum: int = crc32c(header + b"\0\0\0\0" + chunk)
    return header + checksum.to_bytes(4, "little") + chunk


class Congestion:
    """How many packets one connection may have in flight.

    As in FAST TCP (Wei and others, 2006), each connection keeps equally many packets queued. So
    those that share a line get equal rates and end together, and urgent frames stay quick. A loss
    halves the window as in Reno (RFC 5681), but one with no queue is taken for noise.
    """

    def __init__(self) -> None:
        self.window: float = START_WINDOW_PACKETS
        self.round_trip = 0.25  # smoothed; a guess until the first sample
        self.deviation = 0.0
        self.shortest = math.inf
        self.is_long_and_lossy = False
        self._slow_start_below: float = MAX_WINDOW_PACKETS
        self._noise_losses = 0

    def measured(self, seconds: float) -> None:
        if self.shortest == math.inf:
            self.round_trip, self.deviation = seconds, seconds / 2
        self.shortest = min(self.shortest, seconds)
        self.deviation += (abs(self.round_trip - seconds) - self.deviation) / 4
        self.round_trip += (seconds - self.round_trip) / 8

    def delivered(self, packets: float) -> None:
        """Only while the window is what holds the sender back."""
        rate = self.window / max(self.round_trip, JITTER_SECONDS)
        lacking = QUEUED_PACKETS + rate * (QUEUED_SECONDS - max(self._queue, 0))
        if lacking > 0 and self.window < self._slow_start_below:
            self.window += packets
        else:
            change = min(GAIN * lacking, max(GROWTH_PACKETS, GROWTH_SHARE * self.window))
            self.window += change * min(packets / self.window, 1)
            self._slow_start_below = min(self._slow_start_below, self.window)
        self.window = min(max(self.window, MIN_WINDOW_PACKETS), MAX_WINDOW_PACKETS)

    def lost(self) -> None:
        """At most once for each window of packets."""
        kept = KEPT_AFTER_CONGESTION if self._sees_queue else KEPT_AFTER_NOISE
        self.window = self._slow_start_below = max(MIN_WINDOW_PACKETS, self.window * kept)
        if not self._sees_queue and LONG_PATH_SECONDS <= self.shortest < math.inf:
            self._noise_losses += 1
            self.is_long_and_lossy = self._noise_losses >= LOSSY_PATH_LOSSES

    def restart(self) -> None:
        """After a silence, what is known of the path may no longer hold."""
        self._slow_start_below = max(self._slow_start_below, self.window)
        self.window = min(self.window, START_WINDOW_PACKETS)
        self.shortest = math.inf

    @property
    def _queue(self) -> float:
        return self.round_trip - self.shortest

    @property
    def _sees_queue(self) -> bool:
        return self._queue > self.shortest / 4 + JITTER_SECONDS


class Sender:
    """Sequence numbers here never wrap; only their copies on the wire do.

    Losses are found as in QUIC (RFC 9002): by the order in which packets were sent, and by a probe
    when acknowledgements stop. So a lost packet is resent once, and a lost resend is noticed too.
    """

    def __init__(self, association: Association) -> None:
        self.congestion = Congestion()
        self.fragment_bytes = FRAGMENT_BYTES  # may grow, and never shrinks
        self._header = association.header
        self._header_checksum: int = crc32c(self._header + bytes(4))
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
        queued = (self._queued_below - self._sent_below) * self.fragment_bytes
        return queued < SHORT_QUEUE_PACKETS * FRAGMENT_BYTES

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
        size, tsn, flags = self.fragment_bytes, self._queued_below, FIRST_FRAGMENT
        header, header_checksum, pack = self._header, self._header_checksum, DATA_CHUNK.pack
        length, last = DATA_CHUNK.size + size, len(message) - size
        for start in range(0, len(message), size):
            fragment = message[start : start + size]
            if start >= last:
                flags, length = flags | LAST_FRAGMENT, DATA_CHUNK.size + len(fragment)
                fragment += bytes(-length % 4)
            chunk = pack(DATA, flags, length, tsn % TSN_MODULUS, 0, number, BINARY_MESSAGE)
            chunk += fragment
            checksum = extend_crc32c(header_checksum, chunk).to_bytes(4, "little")
            self._packets[tsn] = header + checksum + chunk
            tsn, flags = tsn + 1, 0
        self._queued_below = tsn

    def packets_to_send(self, now: float) -> list[bytes]:
        if not self._in_flight and now - self._last_transmission > SILENCE_SECONDS:
            self.congestion.restart()
        packets: list[bytes] = []
        window = int(self.congestion.window * FRAGMENT_BYTES) // self.fragment_bytes
        room = max(window, FEWEST_IN_FLIGHT) - len(self._in_flight)
        while self._lost and len(packets) < room:
            if (tsn := self._lost.popleft()) in self._packets:
                packets.append(self._transmit(tsn, now, again=True))
        # One packet may always be on its way, since its answer tells when a closed window opens.
        remote_room = self.remote_window_bytes // self.fragment_bytes - len(self._in_flight)
        if not self._in_flight:
            remote_room = max(1, remote_room)
        fresh = range(
            self._sent_below,
            min(
                self._queued_below,
                self._sent_below + min(room - len(packets), remote_room),
                self.acknowledged_below + WINDOW_BYTES // self.fragment_bytes,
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
            congestion.delivered(len(flown) * self.fragment_bytes / FRAGMENT_BYTES)


class Receiver:
    def __init__(self, association: Association) -> None:
        self._header = association.header
        self._next = association.first_received_tsn  # never wraps, unlike its copy on the wire
        self._ahead: dict[int, tuple[int, bytes]] = {}
        self._ahead_bytes = 0
        self._message = bytearray()

    def receive(self, tsn: int, flags: int, fragment: bytes) -> list[bytes]:
        """The messages that this fragment completes."""
        messages: list[bytes] = []
        if distance := (tsn - self._next) % TSN_MODULUS:
            fits = self._ahead_bytes + len(fragment) <= WINDOW_BYTES
            if distance < MAX_AHEAD_PACKETS and fits and self._next + distance not in self._ahead:
                self._ahead[self._next + distance] = flags, fragment
                self._ahead_bytes += len(fragment)
            return messages
        while True:
            self._next += 1
            self._message += fragment
            if len(self._message) > MAX_PIECE_BYTES:
                raise PeerError(f"it sent a data channel message of over {MAX_PIECE_BYTES} bytes")
            if flags & LAST_FRAGMENT:
                messages.append(bytes(self._message))
                self._message.clear()
            if self._next not in self._ahead:
                return messages
            flags, fragment = self._ahead.pop(self._next)
            self._ahead_bytes -= len(fragment)

    def acknowledgement(self) -> bytes:
        cumulative = self._next - 1
        gaps: list[list[int]] = []
        for tsn in sorted(self._ahead):
            offset = tsn - cumulative
            if gaps and gaps[-1][1] == offset - 1:
                gaps[-1][1] = offset
            elif len(gaps) < MAX_GAPS:
                gaps.append([offset, offset])
        length = SACK_CHUNK.size + GAP.size * len(gaps)
        chunk = SACK_CHUNK.pack(
            SACK, 0, length, cumulative % TSN_MODULUS, WINDOW_BYTES, len(gaps), 0
        )
        return seal(self._header, chunk + b"".join(GAP.pack(*gap) for gap in gaps))
