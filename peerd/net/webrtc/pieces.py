"""Cuts frames into data channel messages and joins them again.

Pieces are small so that an urgent frame waits behind little, and numbered so that one frame can
travel over several connections.
"""

import enum
import struct
from collections.abc import Iterator, Sequence

from peerd.errors import PeerError
from peerd.net.interface import MAX_FRAME_BYTES, Buffer

HEADER = struct.Struct("!BIHH")  # kind, frame number, piece number, pieces in the frame
MAX_PIECE_BYTES = 14 * 1160  # fills whole SCTP packets
PAYLOAD_BYTES = MAX_PIECE_BYTES - HEADER.size
MAX_PIECES = -(-MAX_FRAME_BYTES // PAYLOAD_BYTES)
MAX_PARTIAL_BYTES = 32 << 20


class PieceKind(enum.IntEnum):
    FRAME = 0
    STRIPES = 1  # the lane's own negotiation


def cut(kind: PieceKind, number: int, parts: Sequence[Buffer]) -> Iterator[bytes]:
    """The pieces of one frame. Each is copied out of `parts` only when it is asked for."""
    views = [memoryview(part).cast("B") for part in reversed(parts) if len(part)]
    count = max(1, -(-sum(map(len, views)) // PAYLOAD_BYTES))
    for index in range(count):
        piece: list[Buffer] = [HEADER.pack(kind, number % (1 << 32), index, count)]
        room = PAYLOAD_BYTES
        while views and room:
            view = views.pop()
            if len(view) > room:
                views.append(view[room:])
                view = view[:room]
            piece.append(view)
            room -= len(view)
        yield b"".join(piece)


class Joiner:
    def __init__(self) -> None:
        self._partial: dict[tuple[int, int, int], dict[int, memoryview]] = {}
        self._pieces_held = 0

    def add(self, piece: bytes) -> tuple[int, memoryview] | None:
        """The kind and the frame that this piece completes, if it completes one."""
        if not HEADER.size <= len(piece) <= MAX_PIECE_BYTES:
            raise PeerError(f"it sent a data channel message of {len(piece)} bytes")
        kind, number, index, count = HEADER.unpack_from(piece)
        if not index < count <= MAX_PIECES:
            raise PeerError(f"it sent piece {index} of a frame of {count} pieces")
        payload = memoryview(piece)[HEADER.size :]
        if count == 1:
            return kind, payload
        held = self._partial.setdefault((kind, number, count), {})
        if index in held:
            raise PeerError("it sent a piece of a frame twice")
        held[index] = payload
        self._pieces_held += 1
        if self._pieces_held * MAX_PIECE_BYTES > MAX_PARTIAL_BYTES:
            raise PeerError("it left too many frames unfinished")
        if len(held) < count:
            return None
        del self._partial[kind, number, count]
        self._pieces_held -= count
        frame = b"".join([held[index] for index in range(count)])
        if len(frame) > MAX_FRAME_BYTES:
            raise PeerError(f"it sent a frame of over {MAX_FRAME_BYTES} bytes")
        return kind, memoryview(frame)
