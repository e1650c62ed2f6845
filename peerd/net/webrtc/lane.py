"""Frames over one or more data channels to one member."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import msgspec

from peerd.errors import PeerError
from peerd.net.interface import Buffer, LaneListener, LaneName
from peerd.net.webrtc.connection import OPEN_TIMEOUT_SECONDS, PeerConnection
from peerd.net.webrtc.ice import IceSettings
from peerd.net.webrtc.pieces import MAX_PARTIAL_BYTES, MAX_PIECE_BYTES, Joiner, PieceKind, cut
from peerd.net.webrtc.pipe import Pipe, PipeListener

MAX_CONNECTIONS = 8  # of one lane, the first included

STALL_SECONDS = 30.0


class Note(msgspec.Struct, array_like=True):
    """From the leader, an offer. From the other, an answer, or with number 0 a wish for offers."""

    number: int = 0
    sdp: str = ""


class Stripes:
    """Opens more connections to the same peer, negotiated over the first.

    Each connection slows down for its own losses only, so on a long and lossy path several carry
    several times as much. The first connection is authenticated, and so vouches for the others.
    Only the side that offered it leads, so offers never cross.
    """

    def __init__(
        self, ice: IceSettings, listener: PipeListener, tell: Callable[[bytes], None]
    ) -> None:
        self._ice = ice
        self._listener = listener
        self._tell = tell
        self._wanted = False
        self._answers: dict[int, asyncio.Future[str]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.leads = False
        self.connections: dict[int, PeerConnection] = {}

    def want(self) -> None:
        if self._wanted:
            return
        self._wanted = True
        if not self.leads:
            self._send(Note())
            return
        for number in range(1, MAX_CONNECTIONS):
            self._start(number, self._offer)

    def hear(self, data: memoryview) -> None:
        try:
            note = msgspec.msgpack.decode(data, type=Note)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise PeerError("it sent a malformed request for more connections") from None
        if self.leads and note.number == 0:
            self.want()
        elif not 0 < note.number < MAX_CONNECTIONS:
            raise PeerError(f"it asked for connection {note.number} of {MAX_CONNECTIONS}")
        elif self.leads:
            answer = self._answers.pop(note.number, None)
            if answer and not answer.done():
                answer.set_result(note.sdp)
        elif note.number in self.connections:
            raise PeerError("it offered a connection twice")
        else:
            self._wanted = True
            self._start(note.number, lambda _: self._answer(note))

    def close(self) -> list[asyncio.Task[None]]:
        for task in self._tasks:
            task.cancel()
        return [*self._tasks, *(connection.close() for connection in self.connections.values())]

    def _send(self, note: Note) -> None:
        self._tell(msgspec.msgpack.encode(note))

    def _start(self, number: int, negotiate: Callable[[int], Coroutine[Any, Any, None]]) -> None:
        connection = self.connections[number] = PeerConnection(self._ice, self._listener)

        async def connect() -> None:
            try:
                async with asyncio.timeout(OPEN_TIMEOUT_SECONDS):
                    await negotiate(number)
                await connection.opened()
            except OSError:
                connection.close()  # perhaps the port range is used up: the others will do
            except PeerError as error:
                self._listener.broken(str(error))

        task = asyncio.create_task(connect())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _offer(self, number: int) -> None:
        connection = self.connections[number]
        offer = await connection.offer()
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        self._send(Note(number, offer))
        await connection.accept(await answer)

    async def _answer(self, offer: Note) -> None:
        self._send(Note(offer.number, await self.connections[offer.number].answer(offer.sdp)))


class WebRtcLane:
    """One side calls `offer` and `accept`, the other `answer`; both then await `opened`.

    Those raise `PeerError` for a bad description and `ConnectionError` when there is no path.
    Whatever happens, the owner calls `close` in the end.
    """

    name: LaneName = "webrtc"

    def __init__(self, ice: IceSettings) -> None:
        self.first = PeerConnection(ice, self)
        self.stripes = Stripes(ice, self, self._send_note)
        self._joiner = Joiner()
        self._numbers = itertools.count()
        self._urgent: deque[Iterator[bytes]] = deque()
        self._bulk: deque[Iterator[bytes]] = deque()
        self._listener: LaneListener | None = None
        self._early: deque[memoryview] = deque()
        self._early_bytes = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self._failure: str | None = None
        self._closing: list[asyncio.Task[None]] = []

    @property
    def route(self) -> str:
        count = len(self._pipes())
        return self.first.route + (f", {count} connections" if count > 1 else "")

    async def offer(self) -> str:
        self.stripes.leads = True
        return await self.first.offer()

    async def answer(self, offer_sdp: str) -> str:
        return await self.first.answer(offer_sdp)

    async def accept(self, answer_sdp: str) -> None:
        await self.first.accept(answer_sdp)

    async def opened(self) -> None:
        await self.first.opened()

    def start(self, listener: LaneListener) -> None:
        self._listener = listener
        while self._early and self._listener:
            listener.frame(self._early.popleft())
        if self._failure:
            self._report(self._failure)
        elif not self._closing:
            self._watch({})

    def send(self, *parts: Buffer, urgent: bool) -> None:
        if not self._closing:
            queue = self._urgent if urgent else self._bulk
            queue.append(cut(PieceKind.FRAME, next(self._numbers), parts))
            self.room()

    def close(self) -> None:
        self._listener = self._failure = None
        self._early.clear()
        self._release()

    async def wait_closed(self) -> None:
        """After `close`: returns when the sockets are released."""
        await asyncio.wait(self._closing)

    # What the connections report.

    def heard(self) -> None:
        if self._listener:
            self._listener.heard()

    def message(self, data: bytes) -> None:
        self.heard()
        if self._closing:
            return
        try:
            if joined := self._joiner.add(data):
                self._deliver(*joined)
        except PeerError as error:
            self.broken(str(error))

    def room(self) -> None:
        first = self.first.pipe
        if first is None:
            return
        # Only the first connection carries urgent frames, which keeps them in order.
        while first.has_room and _send_piece(self._urgent, first):
            pass
        while self._bulk and (ready := [pipe for pipe in self._pipes() if pipe.has_room]):
            for pipe in ready:
                _send_piece(self._bulk, pipe)
        if self._bulk and first.is_long_and_lossy:
            self.stripes.want()

    def broken(self, reason: str) -> None:
        """Any connection that breaks takes pieces with it, and so ends the lane."""
        if not self._closing:
            self._failure = reason
            self._release()
            self._report(reason)

    def _deliver(self, kind: int, frame: memoryview) -> None:
        if kind == PieceKind.STRIPES:
            self.stripes.hear(frame)
        elif kind != PieceKind.FRAME:
            raise PeerError(f"it sent a frame of the unknown kind {kind}")
        elif self._listener:
            self._listener.frame(frame)
        else:
            self._early.append(frame)
            self._early_bytes += max(len(frame), MAX_PIECE_BYTES)
            if self._early_bytes > MAX_PARTIAL_BYTES:
                raise PeerError("it sent too much before the link was up")

    def _send_note(self, note: bytes) -> None:
        self._urgent.append(cut(PieceKind.STRIPES, next(self._numbers), [note]))
        self.room()

    def _pipes(self) -> list[Pipe]:
        connections = (self.first, *self.stripes.connections.values())
        return [connection.pipe for connection in connections if connection.pipe]

    def _watch(self, before: dict[Pipe, int]) -> None:
        """Heartbeats pass over the first connection only, so they miss a stall of another."""
        now = {pipe: at for pipe in self._pipes() if (at := pipe.waiting_at) is not None}
        if now.items() & before.items():
            self.broken(f"a connection made no progress for {STALL_SECONDS:g} s")
        else:
            self._watchdog = asyncio.get_running_loop().call_later(STALL_SECONDS, self._watch, now)

    def _report(self, reason: str) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.closed(reason)

    def _release(self) -> None:
        if self._closing:
            return
        self._closing = [self.first.close(), *self.stripes.close()]
        self._urgent.clear()
        self._bulk.clear()
        self._joiner = Joiner()
        if self._watchdog:
            self._watchdog.cancel()


def _send_piece(frames: deque[Iterator[bytes]], pipe: Pipe) -> bool:
    while frames:
        if piece := next(frames[0], None):
            pipe.send(piece)
            return True
        frames.popleft()
    return False
