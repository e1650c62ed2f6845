"""The round machine: one node's side of the protocol for one task, with no I/O.

The shell feeds it links, messages and updates, then calls `step` with the time and carries out
the effects. A round goes:

    training -> ready -> Attempt -> Opening -> committed, and training again
                  ^---------'          '-----> shelved, and training again with a new salt
"""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from peerd.aggregation.setup import Setup
from peerd.aggregation.update import Update
from peerd.membership.keys import sha256
from peerd.membership.seats import MemberId
from peerd.protocol import layouts
from peerd.protocol.attempt import Attempt
from peerd.protocol.catchup import Catchup, commits
from peerd.protocol.context import BEAT_SECONDS, Context
from peerd.protocol.effects import AttemptFailed, Committed, Effect, Unsend
from peerd.protocol.head import Certificate, Head, Roster
from peerd.protocol.messages import (
    MAX_REASON_CHARACTERS,
    Abort,
    Activity,
    Proposal,
    RelayedStatuses,
    Status,
)
from peerd.protocol.opening import Opening
from peerd.protocol.planner import Planner
from peerd.protocol.spent import Spent, SpentMarks
from peerd.protocol.stalls import StallDetector
from peerd.protocol.terms import Carry, Contribution
from peerd.protocol.view import View
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

TICK_SECONDS = 0.25  # how finely deadlines are kept
REORDER_SECONDS = 1.0  # after an update that could not be used


@dataclass(frozen=True, eq=False)
class Order:
    """A request for one update. Only the newest order's update is taken."""

    head: Head
    state: Weights
    salt: int  # not 0 if an update from this head may be spent


class Machine:
    def __init__(
        self, ctx: Context, spent: Spent | None = None, *, serial: int = 0, marks_lost: bool = False
    ) -> None:
        """`serial` goes on from an earlier machine on the same links."""
        self.ctx = ctx
        self.planner = Planner(ctx)
        self.catchup = Catchup(ctx, ctx.signed_task.files.values(), self._commit)
        self.attempt: Attempt | None = None
        self.opening: Opening | None = None
        self.watch: StallDetector | None = None
        self.order: Order | None = None
        self.setup: Setup | None = None
        self.relayed: dict[MemberId, Status] = {}
        self.status = Status(
            task=ctx.signed_task.version,
            serial=serial,
            task_digest=ctx.task_digest,
            activity="idle",
        )
        self.wake_at = 0.0
        self.beat_at = 0.0
        self.forgotten: int | None = None  # a round that this site was in and has no mark of
        # Set by the shell.
        self.trainer: Activity = "idle"  # or loading, training or error
        self.paused = False
        self.held = False  # by the site's policy or privacy budget
        self.metrics: dict[str, float] = {}

        self._own: Contribution | None = None
        self._carry: Carry | None = None
        self._committing = 0
        self._spent = spent if spent and spent.proposal.task_digest == ctx.task_digest else None
        self._marks = SpentMarks(
            ctx.signed_task.version, spent.marks if spent else (), lost=marks_lost
        )
        if self._spent and not self._spent.marks:
            self._marks.add(self._spent.proposal)
        # A home that was restored from a backup looks like any other, and would repeat its updates.
        self._may_repeat = ctx.head is not None or marks_lost
        self._repeated: bytes | None = None
        self._order_at = self._pinned_until = 0.0
        self._resume()

    def prepare(self, setup: Setup | None) -> None:
        """Give, or take back, what this node brings to round 0."""
        if self.ctx.head is None:
            self.setup, self._own = setup, None
            if self.attempt is not None:
                self.attempt.fail("its trainer started again")
            self._resume()

    def offer(self, order: Order, update: Update, baggage: object = None) -> bool:
        """Returns false for an update that was opened before. A new order follows then.

        Only training with no randomness in it repeats an earlier round's update twice. That update
        may be summed again, with the same members, weights and bounds, and so to the same words.
        """
        if order is not self.order or self._own is not None:
            return True
        ctx = self.ctx
        digest = update.checksum and sha256(order.head.model_digest, update.checksum)
        mark = self._marks.of_update(digest) if ctx.task.secure else None
        if mark is not None:
            this_round = (mark.task, mark.round) == (ctx.signed_task.version, order.head.round + 1)
            if this_round or digest != self._repeated or not all(map(ctx.admitted, mark.roster)):
                self._repeated = digest
                self.decline(order)
                return False
            self._pinned_until = ctx.now + ctx.task.aggregation.straggler_seconds
        self._own = Contribution(update, baggage, self._carry, digest, mark)
        return True

    def decline(self, order: Order) -> None:
        """Its update will not be contributed, so have the trainer try again."""
        if order is self.order:
            self.order, self._own, self._may_repeat = None, None, True
            self._order_at = self.ctx.now + REORDER_SECONDS

    def note_committed(self, certificate: Certificate) -> None:
        """A peer has proven a head above ours."""
        number, roster = certificate.head.round, certificate.outcome.roster
        if self.ctx.me in roster and self._marks.forgot(number, roster):
            self.forgotten, self._may_repeat = number, True
        self.catchup.aim_at(certificate)

    @property
    def waits_for_update(self) -> bool:
        return self.order is not None and self._own is None and not self._engaged

    @property
    def wants_update_now(self) -> bool:
        return self.waits_for_update and (self.paused or self.planner.time_is_called())

    @property
    def layout(self) -> ModelLayout | None:
        if self.ctx.state is not None:
            return self.ctx.state.layout
        if self.ctx.is_hub(self.ctx.me):
            return layouts.most_common(self.ctx)
        return self.setup.first.layout if self.setup else None

    @property
    def pinned(self) -> Roster | None:
        """Sums of the same values over two rosters would differ by one site's."""
        if self._discloses:
            return self._marks.statistics_roster
        return self._own.earlier.roster if self._own and self._own.earlier else None

    @property
    def withholds_statistics(self) -> bool:
        return self._discloses and self._marks.statistics_unknown

    @property
    def left_out(self) -> dict[MemberId, str]:
        """Who is kept out of rosters, and why."""
        linked = self.ctx.peers.keys() | {self.ctx.me}
        planned = {m: reason for m, reason in self.planner.left_out.items() if m in linked}
        return {m: why for m, why in self.status.shunned.items() if m not in linked} | planned

    def statuses(self) -> dict[MemberId, Status]:
        """Of all members that we have word of, ourselves included."""
        return self.relayed | self.ctx.statuses() | {self.ctx.me: self.status}

    def view(self) -> View:
        ctx, own, current = self.ctx, self.layout, self.attempt or self.opening
        heard = {member: peer.status for member, peer in ctx.peers.items() if peer.status}
        version = ctx.signed_task.version
        return View(
            ctx.head,
            len(ctx.state.data) if ctx.state else 0,
            ctx.finished,
            self.status.activity,
            self.paused,
            ctx.trouble if ctx.now < ctx.troubled_until + 30 else None,
            self.statuses(),
            self.relayed | heard,
            current.awaited() if current and self.status.activity == "aggregating" else None,
            self.left_out,
            {m: own.difference(t) or "" for m, t in layouts.differing(ctx, own).items()}
            if own
            else {},
            self.pinned if ctx.head is None else None,
            self.withholds_statistics,
            self.forgotten,
            self.catchup.lacks_source,
            any(s.task == version and s.task_digest != ctx.task_digest for s in heard.values()),
        )

    def step(self, now: float) -> list[Effect]:
        ctx = self.ctx
        ctx.now = now
        if beat := now >= self.beat_at:
            self.beat_at = now + BEAT_SECONDS
            layouts.ask_for_unknown(ctx, self.layout)
        self._step_attempt()
        self._step_opening(beat=beat)
        self.catchup.step(beat=beat, may_fetch=not self._engaged)
        self.catchup.tell_laggards(beat=beat)
        self._step_training()
        self._announce(beat=beat)
        leads = ctx.task.aggregation.hub is None or ctx.is_hub(ctx.me)
        if (
            leads
            and self.status.ticket is not None
            and (proposal := self.planner.plan(self.status))
        ):
            self.enter(proposal)
        self._announce(beat=False)
        at_rest = self.status.activity in ("idle", "loading", "training", "finished", "paused")
        self.wake_at = self.beat_at if at_rest else now + TICK_SECONDS
        effects, ctx.effects = ctx.effects, []
        return effects

    def may_enter(self, proposal: Proposal) -> bool:
        ticket = self.status.ticket
        holds_ticket = ticket is not None and proposal.tickets.get(self.ctx.me) == ticket
        return holds_ticket and self._activity() == "ready"

    def enter(self, proposal: Proposal) -> None:
        layout = self.layout
        assert layout is not None
        self._close_opening()
        try:
            self.attempt = Attempt(self.ctx, proposal, layout, self._own)
        except MemoryError as error:
            self.ctx.stand_aside(error)
        else:
            self.watch = StallDetector(self.ctx, proposal)
            self.attempt.begin()
        self._announce(beat=False)  # the ticket is used, even if the attempt ends before a step

    @property
    def _discloses(self) -> bool:
        return self.ctx.task.secure and self.setup is not None and self.setup.discloses

    @property
    def _engaged(self) -> bool:
        opening = self.opening is not None and not self.opening.shelved
        return self.attempt is not None or opening or self._committing > 0

    def _resume(self) -> None:
        spent, layout = self._spent, self.layout
        if spent is None or layout is None or self.opening or self.attempt:
            return
        if (spent.proposal.base, spent.proposal.layout) == (self.ctx.head, layout.digest):
            with suppress(MemoryError):  # the round can also be fetched, or trained again
                self.opening = Opening.resumed(self.ctx, spent, layout, self.setup)

    def _step_attempt(self) -> None:
        ctx, attempt = self.ctx, self.attempt
        if attempt is None or self.watch is None:
            return
        if self.catchup.target is not None:
            attempt.fail("a newer model was committed")
        elif self.paused or self.held or not ctx.admitted(ctx.me):
            attempt.fail(f"{ctx.names([ctx.me])} stood down")
        elif not attempt.agreed:
            self.watch.check_attempt(attempt)
        if attempt.failure is not None:
            self._end_attempt(attempt)
        elif attempt.agreed:
            self.opening, self._spent = Opening.after(attempt, self._marks), None
            self.watch.begin_opening()
            self.attempt = self._own = self.order = None
            self.planner.restart()

    def _end_attempt(self, attempt: Attempt) -> None:
        ctx, proposal, failure = self.ctx, attempt.proposal, attempt.failure
        assert failure is not None
        abort = Abort(proposal.id, failure.reason[:MAX_REASON_CHARACTERS])
        ctx.send(ctx.neighbours(proposal), abort)
        ctx.effects += [Unsend(proposal.id), AttemptFailed(proposal.round, failure.reason)]
        for member in sorted(failure.culprits):
            self.planner.penalties.blame(member, failure.reason, ctx.now)
        self.planner.back_off()
        self.attempt = self.watch = None

    def _step_opening(self, *, beat: bool) -> None:
        ctx, opening = self.ctx, self.opening
        if opening is None or self._committing:
            return
        if ctx.now < ctx.troubled_until:  # it keeps trying, but nobody should wait for that
            opening.shelved = True
        elif beat:
            opening.repeat()
        certificate, number = opening.certificate, opening.proposal.round
        if opening.failure is not None:
            ctx.effects.append(AttemptFailed(number, opening.failure, opening.mean_refused))
            for member in sorted(opening.culprits - {ctx.me}):
                self.planner.penalties.bar(member, opening.failure)
            self.planner.back_off()
            self._close_opening()
        elif certificate and opening.state and commits(ctx, certificate):
            if ctx.now >= ctx.troubled_until:
                self._commit(certificate, opening.state)
        elif not opening.shelved and self.watch and self.watch.opening_is_stuck(opening):
            what, members = opening.awaited()
            reason = f"no matching {what} came from {ctx.names(members) or 'the others'}"
            ctx.effects.append(AttemptFailed(number, reason))
            for member in sorted(members - {ctx.me}):
                self.planner.penalties.blame(member, reason, ctx.now)
            opening.shelved = True

    def _close_opening(self) -> None:
        if self.opening is not None:
            self.opening.failure = self.opening.failure or "closed"  # it starts no more jobs
            self._spent = self.opening.spent  # never a seed whose mark is not on disk
        self.opening = None

    def _commit(self, certificate: Certificate, state: Weights) -> None:
        def done(_: None) -> None:
            self._committing -= 1
            if self.ctx.is_news(certificate.head):
                self._advance(certificate, state)

        def failed() -> None:
            self._committing -= 1

        self._committing += 1
        self.ctx.job(lambda: self.ctx.round_store.commit(certificate, state), done, failed)

    def _advance(self, certificate: Certificate, state: Weights) -> None:
        ctx, opening, share = self.ctx, self.opening, None
        idle: tuple[MemberId, ...] = ()
        if opening and opening.state is state and ctx.me in opening.proposal.roster:
            share, self._carry = opening.terms.share(ctx.me), opening.carry
            idle = opening.terms.idle()
            self._may_repeat &= opening.shelved or certificate.head.round == 0
        if self.attempt is not None:
            self.attempt.fail("a newer model was committed")
        self._close_opening()
        ctx.certificate, ctx.state, ctx.trouble = certificate, state, None
        self._own = self.order = self.setup = None
        self.planner.succeeded(certificate.outcome.roster)
        self.planner.restart()
        ctx.effects.append(Committed(certificate, share, idle))

    def _step_training(self) -> None:
        ctx = self.ctx
        if self._engaged or self.catchup.active or ctx.is_hub(ctx.me):
            return
        if self._own is not None:
            if self._own.earlier and self.order and ctx.now > self._pinned_until:
                self.decline(self.order)
        elif ctx.head is None or ctx.state is None:
            usable = self.setup is not None and not self.withholds_statistics
            self._own = Contribution(self.setup) if self.setup and usable else None
        elif self.order is None and ctx.now >= self._order_at:
            spent = self._marks.reaches(ctx.head.round + 1)
            # A task that is published again starts as before, and would repeat opened updates.
            rerun = ctx.signed_task.version > 1 and ctx.head.round == 0
            again = (spent or rerun or self._may_repeat) and ctx.task.scheme != "local"
            salt = int.from_bytes(ctx.random(7), "little") | 1 if again else 0
            self.order = Order(ctx.head, ctx.state, salt)

    def _activity(self) -> Activity:
        ctx = self.ctx
        if self.attempt is not None or (self.opening is not None and self._engaged):
            return "aggregating"
        if self.held or ctx.now < ctx.troubled_until or not ctx.admitted(ctx.me):
            return "error"
        if ctx.finished and not self.catchup.active:
            return "finished"
        if self.paused:
            return "paused"
        if self.trainer == "error" and self._own is None:
            return "error"
        if self.catchup.active or self._committing:
            return "syncing"
        if self.withholds_statistics:
            return "error"
        if ctx.is_hub(ctx.me):
            return "ready" if self.layout else "idle"
        return "ready" if self._own is not None else self.trainer

    def _announce(self, *, beat: bool) -> None:
        ctx, old, activity = self.ctx, self.status, self._activity()
        current, layout = self.attempt or self.opening, self.layout
        digest = layout and layout.digest
        same_offer = old.ticket is not None and (old.head, old.layout) == (ctx.head, digest)
        new = replace(
            old,
            activity=activity,
            head=ctx.head,
            layout=digest,
            ticket=None if activity != "ready" else old.ticket if same_offer else old.serial + 1,
            attempt=current and current.proposal.id,
            called_time=self.planner.called_time,
            pinned=self.pinned,
            links=frozenset(ctx.peers),
            shunned=self.planner.penalties.shunned(ctx.now),
            metrics=self.metrics,
        )
        if beat or new != old:
            progress = current.progress if current else ctx.chunks_fetched
            self.status = replace(new, serial=old.serial + 1, progress=progress)
            ctx.send(ctx.peers, self.status)
        if beat and ctx.is_hub(ctx.me):
            ctx.send(ctx.peers, RelayedStatuses.of(ctx.statuses()))
