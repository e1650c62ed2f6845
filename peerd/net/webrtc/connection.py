"""One peer connection with one data channel, from its offer to its close."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.sdp import SessionDescription

from peerd.errors import PeerError
from peerd.net.addresses import may_dial
from peerd.net.webrtc import internals
from peerd.net.webrtc.ice import IceSettings
from peerd.net.webrtc.pieces import MAX_PIECE_BYTES
from peerd.net.webrtc.pipe import Pipe, PipeListener

OPEN_TIMEOUT_SECONDS = 30

# Gathering and closing outlive whoever asked for them, and the loop holds tasks only weakly.
_unfinished: set[asyncio.Task[None]] = set()

MAX_SDP_BYTES = 16 << 10
MAX_CANDIDATES = 32
CANDIDATE = "a=candidate:"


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
        if CANDIDATE not in description:
            self._fail(str(self._gatherer.problems.get("host", "this machine has no address")))
        self._require_alive()
        return description

    async def _learn(self, description: str, kind: str) -> None:
        self._require_alive()
        remote = RTCSessionDescription(checked_sdp(description, self._bound), kind)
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


def checked_sdp(sdp: str, bound: list[str]) -> str:
    """A peer's description without the candidates that must not be tried, or `PeerError`."""
    if len(sdp) > MAX_SDP_BYTES:
        raise PeerError(f"its session description is over {MAX_SDP_BYTES} bytes")
    lines = sdp.splitlines()
    lines = [line for line in lines if not line.startswith(CANDIDATE) or _is_usable(line, bound)]
    if sum(line.startswith(CANDIDATE) for line in lines) > MAX_CANDIDATES:
        raise PeerError(f"its session description has over {MAX_CANDIDATES} candidates")
    cleaned = "\r\n".join(lines) + "\r\n"
    try:
        session = SessionDescription.parse(cleaned)
        (media,) = session.media
    except Exception:  # the parser raises whatever it trips over
        raise PeerError("its session description is malformed") from None
    if media.kind != "application" or not media.sctp_port or not 0 < media.sctp_port < 1 << 16:
        raise PeerError("its session description is not that of a data channel")
    if any(group.items != [media.rtp.muxId] for group in session.group):
        raise PeerError("its session description bundles a stream that it does not have")
    if not media.dtls or not media.dtls.fingerprints:
        raise PeerError("its session description has no certificate fingerprint")
    if media.sctpCapabilities and 0 != media.sctpCapabilities.maxMessageSize < MAX_PIECE_BYTES:
        raise PeerError(f"it does not take messages of {MAX_PIECE_BYTES} bytes")
    return cleaned


def _is_usable(line: str, bound: list[str]) -> bool:
    """Only one host's IP address will do: a name would make aioice query the local network."""
    try:
        _, component, transport, _, host, port, *_ = line.split()
        if not may_dial(host, bound):
            return False
        return component == "1" and transport.lower() == "udp" and 0 < int(port) < 1 << 16
    except ValueError:
        return False
