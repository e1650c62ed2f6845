"""An attempt after its last confirmation: reveal, unmask, store, sign and commit.

From here on this node's update is spent. It enters no other sum, whatever happens.
"""

from collections.abc import Callable, Mapping
from typing import Self

from peerd.aggregation.fixed_point import BadMean
from peerd.aggregation.setup import Setup
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.attempt import Attempt, charge, check_seeds
from peerd.protocol.context import Context
from peerd.protocol.effects import Opened, SendBulk
from peerd.protocol.exchange import Exchange, Plan, payload_of
from peerd.protocol.head import Certificate, Head, Outcome
from peerd.protocol.messages import Bulk, BulkHeader, Seeds, Votes, WantSum
from peerd.protocol.spent import Spent, SpentMarks
from peerd.protocol.terms import Carry, Terms
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights


class Opening:
    def __init__(self, ctx: Context, terms: Terms, exchange: Exchange, digest: bytes) -> None:
        self.ctx, self.terms, self.exchange = ctx, terms, exchange
        self.proposal = terms.plan.proposal
        self.state: Weights | None = None
        self.carry: Carry | None = None
        self.failure: str | None = None
        self.mean_refused = False
        self.culprits: set[MemberId] = set()  # of a refused mean
        self.spent: Spent | None = None  # once it is on disk
        self.working = False  # on a job
        self.shelved = False  # it may still finish, but the node no longer waits for it
        self._digest = digest
        self._baggage: object = None
        self._setup: Setup | None = None
        self._sum_checked = True
        self._asked_at = -1  # the progress at which we last asked for the sum
        self._seeds: dict[MemberId, bytes] = {}
        self._outcome: Outcome | None = None
        self._votes: dict[MemberId, tuple[Outcome, bytes]] = {}

    @classmethod
    def after(cls, attempt: Attempt, marks: SpentMarks) -> Self:
        ctx, terms, own, digest = attempt.ctx, attempt.terms, attempt.own, attempt.digest
        assert terms is not None and digest is not None
        self = cls(ctx, terms, attempt.exchange, digest)
        self._seeds = attempt.early_seeds
        if own is None:
            self._proceed()
            return self
        self._baggage = own.baggage
        self.carry = attempt.rounding.left if attempt.rounding else None
        self._setup = own.content if isinstance(own.content, Setup) else None
        marks.add(self.proposal, own.digest, terms.declared)
        pledges = tuple(terms.pledges.values())
        spent = Spent(self.proposal, pledges, digest, attempt.secrets.seed, marks.marks)

        def spend() -> None:
            charge(ctx, own)
            if ctx.task.scheme != "local":  # nobody sees a lone site's update
                ctx.round_store.spend(spent)

        self._job(spend, lambda _: self._reveal(spent), "its update could not be booked")
        return self

    @classmethod
    def resumed(cls, ctx: Context, spent: Spent, layout: ModelLayout, setup: Setup | None) -> Self:
        """After a restart: the seed is on disk, and the masked sum comes from a holder."""
        plan = Plan.of(spent.proposal, layout, ctx.task.aggregation)
        pledges = dict(zip(spent.proposal.roster, spent.pledges, strict=True))
        terms = Terms(ctx.task, plan, layout, ctx.state, pledges, ctx.donor(pledges))
        self = cls(ctx, terms, Exchange(plan, ctx.me), spent.digest)
        self.shelved, self._sum_checked = True, False
        self.spent, self._setup, self._seeds[ctx.me] = spent, setup, spent.seed
        return self

    @property
    def progress(self) -> int:
        return self.exchange.progress + len(self._seeds) + len(self._votes)

    @property
    def certificate(self) -> Certificate | None:
        """The signatures so far on what we stored."""
        if self._outcome is None:
            return None
        votes = {m: vote for m, (outcome, vote) in self._votes.items() if outcome == self._outcome}
        return Certificate(self._outcome, votes)

    def awaited(self) -> tuple[str, set[MemberId]]:
        roster = set(self.proposal.roster)
        if missing := roster - self._seeds.keys():
            return "seed", missing
        return "signature", roster - self._votes.keys()

    def on_seeds(self, sender: MemberId, seeds: Mapping[MemberId, bytes]) -> None:
        fresh = {member: seed for member, seed in seeds.items() if self._seeds.get(member) != seed}
        check_seeds(self.terms.pledges, fresh)
        if fresh:
            self._seeds |= fresh
            self.ctx.forward(self.proposal, sender, Seeds(self.proposal.id, fresh))
            self._proceed()

    def on_votes(self, sender: MemberId, certificate: Certificate) -> None:
        """The signatures have been checked."""
        outcome = certificate.outcome
        if (outcome.roster, outcome.head.round) != (self.proposal.roster, self.proposal.round):
            return
        votes = {member: (outcome, vote) for member, vote in certificate.votes.items()}
        if any(member not in self._votes for member in votes):
            self.ctx.forward(self.proposal, sender, Votes(certificate))
        # A vote for an earlier attempt by this roster may come late, and must not oust a good one.
        self._votes |= {
            member: vote
            for member, vote in votes.items()
            if member not in self._votes or self._votes[member][0] != self._outcome
        }

    def on_want_sum(self, sender: MemberId) -> None:
        peer, plan = self.ctx.peers[sender], self.terms.plan
        asked_before, peer.served_sum = peer.served_sum == self.proposal.id, self.proposal.id
        if self._sum_checked and sender in self.proposal.roster and not asked_before:
            for number in range(plan.blocks):
                header = BulkHeader(self.proposal.id, Bulk.SUM, number)
                payload = payload_of(self.exchange.total[plan.block(number)])
                self.ctx.effects.append(SendBulk((sender,), header, payload))

    def on_block(self, header: BulkHeader, payload: memoryview) -> None:
        if header.kind is Bulk.SUM and not self.exchange.complete:
            self.exchange.set_sum(header.number, self.terms.plan.words(header.number, payload))
            self._proceed()

    def repeat(self) -> None:
        """Pass on all we have, for members that missed a message or came back."""
        ctx, neighbours = self.ctx, self.ctx.neighbours(self.proposal)
        if self._seeds:
            ctx.send(neighbours, Seeds(self.proposal.id, dict(self._seeds)))
        if (certificate := self.certificate) is not None:
            ctx.send(neighbours, Votes(certificate))
        holders = [m for m, status in ctx.statuses().items() if status.attempt == self.proposal.id]
        if (
            holders
            and not self.exchange.complete
            and self._asked_at in (-1, self.exchange.progress)
        ):
            ctx.send([holders[int(ctx.uniform() * len(holders))]], WantSum(self.proposal.id))
        self._asked_at = self.exchange.progress
        self._proceed()

    def _reveal(self, spent: Spent) -> None:
        self.spent, self._seeds[self.ctx.me] = spent, spent.seed
        message = Seeds(self.proposal.id, {self.ctx.me: spent.seed})
        self.ctx.send(self.ctx.neighbours(self.proposal), message)

    def _proceed(self) -> None:
        if self.working or self.failure or self._outcome or not self.exchange.complete:
            return
        total = self.exchange.total
        if not self._sum_checked:
            self._job(lambda: self.terms.digest_of(total), self._check_sum, None)
        elif (state := self.state) is not None:
            self._job(lambda: self._store(state), self._vote, None)
        elif len(self._seeds) == len(self.proposal.roster):
            self._job(self._unmask, self._opened, "it could not be opened")

    def _check_sum(self, digest: bytes) -> None:
        self._sum_checked = digest == self._digest
        if not self._sum_checked:
            self.failure = "a holder sent another sum than the confirmed one"

    def _unmask(self) -> Weights | BadMean:
        try:
            return self.terms.open(self.exchange.total, self._seeds, self._setup)
        except BadMean as error:
            return error.with_traceback(None)

    def _opened(self, result: Weights | BadMean) -> None:
        if isinstance(result, BadMean):
            names, self.culprits = self.ctx.names, self.terms.culprits(result)
            self.failure = f"the mean of {names(self.proposal.roster)} was refused: {result}"
            if self.culprits:
                self.failure += f", because of {names(self.culprits)}"
            self.mean_refused = True
        else:
            self.state = result
            self.ctx.effects.append(Opened(self.proposal.round, result))

    def _store(self, state: Weights) -> Outcome:
        head = Head(self.ctx.signed_task.version, self.proposal.round, *state.digests())
        self.ctx.round_store.store(head, state, self._baggage)
        file = FileRef(head.digest, len(state.data))
        return Outcome(self.proposal.task_digest, head, file, self.proposal.roster)

    def _vote(self, outcome: Outcome) -> None:
        self._outcome = outcome
        if self.ctx.me in self.proposal.roster:
            vote = self.ctx.identity.key.sign("head", outcome.plain())
            self._votes[self.ctx.me] = (outcome, vote)
            message = Votes(Certificate(outcome, {self.ctx.me: vote}))
            self.ctx.send(self.ctx.neighbours(self.proposal), message)

    def _job(
        self, work: Callable[[], object], done: Callable[..., None], fatal: str | None
    ) -> None:
        """Unless failing is `fatal`, the job is tried again on the next beat."""

        def finished(result: object) -> None:
            self.working = False
            done(result)
            self._proceed()

        def failed() -> None:
            self.working, self.failure = False, fatal

        self.working = True
        self.ctx.job(work, finished, failed)
