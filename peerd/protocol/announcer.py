"""Saying this node's status: on every change, on every beat, and to each new link."""

from msgspec.structs import replace

from peerd.membership.seats import MemberId
from peerd.protocol.effects import Outbox
from peerd.protocol.messages import RelayedStatuses, Status
from peerd.protocol.peers import Peers

BEAT_SECONDS = 2.0  # how often what may have been lost is said again
BEATS_PER_SECOND = 8  # on all links together, above which beats get rarer
BEATS_PER_STALL = 3  # but progress must be heard of before an attempt is given up


class Announcer:
    """A member with the same circle as ours is not sent our links, so a status has a fixed size."""

    def __init__(
        self, status: Status, peers: Peers, outbox: Outbox, stall_seconds: float, *, relays: bool
    ) -> None:
        self.status, self._peers, self._outbox, self._relays = status, peers, outbox, relays
        self._longest = stall_seconds / BEATS_PER_STALL
        self.beat_at = 0.0
        self._ungreeted: set[MemberId] = set()
        self._rate, self._max_slice = status.rate, status.max_slice

    def set_capacity(self, rate: float | None, max_slice: int) -> None:
        self._rate, self._max_slice = max(round(rate), 1) if rate else None, max_slice

    def beats(self, now: float) -> bool:
        if due := now >= self.beat_at:
            spread = min(len(self._peers.linked) / BEATS_PER_SECOND, self._longest)
            self.beat_at = now + max(BEAT_SECONDS, spread)
        return due

    def links_changed(self) -> None:
        """A large swarm's links come by the hundred, and wait for the usual beat."""
        if len(self._peers.linked) <= BEATS_PER_SECOND * BEAT_SECONDS:
            self.beat_at = 0.0

    def greet(self, member: MemberId) -> None:
        self._ungreeted.add(member)

    def announce(self, new: Status, progress: int, *, beat: bool) -> None:
        """`new` gets a ticket if it is ready, and keeps the old one for the same head and model."""
        old, peers = self.status, self._peers
        same_offer = old.ticket is not None and (old.head, old.layout) == (new.head, new.layout)
        ticket = None if new.activity != "ready" else old.ticket if same_offer else old.serial + 1
        new = replace(new, ticket=ticket, rate=self._rate, max_slice=self._max_slice)
        if beat or new != old or (ticket is not None and old.circle != peers.circle):
            said = {"links": peers.linked, "circle": peers.circle, "progress": progress}
            self.status = replace(new, serial=old.serial + 1, **said)
            self._tell(sorted(peers.linked))
        elif self._ungreeted:
            self._tell(sorted(self._ungreeted & peers.linked))
        self._ungreeted.clear()
        if beat and self._relays:
            self._outbox.send(sorted(peers.linked), RelayedStatuses.of(peers.statuses))

    def _tell(self, members: list[MemberId]) -> None:
        status, heard = self.status, self._peers.heard
        # One that we have not heard from yet is told all once we have.
        others = {m for m in members if m in heard and heard[m].circle != status.circle}
        self._outbox.send([m for m in members if m in others], status)
        brief = replace(status, links=frozenset())
        self._outbox.send([m for m in members if m not in others], brief)
