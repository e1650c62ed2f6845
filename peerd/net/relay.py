"""The relay lane: TLS from member to member, carried by their two signaling WebSockets."""

import secrets
import ssl
from collections import deque
from collections.abc import Callable

from peerd.membership.seats import MemberId
from peerd.net.interface import Traffic, closed_on_failure
from peerd.net.tls import TlsCertificate, TlsLane
from peerd.net.wire import RELAY_HEADER, RELAY_MARK, RelayKind

CHUNK_BYTES = 1 << 15
# Each stream has credit of its own, so that one frozen member cannot block the shared WebSocket.
WINDOW_CHUNKS = 32
CREDIT_CHUNKS = 8
MAX_STREAMS_PER_MEMBER = 4


class _Stream:
    def __init__(self, relay: "Relay", member: MemberId, name: bytes, tls: ssl.SSLContext) -> None:
        self.lane = TlsLane("relay", "signaling server", self, tls, relay.traffic)
        self._relay = relay
        self._member = member
        self._name = name
        self._unsent: deque[memoryview] = deque()
        self._credit = WINDOW_CHUNKS
        self._owed = 0

    def send(self, kind: RelayKind, data: bytes | memoryview = b"") -> None:
        header = RELAY_HEADER.pack(RELAY_MARK, bytes.fromhex(self._member), self._name, kind)
        self._relay.send(self._member, header + data)

    def write(self, data: bytes) -> None:
        view = memoryview(data)
        self._unsent.extend(view[at : at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES))
        self._spend_credit()

    def close(self) -> None:
        self._unsent.clear()
        self._relay.forget(self._member, self._name)
        self.send(RelayKind.CLOSE)

    def received(self, kind: int, data: memoryview) -> None:
        if kind == RelayKind.DATA:
            self._owed = (self._owed + 1) % CREDIT_CHUNKS
            if not self._owed:
                self.send(RelayKind.CREDIT)
            self.lane.received(data)
        elif kind == RelayKind.CREDIT:
            self._credit = min(WINDOW_CHUNKS, self._credit + CREDIT_CHUNKS)
            self._spend_credit()
            if self._credit:
                self.lane.resume()
        elif kind == RelayKind.CLOSE:
            self.lane.lost("the relayed stream was closed")

    def _spend_credit(self) -> None:
        while self._unsent and self._credit:
            self._credit -= 1
            self.send(RelayKind.DATA, self._unsent.popleft())
        if not self._credit:
            self.lane.pause()


class Relay:
    """The streams of this node. `expects` says whether a member may open one for a link."""

    def __init__(
        self,
        certificate: TlsCertificate,
        traffic: Traffic,
        send: Callable[[MemberId, bytes], None],
        expects: Callable[[MemberId, bytes], bool],
        admit: Callable[[TlsLane], object],
    ) -> None:
        self.traffic = traffic
        self.send = send
        self._certificate = certificate
        self._expects = expects
        self._admit = admit
        self._streams: dict[MemberId, dict[bytes, _Stream]] = {}

    async def dial(
        self, member: MemberId, link: bytes, certificate: bytes, proof: bytes
    ) -> TlsLane:
        stream = self._add(member, secrets.token_bytes(8), self._certificate.dialing)
        stream.send(RelayKind.OPEN, link)
        with closed_on_failure(stream.lane):
            await stream.lane.introduce(certificate, proof)
        return stream.lane

    def received(self, packet: bytes) -> None:
        _, sender, name, kind = RELAY_HEADER.unpack_from(packet)
        member, data = sender.hex(), memoryview(packet)[RELAY_HEADER.size :]
        streams = self._streams.get(member, {})
        if name in streams:
            streams[name].received(kind, data)
        elif (
            kind == RelayKind.OPEN
            and len(streams) < MAX_STREAMS_PER_MEMBER
            and self._expects(member, bytes(data))
        ):
            self._admit(self._add(member, name, self._certificate.serving).lane)

    def reset(self, reason: str, member: MemberId | None = None) -> None:
        """End the streams to one member or to all, since packets may have been lost."""
        for other in [member] if member else list(self._streams):
            for stream in list(self._streams.get(other, {}).values()):
                stream.lane.lost(reason)

    def forget(self, member: MemberId, name: bytes) -> None:
        del self._streams[member][name]

    def _add(self, member: MemberId, name: bytes, tls: ssl.SSLContext) -> _Stream:
        stream = self._streams.setdefault(member, {})[name] = _Stream(self, member, name, tls)
        return stream
