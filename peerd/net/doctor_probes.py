"""What `peerd doctor` tries. It logs in as a probe, which no daemon takes for a member."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from msgspec import Struct, structs

from peerd.config.settings import NetworkConfig
from peerd.membership.seats import Credential, Identity, MemberId
from peerd.net.client import SignalingClient
from peerd.net.interface import LaneName
from peerd.net.mesh import Mesh
from peerd.net.wire import Services

SWITCHES: dict[LaneName, str] = {"webrtc": "webrtc", "tls": "direct", "relay": "relay"}
POLL_SECONDS = 0.05
PRESENCE_SECONDS = 0.5  # the list of members follows the welcome, with no end mark
# After our own try has failed, the other side's may still succeed.
OTHER_SIDE_SECONDS = 2.0


class LaneResult(Struct, frozen=True):
    works: bool
    detail: str  # the route, or why it failed


class Visit:
    """One stay at the signaling server: what it offers, and who is there."""

    def __init__(self) -> None:
        self.services = Services()
        self.present: dict[MemberId, Credential] = {}
        self._welcomed = asyncio.Event()

    async def make(self, identity: Identity, url: str, config: NetworkConfig) -> None:
        """Raises `SignalingError`."""
        client = SignalingClient(identity, url, config.ca_file, self, probe=True)
        async with _running(client.connect_once()) as connection:
            while not connection.done() and not self._welcomed.is_set():
                await asyncio.sleep(POLL_SECONDS)
            await asyncio.wait([connection], timeout=PRESENCE_SECONDS)

    def services_changed(self, services: Services | None) -> None:
        if services is not None:
            self.services = services
            self._welcomed.set()

    def presence(self, member: MemberId, credentials: list[Credential]) -> None:
        if credentials:
            self.present[member] = credentials[0]
        else:
            self.present.pop(member, None)

    def signal(self, sealed: bytes) -> None: ...

    def relayed(self, packet: bytes) -> None: ...


class _Caller:
    def __init__(self, members: set[MemberId]) -> None:
        self._members = members

    def refusal(self, credential: Credential) -> str | None:
        return None if credential.id in self._members else "this is only a probe"

    def wants(self, credential: Credential) -> bool:
        return True

    def link_up(self, credential: Credential) -> None: ...

    def link_down(self, member: MemberId, reason: str) -> None: ...

    def message(self, member: MemberId, data: bytes) -> None: ...

    def bulk(self, member: MemberId, header: bytes, payload: memoryview) -> None: ...


async def try_lane(
    lane: LaneName,
    identity: Identity,
    url: str,
    config: NetworkConfig,
    members: set[MemberId],
    seconds: float,
    notice: Callable[[Mesh], None],
) -> dict[MemberId, LaneResult]:
    """Opens a link to each member with only this lane allowed. `notice` sees the mesh last."""
    alone = structs.replace(config, **{key: name == lane for name, key in SWITCHES.items()})
    mesh = Mesh(identity, url, alone, _Caller(members), probe=True)
    results = dict.fromkeys(members, LaneResult(False, f"no answer in {seconds:g} s"))
    deadlines = dict.fromkeys(members, time.monotonic() + seconds)
    async with _running(mesh.run()) as running:
        while deadlines and not running.done():
            await asyncio.sleep(POLL_SECONDS)
            links, now = mesh.links(), time.monotonic()
            for member, deadline in list(deadlines.items()):
                if member in links:
                    results[member] = LaneResult(True, links[member].route)
                elif failure := mesh.lane_failures(member).get(lane):
                    results[member] = LaneResult(False, failure)
                    deadlines[member] = min(deadline, now + OTHER_SIDE_SECONDS)
                elif _is_in_handshake(mesh, member):
                    continue  # only its own time limit tells a stall from a closed port
                if member in links or now > deadline:
                    del deadlines[member]
        notice(mesh)
    return results


def _is_in_handshake(mesh: Mesh, member: MemberId) -> bool:
    session = mesh.peers[member].session if member in mesh.peers else None
    return session is not None and session.contact.certificate in mesh.lanes.direct.handshakes


@contextlib.asynccontextmanager
async def _running(work: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.Task[None]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()
