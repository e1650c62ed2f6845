"""What the mesh promises the daemon, and what a lane promises the mesh."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from peerd.membership.seats import Credential, MemberId

MAX_MESSAGE_BYTES = 1 << 20
MAX_BULK_HEADER_BYTES = 256
MAX_BULK_BYTES = 1 << 18
MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 1024

LaneName = Literal["webrtc", "tls", "relay"]
# The key of [network] that turns each lane on.
LANE_SWITCHES: dict[LaneName, str] = {"webrtc": "webrtc", "tls": "direct", "relay": "relay"}
Buffer = bytes | bytearray | memoryview


@dataclass(frozen=True)
class LinkInfo:
    lane: LaneName  # the one that carries bulk now
    route: str  # for people: "host", "stun", "turn", "4 connections", ...
    round_trip_seconds: float | None
    bulk_delivered: int = 0  # bytes that the other side has acknowledged on this link
    bulk_received: int = 0


@dataclass(slots=True)
class Traffic:
    """Bytes on all links: ciphertext on the TLS and relay lanes, frames on WebRTC."""

    sent: int = 0
    received: int = 0


class MeshListener(Protocol):
    """The daemon's side of the mesh. Called on the event loop; a `PeerError` drops the link."""

    def refusal(self, credential: Credential) -> str | None:
        """Why this genuine credential of our swarm may not have a link, if it may not."""

    def wants(self, credential: Credential) -> bool:
        """Whether to keep a link to this member. Under a hub, members link only to the hub."""

    def link_up(self, credential: Credential) -> None: ...

    def link_down(self, member: MemberId, reason: str) -> None: ...

    def message(self, member: MemberId, data: bytes) -> None: ...

    def bulk(self, member: MemberId, header: bytes, payload: memoryview) -> None:
        """`payload` is valid only during the call."""


class LaneListener(Protocol):
    def frame(self, data: memoryview) -> None:
        """One whole frame, valid only during the call."""

    def heard(self) -> None:
        """Some bytes came, perhaps less than a frame: a slow peer is not a dead one."""

    def closed(self, reason: str) -> None:
        """Called once, unless `close` came first."""


class Lane(Protocol):
    """An open, authenticated and encrypted pipe of frames to one member.

    Frames arrive whole. Urgent frames keep their order and overtake queued bulk frames, which
    may arrive in any order. The lane keeps a reference to the parts until they are sent, and the
    link above bounds how much it is handed.
    """

    name: LaneName

    @property
    def route(self) -> str: ...

    def start(self, listener: LaneListener) -> None:
        """Begin to deliver frames, first those that came before this call."""

    def send(self, *parts: Buffer, urgent: bool) -> None:
        """Queue one frame, the concatenation of `parts`. Never blocks or raises."""

    def close(self) -> None: ...


@contextmanager
def closed_on_failure(lane: Lane) -> Iterator[None]:
    """For a lane that is being opened. Cancellation counts as a failure."""
    try:
        yield
    except BaseException:
        lane.close()
        raise
