"""The life of one link: it opens the lanes, and opens them again when they are lost.

The caller, who is the member with the lower id, starts WebRTC and the relay. Both dial directly.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

import structlog

from peerd.errors import PeerError, printable
from peerd.membership.seats import Credential
from peerd.net.interface import Lane, LaneName, closed_on_failure
from peerd.net.lanes import RELAY_HANDSHAKE_SECONDS, Lanes
from peerd.net.link import Link, LinkOwner, SendQueue
from peerd.net.signals import Answer, Body, Contact, Offer
from peerd.runtime.pacing import Backoff, Bucket
from peerd.runtime.sockets import describe

ANSWER_SECONDS = 15.0
RELAY_AFTER_SECONDS = 3.0  # how much earlier the other lanes start
CALLEE_DIALS_AFTER_SECONDS = 1.5
RETRY_FIRST_SECONDS, RETRY_CAP_SECONDS = 0.25, 120.0
STEADY_SECONDS = 30.0  # a lane that lasted this long resets its back-off
OFFERS_PER_SECOND, OFFER_BURST = 1, 10

log = structlog.get_logger()


class SessionOwner(LinkOwner, Protocol):
    @property
    def can_relay(self) -> bool: ...

    def signal(self, body: Body) -> None: ...

    def opened(self) -> None:
        """The first lane is open."""


@dataclass
class _Effort:
    """Our attempts at one kind of lane."""

    backoff: Backoff = field(
        default_factory=lambda: Backoff(RETRY_FIRST_SECONDS, RETRY_CAP_SECONDS)
    )
    task: asyncio.Task[None] | None = None
    due: float = 0.0
    opened_at: float = 0.0


class LinkSession:
    def __init__(
        self, owner: SessionOwner, lanes: Lanes, link_id: bytes, peer: Credential, contact: Contact
    ) -> None:
        self.id = link_id
        self.credential = peer
        self.contact = contact
        self.shared_lanes = [name for name in lanes.enabled if name in contact.lanes]
        self.link = Link(owner, SendQueue(lanes.throttle, lanes.progress), lanes.traffic)
        self.is_up = False
        self.failures: dict[LaneName, str] = {
            name: "it is turned off at that site"
            for name in lanes.enabled
            if name not in contact.lanes
        }
        self.confirmed_at: float | None = None
        self._owner = owner
        self._lanes = lanes
        self._is_caller = lanes.identity.id < peer.id
        self._efforts = {name: _Effort() for name in self.shared_lanes}
        self._attempt = 0  # of WebRTC
        self._answer: asyncio.Future[str] | None = None
        self._offers = Bucket(OFFERS_PER_SECOND, OFFER_BURST)
        self._closed = False
        lanes.expected[link_id] = self

    def confirm(self) -> None:
        """Both sides hold this session."""
        if self.confirmed_at is None:
            self.confirmed_at = time.monotonic()
            if "tls" in self._efforts and not self._is_caller:
                self._efforts["tls"].due = self.confirmed_at + CALLEE_DIALS_AFTER_SECONDS
            self.open_lanes()

    def close(self, reason: str) -> None:
        self._closed = True
        del self._lanes.expected[self.id]
        for effort in self._efforts.values():
            if effort.task is not None:
                effort.task.cancel()
        self.link.close(reason)

    def open_lanes(self) -> None:
        if self._closed or self.confirmed_at is None:
            return
        now = time.monotonic()
        for name, effort in self._efforts.items():
            if effort.task is not None or now < effort.due or self.link.has(name):
                continue
            if name == "tls":
                self._try(name, self._dial)
            elif name == "webrtc" and self._is_caller:
                self._try(name, self._offer)
            elif name == "relay" and self._is_caller and self._needs_relay(now - self.confirmed_at):
                self._try(name, self._relay)

    def _needs_relay(self, waited_seconds: float) -> bool:
        hopeless = all(name in self.failures for name in self.shared_lanes if name != "relay")
        is_time = hopeless or self.is_up or waited_seconds >= RELAY_AFTER_SECONDS
        return is_time and self.link.needs_lane and self._owner.can_relay

    def attach(self, lane: Lane) -> None:
        if self._closed:
            lane.close()
            return
        log.debug("lane open", peer=self.credential.name, lane=lane.name, route=lane.route)
        self.failures.pop(lane.name, None)
        self._efforts[lane.name].opened_at = time.monotonic()
        channel = self.link.add(lane)
        if not self.is_up:
            self.is_up = True
            self._owner.opened()
        if not self._closed:
            lane.start(channel)
            self.confirm()  # the peer's Start may have been lost

    def lane_lost(self, name: LaneName, reason: str) -> None:
        log.info("lane lost", peer=self.credential.name, lane=name, reason=printable(reason))
        effort, now = self._efforts[name], time.monotonic()
        if now - effort.opened_at > STEADY_SECONDS:
            effort.backoff.reset()
        effort.due = now + effort.backoff.delay()
        self.failures[name] = printable(reason)
        self.open_lanes()

    def offered(self, offer: Offer) -> None:
        effort = self._efforts.get("webrtc")
        is_new = offer.attempt > self._attempt
        if effort is not None and is_new and not self._is_caller and self._offers.allows():
            self._attempt = offer.attempt
            self.link.vouch()
            if effort.task is not None:
                effort.task.cancel()
            self._try("webrtc", lambda: self._answer_offer(offer))

    def answered(self, answer: Answer) -> None:
        if answer.attempt == self._attempt and self._answer and not self._answer.done():
            self._answer.set_result(answer.sdp)
            self.link.vouch()

    def _try(self, name: LaneName, opener: Callable[[], Awaitable[Lane]]) -> None:
        effort = self._efforts[name]

        async def attempt() -> None:
            try:
                lane = await opener()
            except PeerError as error:
                self._owner.failed(error)
            except OSError as error:
                self.failures[name] = reason = printable(describe(error))
                log.debug("lane failed", peer=self.credential.name, lane=name, reason=reason)
                effort.due = time.monotonic() + effort.backoff.delay()
            else:
                self.attach(lane)
            effort.task = None
            self.open_lanes()

        effort.task = self._lanes.tasks.start(attempt())

    async def _dial(self) -> Lane:
        contact, proof = self.contact, self._lanes.proof(self.id, self.contact)
        return await self._lanes.direct.dial(contact.addresses, contact.certificate, proof)

    async def _relay(self) -> Lane:
        member, proof = self.credential.id, self._lanes.proof(self.id, self.contact)
        async with asyncio.timeout(RELAY_HANDSHAKE_SECONDS):
            return await self._lanes.relay.dial(member, self.id, self.contact.certificate, proof)

    async def _offer(self) -> Lane:
        lane = self._lanes.new_webrtc()
        with closed_on_failure(lane):
            sdp = await lane.offer()
            self._attempt += 1
            self._answer = asyncio.get_running_loop().create_future()
            self._owner.signal(Offer(self.id, self._attempt, sdp))
            async with asyncio.timeout(ANSWER_SECONDS):
                answer = await self._answer
            await lane.accept(answer)
            await lane.opened()
        return lane

    async def _answer_offer(self, offer: Offer) -> Lane:
        lane = self._lanes.new_webrtc()
        with closed_on_failure(lane):
            self._owner.signal(Answer(self.id, offer.attempt, await lane.answer(offer.sdp)))
            await lane.opened()
        return lane
