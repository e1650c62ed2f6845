"""Tries signaling, STUN, TURN and each member's lanes, and turns the results into advice.

It logs in as a probe, which no daemon takes for a member.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct, structs

from peerd.api import warning_kinds as kinds
from peerd.config.settings import NetworkConfig
from peerd.errors import printable
from peerd.membership.seats import Credential, Identity, MemberId, is_member
from peerd.net.client import SignalingClient, SignalingError, proxy_for
from peerd.net.direct import STALL_REMEDY, STALLS
from peerd.net.directory import ProbeListener
from peerd.net.interface import LANE_SWITCHES, LaneName
from peerd.net.lanes import ice_settings
from peerd.net.mesh import Mesh
from peerd.net.webrtc import IceSettings, tuning_problem
from peerd.net.webrtc.ice import Survey, survey
from peerd.net.wire import Services
from peerd.runtime.sockets import describe, join_address

FAILURE_REPORT_SECONDS = 2.0  # for the mesh to record a handshake that has just failed
POLL_SECONDS = 0.05
PRESENCE_SECONDS = 0.5  # the list of members follows the welcome, with no end mark
# After our own try has failed, the other side's may still succeed.
OTHER_SIDE_SECONDS = 2.0

WRONG_CREDENTIALS = 401
# The other problems that a mesh knows follow from allowing it only one lane.
PEER_PROBLEMS = (kinds.VERSION_MISMATCH.code, kinds.PEER_REFUSES.code)


class LaneResult(Struct, frozen=True):
    works: bool
    detail: str  # the route, or why it failed


class Visit:
    """One stay at the signaling server: what it offers, and who is there."""

    def __init__(self) -> None:
        self.services = Services()
        self.present: dict[MemberId, Credential] = {}
        self._is_welcomed = False

    async def make(self, identity: Identity, url: str, config: NetworkConfig) -> None:
        """Raises `SignalingError`."""
        client = SignalingClient(identity, url, config.ca_file, self, probe=True)
        async with _running(client.connect_once()) as connection:
            while not connection.done() and not self._is_welcomed:
                await asyncio.sleep(POLL_SECONDS)
            await asyncio.wait([connection], timeout=PRESENCE_SECONDS)

    def services_changed(self, services: Services | None) -> None:
        if services is not None:
            self.services = services
            self._is_welcomed = True

    def presence(self, member: MemberId, credentials: list[Credential]) -> None:
        if credentials:
            self.present[member] = credentials[0]
        else:
            self.present.pop(member, None)

    def signal(self, sealed: bytes) -> None: ...

    def relayed(self, packet: bytes) -> None: ...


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
    alone = structs.replace(config, **{key: name == lane for name, key in LANE_SWITCHES.items()})
    caller = ProbeListener(
        lambda c: None if c.id in members else "this is only a probe", calls=True
    )
    mesh = Mesh(identity, url, alone, caller, probe=True)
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
                    # Only its own time limit tells a stall from a closed port.
                    deadlines[member] = max(deadline, now + FAILURE_REPORT_SECONDS)
                    continue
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


class Check(Struct, frozen=True):
    name: str
    result: Literal["ok", "failed", "skipped"]
    detail: str


class MemberCheck(Struct, frozen=True):
    name: str
    online: bool
    lanes: dict[LaneName, LaneResult]

    def works(self, lane: LaneName) -> bool:
        return lane in self.lanes and self.lanes[lane].works

    @property
    def stalls(self) -> bool:
        return "tls" in self.lanes and self.lanes["tls"].detail.endswith(STALLS)

    @property
    def is_cut_off(self) -> bool:
        return self.online and not any(map(self.works, self.lanes))


class Diagnosis(Struct):
    ok: bool = False  # signaling works, and some lane opens to each member that is online
    checks: list[Check] = []
    peers: list[MemberCheck] = []
    advice: list[str] = []


@dataclass(frozen=True)
class NodeSetup:
    """All that the checks need to know of the node."""

    identity: Identity
    url: str
    config: NetworkConfig
    known: dict[MemberId, str]  # the names of the members that it should link to
    is_wanted: Callable[[MemberId, str], bool]
    daemon_lanes: dict[MemberId, str | None] | None  # None if no daemon runs
    notes: tuple[str, ...] = ()  # advice from what only the running daemon can tell


class Doctor:
    def __init__(self, setup: NodeSetup, seconds: float, progress: Callable[[str], None]) -> None:
        self._setup = setup
        self._config = setup.config
        self._seconds = seconds
        self._progress = progress
        self._visit = Visit()
        self._found = Diagnosis()

    async def examine(self) -> Diagnosis:
        found = self._found
        for note in self._setup.notes:
            self._advise(note)
        if await self._check_signaling():
            if self._config.webrtc:
                await self._check_servers()
            await self._check_members()
            self._advise_on_lanes()
            found.ok = not any(peer.is_cut_off for peer in found.peers)
        return found

    def _note(self, name: str, result: Literal["ok", "failed", "skipped"], detail: str) -> None:
        self._found.checks.append(Check(name, result, printable(detail)))

    def _advise(self, advice: str) -> None:
        if (advice := printable(advice, 600)) not in self._found.advice:
            self._found.advice.append(advice)

    async def _check_signaling(self) -> bool:
        url = self._setup.url
        self._progress("Trying the signaling server")
        try:
            await self._visit.make(self._setup.identity, url, self._config)
        except SignalingError as error:
            self._note("signaling", "failed", error.problem.message)
            self._advise(error.problem.remedy)
            if isinstance(error.__cause__, OSError) and not proxy_for(url):
                parts = urlsplit(url)
                port = parts.port or (443 if parts.scheme == "wss" else 80)
                server = join_address(parts.hostname or "", port)
                self._advise(f"The firewall must allow outgoing TCP to {server}.")
            return False
        self._note("signaling", "ok", url + (" through the proxy" if proxy_for(url) else ""))
        return True

    async def _check_servers(self) -> None:
        if untuned := tuning_problem():
            self._note("tuning", "failed", untuned.message)
            self._advise(untuned.remedy)
        self._progress("Trying STUN and TURN")
        settings = ice_settings(self._config, self._setup.url, self._visit.services)
        found = await survey(settings)
        if "host" not in found.addresses:
            self._note("udp", "failed", str(found.problems.get("host", "no address to bind")))
            self._advise("Check `network.bind` and widen `network.port_range` in config.toml.")
            return
        self._judge_stun(settings, found)
        self._judge_turn(settings, found)

    def _judge_stun(self, settings: IceSettings, found: Survey) -> None:
        if "srflx" in found.addresses:
            nat = "a symmetric NAT" if found.is_symmetric else "a NAT"
            place = f"behind {nat}" if found.is_behind_nat else "with no NAT"
            self._note("stun", "ok", f"seen as {found.addresses['srflx'][0]}, {place}")
        elif "srflx" in found.problems:
            self._note(
                "stun", "failed", f"{settings.stun_url}: {describe(found.problems['srflx'])}"
            )
            server = (settings.stun_url or "").partition(":")[2]
            self._advise(f"Ask the firewall for outgoing UDP to {server} (STUN), and its replies.")
        else:
            self._note("stun", "skipped", "none is offered, or this node's addresses need none")

    def _judge_turn(self, settings: IceSettings, found: Survey) -> None:
        if settings.turn_url is None:
            self._note("turn", "skipped", "the signaling server offers none")
        elif "relay" in found.addresses:
            self._note("turn", "ok", f"relays at {found.addresses['relay'][0]}")
        elif (code := found.turn_refusal) is not None:
            self._note("turn", "failed", f"{settings.turn_url}: refused with error {code}")
            self._advise(
                "Ask the server's operator to give coturn and peerd-signaling the same secret."
                if code == WRONG_CREDENTIALS
                else "Ask the server's operator to look at coturn's log and quotas."
            )
        else:
            self._note(
                "turn", "failed", f"{settings.turn_url}: {describe(found.problems['relay'])}"
            )
            scheme, _, rest = settings.turn_url.partition(":")
            server, _, options = rest.partition("?")
            kind = "TCP" if scheme == "turns" or "tcp" in options else "UDP"
            self._advise(f"Ask the firewall for outgoing {kind} to {server} (TURN).")

    async def _check_members(self) -> None:
        setup = self._setup
        online = {
            member: credential.name
            for member, credential in self._visit.present.items()
            if is_member(credential, setup.identity.swarm)
            and setup.is_wanted(member, credential.name)
        }
        results = {
            lane: await self._try(lane, set(online))
            for lane, switch in LANE_SWITCHES.items()
            if online
            and getattr(self._config, switch)
            and (lane != "relay" or self._visit.services.relay)
        }
        for member, name in sorted((setup.known | online).items(), key=lambda entry: entry[1]):
            lanes = {lane: found[member] for lane, found in results.items() if member in found}
            self._found.peers.append(MemberCheck(name, member in online, lanes))

    async def _try(self, lane: LaneName, members: set[MemberId]) -> dict[MemberId, LaneResult]:
        setup, config, services = self._setup, self._config, self._visit.services
        if lane == "relay" and services.relay_quota_spent:
            return dict.fromkeys(members, LaneResult(False, "its quota is spent"))
        self._progress(f"Trying the {lane} lane")
        if setup.daemon_lanes is not None:
            config = structs.replace(config, direct_port=0, advertise=[])  # the daemon holds them
        results = await try_lane(
            lane, setup.identity, setup.url, config, members, self._seconds, self._notice
        )
        for member, in_use in (setup.daemon_lanes or {}).items():
            if in_use == lane and member in results and not results[member].works:
                results[member] = LaneResult(True, "in use by the daemon")
        return results

    def _notice(self, mesh: Mesh) -> None:
        for problem in mesh.problems():
            if problem.code in PEER_PROBLEMS:
                self._advise(f"{problem.message} {problem.remedy}")

    def _advise_on_lanes(self) -> None:
        config, services = self._config, self._visit.services
        slow = [peer for peer in self._found.peers if peer.online and not peer.works("tls")]
        if config.webrtc and (names := [peer.name for peer in slow if not peer.works("webrtc")]):
            ports = "ports {}-{}".format(*config.port_range) if config.port_range else "any port"
            self._advise(
                f"For WebRTC to {', '.join(names)}, both firewalls must allow outgoing UDP (here"
                f" from {ports}) and its replies. Run `peerd doctor` at the other end too."
            )
            if services.turn_url is None:
                self._advise("If a NAT is symmetric, ask the server's operator to add --turn-url.")
        if names := [peer.name for peer in slow if peer.stalls]:
            self._advise(
                f"The path to {', '.join(names)} seems to drop large packets. {STALL_REMEDY}"
            )
        if config.direct and (names := [peer.name for peer in slow if not peer.stalls]):
            port = f"port {config.direct_port}" if config.direct_port else "one port"
            self._advise(
                f"For the faster direct lane to {', '.join(names)}, either"
                f" site can allow incoming TCP on {port}, named as `network.direct_port`."
            )
        if not services.relay and any(peer.is_cut_off for peer in slow):
            self._advise("If no firewall can change, ask the server's operator to add --relay.")
