"""Opens more connections to the same peer, negotiated over the first.

Each connection slows down for its own losses only, so on a long and lossy path several carry
several times as much. The first connection is authenticated, and so vouches for the others.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from peerd.errors import PeerError
from peerd.net.webrtc.connection import OPEN_TIMEOUT_SECONDS, PeerConnection
from peerd.net.webrtc.ice import IceSettings
from peerd.net.webrtc.pipe import PipeListener

MAX_CONNECTIONS = 8  # of one lane, the first included


class Note(msgspec.Struct, array_like=True):
    """From the leader, an offer. From the other, an answer, or with number 0 a wish for offers."""

    number: int = 0
    sdp: str = ""


class Stripes:
    """Only the side that offered the first connection leads, so offers never cross."""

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
