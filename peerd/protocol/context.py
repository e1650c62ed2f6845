"""What all parts of the round machine share: who we are, what we know, and the outbox."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from peerd.membership.registry import Registry
from peerd.membership.seats import Identity, MemberId
from peerd.membership.signed_task import SignedTask
from peerd.protocol.effects import Effect, Job, RoundStore, Send
from peerd.protocol.head import Certificate, Head
from peerd.protocol.messages import Message, Proposal, Status
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

BEAT_SECONDS = 2.0  # how often what may have been lost is said again
TROUBLE_SECONDS = 5.0  # how long a node stands aside after a job failed

T = TypeVar("T")


@dataclass
class Peer:
    """A linked member. All of it is forgotten when the link breaks."""

    status: Status | None = None
    layout: ModelLayout | None = None
    told_head: Head | None = None
    served_sum: bytes | None = None
    fetches: int = 0  # that we still have to answer


@dataclass
class Context:
    identity: Identity
    registry: Registry
    signed_task: SignedTask
    task: Task
    round_store: RoundStore
    random: Callable[[int], bytes]
    allowed: Callable[[MemberId], bool] = lambda member: True  # by this site's own policy
    certificate: Certificate | None = None  # of the head
    state: Weights | None = None  # of the head
    now: float = 0.0
    peers: dict[MemberId, Peer] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)
    chunks_fetched: int = 0
    trouble: Exception | None = None
    troubled_until: float = 0.0

    @cached_property
    def me(self) -> MemberId:
        return self.identity.id

    @cached_property
    def task_digest(self) -> bytes:
        return self.signed_task.digest

    @property
    def head(self) -> Head | None:
        return self.certificate.head if self.certificate else None

    @property
    def finished(self) -> bool:
        return self.head is not None and self.head.round >= self.task.training.rounds

    def is_hub(self, member: MemberId) -> bool:
        hub = self.task.aggregation.hub
        return hub is not None and self.registry.name(member) == hub

    def admitted(self, member: MemberId) -> bool:
        return self.registry.admitted(member) and (member == self.me or self.allowed(member))

    def is_news(self, head: Head) -> bool:
        return self.head is None or head > self.head

    def statuses(self) -> dict[MemberId, Status]:
        """Of the linked members that run the same task."""
        return {
            member: peer.status
            for member, peer in self.peers.items()
            if peer.status is not None and peer.status.task_digest == self.task_digest
        }

    def names(self, members: Iterable[MemberId]) -> str:
        return ", ".join(sorted(self.registry.name(member) for member in members))

    def donor(self, roster: Iterable[MemberId]) -> MemberId:
        """Who gives the first weights: the owner, whose seat expired as it founded the swarm.

        Without it, the seat that expires first. No member can choose that date, as it can its id.
        """
        return min(roster, key=lambda member: (self.registry.members[member].seat.expires, member))

    def stand_aside(self, error: Exception) -> None:
        self.trouble = error.with_traceback(None)  # its frames may hold a whole model
        self.troubled_until = self.now + TROUBLE_SECONDS

    def uniform(self) -> float:
        return int.from_bytes(self.random(4), "little") / 2**32

    def neighbours(self, proposal: Proposal) -> tuple[MemberId, ...]:
        """Those we talk to in an attempt. Under a hub, members talk only to it."""
        if proposal.hub in (None, self.me):
            return tuple(member for member in proposal.roster if member != self.me)
        assert proposal.hub is not None
        return (proposal.hub,)

    def send(self, to: Iterable[MemberId], message: Message) -> None:
        if linked := tuple(member for member in to if member in self.peers):
            self.effects.append(Send(linked, message))

    def forward(self, proposal: Proposal, sender: MemberId, message: Message) -> None:
        if proposal.hub == self.me:
            self.send((member for member in proposal.roster if member != sender), message)

    def job(
        self,
        work: Callable[[], T],
        done: Callable[[T], None],
        failed: Callable[[], None],
        *,
        paced: bool = False,
    ) -> None:
        def note(error: Exception) -> None:
            self.stand_aside(error)
            failed()

        self.effects.append(Job(work, done, note, paced))
