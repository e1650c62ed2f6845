"""A round as one secure sum: the codec's words go in, and a stored, signed head comes out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from peerd.aggregation.apply import BadMean
from peerd.aggregation.codecs.base import Blocks, Codec, Declared, Mean, Terms, Unsent
from peerd.aggregation.pairs import Secrets
from peerd.membership.keys import sha256, statement
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.contributions import Contribution
from peerd.protocol.effects import Computation, Job, Outbox, Send
from peerd.protocol.events import AttemptFailed, Opened
from peerd.protocol.head import Certificate, Head, Outcome
from peerd.protocol.members import Members
from peerd.protocol.messages import MAX_REASON_CHARACTERS, Abort, Proposal, Vote, Votes
from peerd.protocol.spent import Leftover, Spent, SpentMarks
from peerd.protocol.storage import Spend, StoreCandidate
from peerd.protocol.sum.attempt import Attempt, Failure
from peerd.protocol.sum.exchange import Plan, Pledges
from peerd.protocol.sum.opening import Opening
from peerd.protocol.sum.topologies import choose_topology
from peerd.protocol.sum.topologies.base import REPEAT_FANOUT
from peerd.weights.rest import Rest
from peerd.weights.values import Weights

T = TypeVar("T")


@dataclass(frozen=True)
class Round:
    """What follows from a proposal, at this node."""

    proposal: Proposal
    task_version: int
    codec: Codec[Any, Mean]
    masked: bool
    members: Members
    outbox: Outbox

    def plan(self) -> Plan:
        proposal, ring = self.proposal, self.codec.ring
        topology = choose_topology(proposal.roster, proposal.hub, ring, proposal.slices)
        return Plan(proposal.id, topology, ring, self.masked)


@dataclass(frozen=True, eq=False)
class Decode(Computation[Mean | BadMean]):
    codec: Codec[Any, Mean]
    declared: Declared
    blocks: Blocks

    def run(self) -> Mean | BadMean:
        try:
            return self.codec.decode(self.declared, self.blocks)
        except BadMean as error:  # copied, since its frames hold a whole model
            return BadMean(str(error), error.culprits)


@dataclass(frozen=True, eq=False)
class HashWeights(Computation[tuple[bytes, bytes]]):
    weights: Weights

    def run(self) -> tuple[bytes, bytes]:
        return self.weights.digests()


class Summing:
    """Feeds this node's contribution into an attempt. A hub has none."""

    def __init__(
        self,
        round: Round,
        own: Contribution | None,
        random: Callable[[int], bytes],
        *,
        proposes: bool,
    ) -> None:
        self.round, self.own, self._entropy = round, own, random(32)
        self.unsent: Unsent | None = None
        self.rest: Rest | None = None
        plan, members, codec = round.plan(), round.members, round.codec
        declared = codec.declare(own.values) if own else None
        if proposes or members.me == plan.topology.relay:
            round.outbox.send(plan.topology.neighbours(members.me), round.proposal)
        self.attempt = Attempt(
            *(plan, members.identity, members.registry, round.outbox, Secrets(members.me, random)),
            declared,
            lambda theirs: codec.objection(theirs, declared),
        )

    @property
    def progress(self) -> int:
        return self.attempt.progress

    def step(self) -> None:
        attempt, own, members = self.attempt, self.own, self.round.members
        if own is None or not attempt.wants_words:
            return
        if own.earlier and own.earlier.terms != _terms_digest(attempt.pledges):
            # Two roundings of one update would tell more than one.
            attempt.fail(f"{members.names([members.me])} summed its update under other weights")
        elif own.record and not (self.round.masked or own.paid):
            self._pay(own)  # without masks, the first block is already a release
        else:
            # The same for the same update, or summing it often would average the dither away.
            secret = sha256(b"peerd dither", members.identity.key.secret, own.digest or b"")
            public = members.me, _declared(attempt.pledges), attempt.plan.blocks
            terms = Terms(*public, secret, self._entropy, attempt.shares_of_zero, own.unsent)
            encoding = self.round.codec.encode(own.values, terms)
            self.unsent, self.rest = encoding.unsent, encoding.rest
            attempt.contribute(encoding.blocks)

    def call_off(self, failure: Failure) -> None:
        plan, outbox = self.attempt.plan, self.round.outbox
        abort = Abort(plan.id, failure.reason[:MAX_REASON_CHARACTERS])
        outbox.send(plan.topology.neighbours(self.round.members.me), abort)
        outbox.unsend(plan.id)
        outbox.tell(AttemptFailed(self.round.proposal.round, failure.reason))

    def _pay(self, own: Contribution) -> None:
        def done(_: None) -> None:
            own.paid = True

        def failed() -> None:
            own.paying = False
            self.attempt.fail_here()

        if not own.paying:
            own.paying = True
            self.round.outbox.start(Spend(own.record), done, failed)


class Signing:
    """Opens an agreed sum, stores its result, and gathers the signatures on it.

    The seed leaves only after the update is paid for and marked on disk, and the signature only
    after the result is stored. From here on the update enters no other sum, whatever happens.
    """

    def __init__(self, round: Round, opening: Opening, spent: Spent | None = None) -> None:
        self.round, self.opening = round, opening
        self.spent = spent  # once it is on disk
        self.unsent: Unsent | None = None
        self.mean: Mean | None = None
        self.refusal: BadMean | None = None
        self.working = False  # on a job
        self._local: Path | None = None  # the trainer's own state, which is stored with the result
        self._failure: str | None = None
        self._head: Head | None = None
        self._outcome: Outcome | None = None  # once it is stored
        self._votes: dict[MemberId, tuple[Outcome, bytes]] = {}
        self._neighbours = opening.plan.topology.neighbours(round.members.me)
        self._repeats, self._progress_at_beat = 0, -1

    @classmethod
    def after(
        cls,
        summing: Summing,
        marks: SpentMarks,
        booked: Callable[[Spent | None], None],
        *,
        alone: bool,
    ) -> Self:
        """`booked` hears of the mark once it is on disk, or of none if it could not be written."""
        attempt, own, proposal = summing.attempt, summing.own, summing.round.proposal
        self = cls(summing.round, attempt.opening())
        if own is not None:
            self._local, self.unsent = own.record.local if own.record else None, summing.unsent
            marks.add(proposal, own.digest, _terms_digest(attempt.pledges))
            pledges, seed = tuple(attempt.pledges.values()), attempt.secrets.seed
            rest = proposal.id.hex() if summing.rest else None
            carried = Leftover(own.record.snapshot if own.record else "", rest)
            spent = Spent(proposal, pledges, self.opening.digest, seed, marks.marks, carried)
            # Nobody sees a lone site's update.
            written = None if own.paid else own.record, None if alone else spent
            job = Spend(*written, summing.rest, then=self.opening.revelation(seed))
            fatal = "its update could not be booked"
            self._start(job, lambda _: self._revealed(spent), fatal, lambda: booked(self.spent))
        return self

    @classmethod
    def resumed(cls, round: Round, spent: Spent) -> Self:
        """After a restart: the seed is on disk, and the masked sum comes from a holder."""
        me, pledges = round.members.me, dict(zip(spent.proposal.roster, spent.pledges, strict=True))
        opening = Opening(round.plan(), me, round.outbox, pledges, spent.digest, {me: spent.seed})
        return cls(round, opening, spent)

    @property
    def progress(self) -> int:
        return self.opening.progress + len(self._votes)

    @property
    def failure(self) -> Failure | None:
        names, refusal = self.round.members.names, self.refusal
        if refusal is None:
            reason = self._failure or self.opening.failure
            return Failure(reason) if reason else None
        cause = f", because of {names(refusal.culprits)}" if refusal.culprits else ""
        reason = f"the mean of {names(self.round.proposal.roster)} was refused: {refusal}{cause}"
        return Failure(reason, frozenset(refusal.culprits) - {self.round.members.me})

    @property
    def certificate(self) -> Certificate | None:
        """The signatures so far on what we stored."""
        if self._outcome is None:
            return None
        votes = {m: vote for m, (outcome, vote) in self._votes.items() if outcome == self._outcome}
        return Certificate(self._outcome, votes)

    def awaited(self) -> tuple[str, set[MemberId]]:
        if missing := self.opening.awaited():
            return "seed", missing
        return "signature", set(self.round.proposal.roster) - self._votes.keys()

    def step(self) -> None:
        if self.working or self._outcome or self.failure:
            return
        if self.mean is None:
            if blocks := self.opening.blocks():
                job = Decode(self.round.codec, _declared(self.opening.pledges), blocks)
                self._start(job, self._decoded, "it could not be opened")
        elif self._head is None:
            self._start(HashWeights(self.mean.weights), self._hashed)
        else:
            self._store(self._head, self.mean.weights)

    def certificate_of(self, vote: Vote) -> Certificate:
        proposal = self.round.proposal
        outcome = Outcome(proposal.task_digest, vote.head, vote.file, proposal.roster)
        return Certificate(outcome, {vote.member: vote.signature})

    def receive_votes(self, sender: MemberId, certificate: Certificate) -> None:
        """The signatures have been checked."""
        outcome, proposal = certificate.outcome, self.round.proposal
        if (outcome.roster, outcome.head.round) != (proposal.roster, proposal.round):
            return
        if certificate.votes.keys() - self._votes.keys():
            onward = self.opening.plan.topology.onward(self.round.members.me, sender)
            self.round.outbox.send(onward, self._message(certificate))
        # A vote for an earlier attempt by this roster may come late, and must not oust a good one.
        for member, vote in certificate.votes.items():
            if member not in self._votes or self._votes[member][0] != self._outcome:
                self._votes[member] = outcome, vote

    def repeat(self, holder: list[MemberId]) -> None:
        """Pass on all we have, for members that missed a message or came back."""
        moving, self._progress_at_beat = self.progress != self._progress_at_beat, self.progress
        if (moving or self.working) and len(self._neighbours) > REPEAT_FANOUT:
            return  # a large roster's opening outlasts a beat with nothing lost
        self.opening.repeat(holder)
        self._repeats += 1
        if (certificate := self.certificate) is not None:
            some = self.opening.plan.topology.some_neighbours(self.round.members.me, self._repeats)
            self.round.outbox.send(some, Votes(certificate))

    def _message(self, certificate: Certificate) -> Vote | Votes:
        if len(certificate.votes) != 1:
            return Votes(certificate)
        ((member, signature),), outcome = certificate.votes.items(), certificate.outcome
        return Vote(self.round.proposal.id, member, outcome.head, outcome.file, signature)

    def _revealed(self, spent: Spent) -> None:
        self.spent = spent
        self.opening.note_revealed(spent.seed)

    def _decoded(self, result: Mean | BadMean) -> None:
        if isinstance(result, BadMean):
            self.refusal = result
        else:
            self.mean = result
            self.round.outbox.tell(Opened(self.round.proposal.round))

    def _hashed(self, digests: tuple[bytes, bytes]) -> None:
        self._head = Head(self.round.task_version, self.round.proposal.round, *digests)

    def _store(self, head: Head, weights: Weights) -> None:
        proposal, identity = self.round.proposal, self.round.members.identity
        file = FileRef(head.digest, len(weights.data))
        outcome = Outcome(proposal.task_digest, head, file, proposal.roster)
        signs = identity.id in proposal.roster
        votes = {identity.id: identity.key.sign("head", outcome.plain())} if signs else {}

        def stored(_: None) -> None:
            self._outcome = outcome
            self._votes |= {member: (outcome, vote) for member, vote in votes.items()}

        vote = Send(self._neighbours, self._message(Certificate(outcome, votes))) if signs else None
        self._start(StoreCandidate(head, weights, self._local, then=vote), stored)

    def _start(
        self,
        job: Job[T],
        done: Callable[[T], None],
        fatal: str | None = None,
        ended: Callable[[], None] = lambda: None,
    ) -> None:
        """Unless failing is `fatal`, a later step starts the job again. `ended` follows either."""

        def finished(result: T) -> None:
            self.working = False
            done(result)
            ended()

        def failed() -> None:
            self.working, self._failure = False, fatal
            ended()

        self.working = True
        self.round.outbox.start(job, finished, failed)


def _declared(pledges: Pledges) -> Declared:
    return {member: pledge.declared for member, pledge in pledges.items()}


def _terms_digest(pledges: Pledges) -> bytes:
    return sha256(statement("declared", [pledge.declared for pledge in pledges.values()]))
