"""One peer connection with one data channel, from its offer to its close."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from peerd.errors import PeerError
from peerd.net.webrtc import internals, sdp
from peerd.net.webrtc.ice import IceSettings
from peerd.net.webrtc.pipe import Pipe, PipeListener

OPEN_TIMEOUT_SECONDS = 30

# Gathering and closing outlive whoever asked for them, and the loop holds tasks only weakly.
_unfinished: set[asyncio.Task[None]] = set()


class PeerConnection:
    """Calls `listener.broken` once if it fails after it has opened."""

    def __init__(self, ice: IceSettings, listener: PipeListener) -> None:
        self._listener = listener
        self._bound = ice.addresses
        # Without an explicit empty list, aiortc would ask a public STUN server.
        self._peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        self._channel = self._peer.createDataChannel("peerd", negotiated=True, id=0)
        self._gatherer = internals.install_gatherer(self._channel, ice)
        self._describing: asyncio.Task[None] | None = None
        self._closed: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._failure = "the connection was closed"
        self.pipe: Pipe | None = None
        self._channel.on("open", self._open)
        self._channel.on("close", lambda: self._fail("the peer closed the connection"))
        self._peer.on("connectionstatechange", self._state_changed)

    @property
    def route(self) -> str:
        types = internals.candidate_types(self._channel)
        return "turn" if "relay" in types else "stun" if types - {"host"} else "host"

    async def offer(self) -> str:
        return await self._describe()

    async def answer(self, offer: str) -> str:
        await self._learn(offer, "offer")
        return await self._describe()

    async def accept(self, answer: str) -> None:
        await self._learn(answer, "answer")

    async def opened(self) -> None:
        try:
            async with asyncio.timeout(OPEN_TIMEOUT_SECONDS):
                await self._settled.wait()
        except TimeoutError:
            self._fail(f"no UDP path to the peer was found in {OPEN_TIMEOUT_SECONDS} s")
        self._require_alive()

    def close(self) -> asyncio.Task[None]:
        """Starts to close, and returns the task that does it."""
        if self._closed is None:
            if self.pipe:
                self.pipe.close()
            self.pipe = None
            self._settled.set()
            self._closed = _run_to_the_end(self._release())
        return self._closed

    async def _release(self) -> None:
        if self._describing:
            # Sockets that are being opened would be missed.
            await asyncio.wait([self._describing])
        await self._peer.close()

    def _require_alive(self) -> None:
        if self._closed:
            raise ConnectionError(self._failure)

    async def _describe(self) -> str:
        self._require_alive()
        self._describing = _run_to_the_end(self._peer.setLocalDescription())
        try:
            await asyncio.shield(self._describing)
        except OSError:
            raise
        except Exception as error:  # an odd offer may trip aiortc only now
            raise ConnectionError(f"no session description could be made ({error!r})") from error
        description = self._peer.localDescription.sdp
        if sdp.CANDIDATE not in description:
            self._fail(str(self._gatherer.problems.get("host", "this machine has no address")))
        self._require_alive()
        return description

    async def _learn(self, description: str, kind: str) -> None:
        self._require_alive()
        remote = RTCSessionDescription(sdp.checked(description, self._bound), kind)
        try:
            await self._peer.setRemoteDescription(remote)
        except Exception as error:  # aiortc raises whatever it trips over
            raise PeerError(f"its {kind} is not valid") from error

    def _open(self) -> None:
        if not self._closed:
            self.pipe = internals.open_pipe(self._channel, self._listener)
            self._settled.set()
            self._listener.room()

    def _state_changed(self) -> None:
        if self._peer.connectionState not in ("failed", "closed"):
            return
        if self.pipe:
            self._fail("the connection was lost")
        elif self._peer.iceConnectionState == "failed":
            self._fail("no UDP path to the peer was found")
        else:
            self._fail("the DTLS handshake failed")

    def _fail(self, reason: str) -> None:
        if self._closed:
            return
        self._failure = reason
        was_open = self.pipe is not None
        self.close()
        if was_open:
            self._listener.broken(reason)


def _run_to_the_end(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _unfinished.add(task)
    task.add_done_callback(_unfinished.discard)
    return task
