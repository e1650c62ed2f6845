"""The receiving half of an ordered SCTP stream, in bounded memory and without I/O."""

from peerd.errors import PeerError
from peerd.net.webrtc.packets import (
    FRAGMENT_BYTES,
    GAP,
    LAST_FRAGMENT,
    MAX_AHEAD_PACKETS,
    SACK,
    SACK_CHUNK,
    TSN_MODULUS,
    Association,
    seal,
)
from peerd.net.webrtc.pieces import MAX_PIECE_BYTES

MAX_GAPS = FRAGMENT_BYTES // GAP.size
WINDOW_BYTES = MAX_AHEAD_PACKETS * FRAGMENT_BYTES


class Receiver:
    def __init__(self, association: Association) -> None:
        self._header = association.header
        self._next = association.first_received_tsn  # never wraps, unlike its copy on the wire
        self._ahead: dict[int, tuple[int, bytes]] = {}
        self._message = bytearray()

    def receive(self, tsn: int, flags: int, fragment: bytes) -> list[bytes]:
        """The messages that this fragment completes."""
        messages: list[bytes] = []
        if distance := (tsn - self._next) % TSN_MODULUS:
            if distance < MAX_AHEAD_PACKETS:
                self._ahead[self._next + distance] = flags, fragment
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
