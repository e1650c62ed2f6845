"""This node's means of opening lanes, which all its links share."""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

import structlog

from peerd.api.reports import Problem
from peerd.config.settings import NetworkConfig
from peerd.membership.keys import verify
from peerd.membership.seats import Credential, Identity, MemberId
from peerd.net.addresses import bind_addresses, stays_on_loopback
from peerd.net.direct import Direct
from peerd.net.interface import LANE_SWITCHES, Lane, LaneName, Traffic, closed_on_failure
from peerd.net.relay import Relay
from peerd.net.signals import Contact
from peerd.net.tls import TlsCertificate, TlsLane
from peerd.net.wire import Services
from peerd.runtime.pacing import Throttle
from peerd.runtime.tasks import Tasks

if TYPE_CHECKING:
    from peerd.net.webrtc import IceSettings, WebRtcLane

LINK_ID_BYTES = 32
RELAY_HANDSHAKE_SECONDS = 15.0
RELEASE_SECONDS = 1.0

log = structlog.get_logger()


class Expectant(Protocol):
    """A link for which a TLS lane may come in."""

    credential: Credential
    shared_lanes: list[LaneName]

    def attach(self, lane: Lane) -> None: ...


def ice_settings(
    config: NetworkConfig, signaling_url: str | None, services: Services
) -> "IceSettings":
    from peerd.net.webrtc import IceSettings

    bound, stun_url = bind_addresses(config, signaling_url), services.stun_url
    if stun_url is None and services.stun_port is not None and not stays_on_loopback(bound):
        host = urlsplit(signaling_url or "").hostname or ""
        if ":" not in host:  # STUN is asked over IPv4 only
            stun_url = f"stun:{host}:{services.stun_port}"
    return IceSettings(
        addresses=bound,
        port_range=config.port_range,
        stun_url=stun_url,
        turn_url=services.turn_url,
        turn_username=services.turn_username,
        turn_password=services.turn_password,
    )


class Lanes:
    def __init__(
        self,
        identity: Identity,
        signaling_url: str | None,
        config: NetworkConfig,
        send_relayed: Callable[[MemberId, bytes], None],
    ) -> None:
        self.identity = identity
        self.tasks = Tasks()
        self.traffic = Traffic()
        self.throttle = Throttle()
        self.progress = asyncio.Event()
        self.expected: dict[bytes, Expectant] = {}  # by the link's id
        self.services = Services()  # the latest, which outlive the connection that brought them
        self._config = config
        self._signaling_url = signaling_url
        bound = bind_addresses(config, signaling_url)
        self._certificate = TlsCertificate()
        self._webrtc: weakref.WeakSet[WebRtcLane] = weakref.WeakSet()
        self.direct = Direct(config, bound, self._certificate, self.traffic, self._admit)
        self.relay = Relay(
            self._certificate,
            self.traffic,
            send_relayed,
            self._expects_relay,
            lambda lane: self.tasks.start(self._admit_relayed(lane)),
        )
        self.enabled = [name for name, switch in LANE_SWITCHES.items() if getattr(config, switch)]
        self.untuned: Problem | None = None
        if config.webrtc:
            # It is slow and large to load, so do that before any heartbeat is due, or never.
            from peerd.net.webrtc import tuning_problem

            self.untuned = tuning_problem()

    def start(self) -> None:
        if self.untuned:
            log.warning("WebRTC is not tuned", reason=self.untuned.message)
        if self._config.direct:
            self.direct.start(self.tasks)

    async def stop(self) -> None:
        await self.tasks.stop()
        self.direct.close()
        lanes = list(self._webrtc)
        for lane in lanes:
            lane.close()
        if lanes:
            closing = [asyncio.create_task(lane.wait_closed()) for lane in lanes]
            await asyncio.wait(closing, timeout=RELEASE_SECONDS)

    def contact(self) -> Contact:
        addresses = self.direct.addresses(self.services.your_address) if self._config.direct else []
        return Contact(self.enabled, self._certificate.digest, addresses)

    def new_webrtc(self) -> "WebRtcLane":
        from peerd.net.webrtc import WebRtcLane

        lane = WebRtcLane(ice_settings(self._config, self._signaling_url, self.services))
        self._webrtc.add(lane)
        return lane

    def proof(self, link: bytes, contact: Contact) -> bytes:
        """Shows our key to the holder of that certificate, and is of no use anywhere else."""
        return link + self.identity.key.sign("lane", (link, contact.certificate))

    async def _admit(self, lane: TlsLane) -> None:
        with closed_on_failure(lane):
            proof = await lane.read_proof()
            link, signature = proof[:LINK_ID_BYTES], proof[LINK_ID_BYTES:]
            expectant, signed = self.expected.get(link), (link, self._certificate.digest)
            if (
                expectant is None
                or lane.name not in expectant.shared_lanes
                or not verify(expectant.credential.key, signature, "lane", signed)
            ):
                raise ConnectionError("no link waits for this lane")
            await lane.accept()
        expectant.attach(lane)

    def _expects_relay(self, member: MemberId, link: bytes) -> bool:
        return link in self.expected and self.expected[link].credential.id == member

    async def _admit_relayed(self, lane: TlsLane) -> None:
        with suppress(OSError):  # the dialer reports it, and tries again
            async with asyncio.timeout(RELAY_HANDSHAKE_SECONDS):
                await self._admit(lane)
