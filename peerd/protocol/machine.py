"""The round machine: one node's side of the protocol for one task, with no I/O."""

from collections.abc import Callable
from typing import Any

from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Codec, Mean, Occasion
from peerd.aggregation.codecs.first import FirstWeights, Setup
from peerd.aggregation.update import Update
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import SignedTask
from peerd.protocol import events
from peerd.protocol.effects import BulkHeader, Effects, Job
from peerd.protocol.figures.machine import RoundPosition
from peerd.protocol.figures.offers import OwnTerms
from peerd.protocol.head import Certificate, Head
from peerd.protocol.inbox import Inbox
from peerd.protocol.members import Members
from peerd.protocol.messages import Activity, Message, Proposal
from peerd.protocol.phases import Phase, Trigger
from peerd.protocol.reporter import Reporter, activity_of, view_of
from peerd.protocol.round import Round, Signing, Summing
from peerd.protocol.stalls import StallDetector
from peerd.protocol.state import MachineState, Restored
from peerd.protocol.storage import Commit, TrainerRecord
from peerd.protocol.sum.topologies.base import WHOLE_SHARES
from peerd.task.model import ExternalModel
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

TICK_SECONDS = 0.25  # how finely deadlines are kept
AT_REST = ("idle", "loading", "training", "finished", "paused")


class Machine:
    """Inputs and the time go in through its methods, and effects come out of `step`.

    After any input, call `step` soon; call it again by `wake_at`. A late or repeated message is
    ignored. One that no honest member would send raises `PeerError` before it changes anything.

    The phase moves only as `TRANSITIONS` allows, the head only rises, and the node is in one
    attempt at most. A `Signing` outlives the phase OPENING: the node then trains again, and still
    commits that round if its seeds and signatures come.
    """

    def __init__(
        self,
        members: Members,
        signed_task: SignedTask,
        task: Task,
        restored: Restored,
        random: Callable[[int], bytes],
    ) -> None:
        self._state = state = MachineState(members, signed_task, task, restored, random)
        self._inbox, self._reporter, self._random = Inbox(state), Reporter(state), random
        self._unfinished = restored.spent if restored.spent and restored.spent.marks else None
        self._resume()

    # What the node reads

    @property
    def head(self) -> Head | None:
        return self._state.head

    @property
    def finished(self) -> bool:
        return self._state.finished

    @property
    def serial(self) -> int:
        return self._state.status.serial

    @property
    def more_tasks(self) -> bool:
        return self._state.site.more_tasks

    @property
    def wake_at(self) -> float:
        state = self._state
        at_rest = state.status.activity in AT_REST and not (state.scoring or state.figures.is_busy)
        return state.announcer.beat_at if at_rest else state.now + TICK_SECONDS

    @property
    def has_effects(self) -> bool:
        return self._state.outbox.has_effects

    def view(self) -> events.View:
        return view_of(self._state)

    # What the site and its trainer say

    def pause(self, paused: bool) -> None:
        self._state.site.paused = paused

    def hold(self, held: bool) -> None:
        """By the site's policy or privacy budget."""
        self._state.site.held = held

    def announce_queue(self, more_tasks: bool) -> None:
        self._state.site.more_tasks = more_tasks

    def report(self, trainer: Activity, metrics: dict[str, float]) -> None:
        """Whether the trainer is idle, loading, training or in error, and what the site shares."""
        self._state.site.trainer, self._state.site.metrics = trainer, metrics

    def set_capacity(self, rate: float | None, max_slice: float) -> None:
        """The site's measured bytes a second, and the largest share of a sum that it would own."""
        self._state.announcer.set_capacity(rate, int(max_slice * WHOLE_SHARES))

    def trainer_prepared(self, layout: ModelLayout, setup: Setup | None) -> None:
        """`setup` is what it brings to round 0, and is needed while there is no head."""
        self._state.layouts.trainers = layout
        self._state.contributions.order_again()
        self._prepare(setup)

    def trainer_left(self) -> None:
        self._state.layouts.trainers = None

    def awaits(self, order: events.Order) -> bool:
        return order is self._state.contributions.order and self._state.contributions.own is None

    def offer(self, order: events.Order, update: Update, record: TrainerRecord) -> bool:
        """Returns false for an update that was opened before. A new order follows then."""
        state = self._state
        return not self.awaits(order) or state.contributions.offer(order, update, record, state.now)

    def decline(self, order: events.Order) -> None:
        """No update will come of it, so have the trainer try again."""
        if self.awaits(order):
            self._state.contributions.decline(self._state.now)

    def give_terms(self, terms: OwnTerms) -> None:
        """This site's part of a pooled figure."""
        self._state.figures.offers.add(terms)

    # What links and jobs bring

    def link_up(self, member: MemberId) -> None:
        self._inbox.link_up(member)

    def link_down(self, member: MemberId) -> None:
        self._inbox.link_down(member)

    def receive(self, sender: MemberId, message: Message, now: float) -> None:
        self._state.now = now
        if proposal := self._inbox.receive(sender, message):
            self._enter(proposal)

    def receive_bulk(
        self, sender: MemberId, header: BulkHeader, payload: memoryview, now: float
    ) -> None:
        self._inbox.receive_bulk(sender, header, payload, now)

    def job_done(self, job: Job[Any], result: object) -> None:
        with self._state.memory_permitting():
            self._state.outbox.job_done(job, result)

    def job_failed(self, job: Job[Any], error: Exception) -> None:
        state = self._state
        state.site.stand_aside(error, state.now)
        state.outbox.job_failed(job)

    def step(self, now: float) -> Effects:
        state = self._state
        state.now = now
        if beat := state.announcer.beats(now):
            state.layouts.ask(state.layout)
        if state.summing:
            self._step_summing(state.summing)
        if state.signing and state.phase is not Phase.COMMITTING:
            self._step_signing(state.signing, beat=beat)
        free = state.allows(Trigger.PROVEN) and state.phase is not Phase.OPENING
        if fetched := state.catchup.step(state.head, now, beat=beat, free=free, able=state.able):
            self._commit(*fetched)
        if state.certificate:
            state.catchup.tell_laggards(state.certificate, beat=beat)
        self._step_figures(beat=beat)
        self._step_training()
        self._step_start()
        self._reporter.announce(beat=beat)
        state.early.step(now, ready=state.status.ticket is not None)
        leads = state.is_hub or state.task.aggregation.hub is None
        if leads and state.status.ticket is not None:
            assert state.layout is not None
            head_bytes = len(state.weights.data) if state.weights else state.layout.weight_bytes
            if proposal := state.planner.plan(state.status, head_bytes, now):
                self._enter(proposal, proposes=True)
        self._reporter.announce(beat=False)
        self._reporter.tell_changes()
        return state.outbox.take()

    # Phases

    def _step_figures(self, *, beat: bool) -> None:
        state = self._state
        position = None
        if state.head is not None and state.weights is not None:
            disclosed = state.weights.layout.statistics or state.contributions.fit
            roster = (state.marks.statistics_roster or ()) if disclosed else None
            willing = state.able and state.site.is_willing
            position = RoundPosition(state.head, roster, willing, state.phase is Phase.COMMITTING)
        state.figures.step(position, state.now, beat=beat)
        waits = state.finished or state.is_hub or state.contributions.own is not None
        state.scoring = waits and state.figures.holds_back(finished=state.finished)

    def _step_training(self) -> None:
        state = self._state
        gives = state.contributions
        if state.phase not in (Phase.TRAINING, Phase.READY):
            return
        if not (state.is_hub or state.catchup.active):
            gives.step(state.head, state.weights, state.now, finished=state.finished)
        layout = state.weights.layout if state.weights else None
        if state.layouts.refuses_trainer(layout, state.statuses()):
            self._prepare(None)
        trigger = Trigger.CONTRIBUTED if gives.own or state.is_hub else Trigger.WITHDRAWN
        if state.allows(trigger):
            state.go(trigger)
        if state.layouts.trainers is not None:
            site = state.site
            hurry = site.paused or state.planner.time_is_called(state.head)
            gives.direct(state.outbox, may_start=not (site.paused or site.held), hurry=hurry)

    def _step_start(self) -> None:
        state = self._state
        if state.head is None or state.start.claim is not None:
            setup, layout = state.contributions.setup, None if state.head else state.layout
            ready = activity_of(state) == "ready"
            with state.memory_permitting():
                state.start.step(setup, layout, state.statuses(), state.now, ready=ready)
            if state.start.claim != state.status.first:
                self._resume()

    def _prepare(self, setup: Setup | None) -> None:
        state = self._state
        if state.head is None:
            state.contributions.prepare(setup)
            if state.summing is not None:
                state.summing.attempt.fail("its trainer started again")
            self._resume()

    def _round(self, proposal: Proposal, layout: ModelLayout) -> Round:
        state = self._state
        task, members = state.task, state.members
        if state.weights is not None:
            occasion = Occasion(proposal.round, len(proposal.roster))
            codec: Codec[Any, Mean] = choose_codec(task, state.weights, occasion)
        else:
            finite = not isinstance(task.model, ExternalModel)  # a script may mean its infinities
            donor = members.donor(proposal.roster)
            setup, held = state.contributions.setup, state.start.held(proposal.first)
            codec = FirstWeights(layout, donor, setup, finite, donor == members.me, held)
        return Round(proposal, state.status.task, codec, task.secure, members, state.outbox)

    def _enter(self, proposal: Proposal, *, proposes: bool = False) -> None:
        state = self._state
        assert state.layout is not None
        self._drop_signing()
        with state.memory_permitting():
            round = self._round(proposal, state.layout)
            state.summing = Summing(round, state.contributions.own, self._random, proposes=proposes)
            state.early.hand_to(state.summing.attempt)
            patience = state.task.aggregation.stall_seconds
            state.stalls = StallDetector(round, state.peers, patience, state.now)
            state.go(Trigger.ENTERED)
        # The ticket is used, even if the attempt ends before a step.
        self._reporter.announce(beat=False)

    def _step_summing(self, summing: Summing) -> None:
        state = self._state
        attempt, members = summing.attempt, state.members
        assert state.stalls is not None
        if state.catchup.target is not None:
            attempt.fail("a newer model was committed")
        elif not state.site.is_willing:
            attempt.fail(f"{members.names([members.me])} stood down")
        elif not attempt.agreed:
            state.stalls.check_attempt(attempt, state.now)
        with state.memory_permitting():
            summing.step()
        if (failure := attempt.failure) is not None:
            summing.call_off(failure)
            state.planner.penalties.blame(failure.culprits, failure.reason, state.now)
            state.planner.back_off(state.now)
            state.summing = state.stalls = None
            state.go(Trigger.FAILED)
        elif attempt.agreed:
            alone, booked = state.task.scheme == "local", state.contributions.note_booked
            state.signing = Signing.after(summing, state.marks, booked, alone=alone)
            state.summing = self._unfinished = None
            state.contributions.note_spent()
            state.stalls.begin_opening(state.now)
            state.planner.restart()
            state.go(Trigger.AGREED)

    def _step_signing(self, signing: Signing, *, beat: bool) -> None:
        state = self._state
        proposal, awaited = signing.round.proposal, state.phase is Phase.OPENING
        if state.able:
            signing.step()
            if beat:
                holders = [m for m, s in state.peers.statuses.items() if s.attempt == proposal.id]
                signing.repeat(sorted(holders, key=lambda _: self._random(4))[:1])
        certificate = signing.certificate
        if (failure := signing.failure) is not None:
            refused = signing.refusal is not None
            state.outbox.tell(events.AttemptFailed(proposal.round, failure.reason, refused))
            if refused:
                state.contributions.note_refused()
            state.planner.penalties.bar(failure.culprits, failure.reason)
            state.planner.back_off(state.now)
            self._drop_signing()
        elif not state.able:
            pass  # it keeps trying, but nobody should wait for that
        elif certificate and signing.mean and state.threshold.commits(certificate):
            self._commit(certificate, signing.mean.weights)
            return
        elif awaited and state.stalls and state.stalls.is_stuck(signing, state.now):
            what, members = signing.awaited()
            reason = f"no matching {what} came from {state.members.names(members) or 'the others'}"
            state.outbox.tell(events.AttemptFailed(proposal.round, reason))
            state.planner.penalties.blame(members - {state.members.me}, reason, state.now)
        else:
            return
        if awaited:
            state.go(Trigger.FAILED)

    def _drop_signing(self) -> None:
        state = self._state
        if state.signing is not None:  # never to resume a seed whose mark is not on disk
            self._unfinished, state.signing = state.signing.spent, None

    def _resume(self) -> None:
        state = self._state
        spent, layout = self._unfinished, state.layout
        if spent is None or layout is None or state.signing or state.summing:
            return
        proposal, ours = spent.proposal, (state.status.task_digest, state.head, layout.digest)
        holds = proposal.first is None or state.start.held(proposal.first)
        if holds and (proposal.task_digest, proposal.base, proposal.layout) == ours:
            with state.memory_permitting():
                state.signing = Signing.resumed(self._round(proposal, layout), spent)

    def _commit(self, certificate: Certificate, weights: Weights) -> None:
        state = self._state
        fresh = state.phase is Phase.OPENING and certificate.head.round > 0

        def stored(_: None) -> None:
            signing, event = state.signing, events.Committed(certificate, weights)
            mean, me = signing and signing.mean, state.members.me
            if signing and mean and mean.weights is weights and me in certificate.outcome.roster:
                state.contributions.note_summed(signing.unsent, fresh=fresh)
                event = events.Committed(certificate, weights, mean.shares.get(me), mean.idle)
            state.certificate, state.weights = certificate, weights
            state.signing = state.stalls = self._unfinished = state.site.trouble = None
            state.contributions.note_committed()
            state.contributions.note_head(certificate)
            state.planner.succeeded(certificate.outcome.roster)
            state.outbox.tell(event)
            state.go(Trigger.STORED)

        state.go(Trigger.PROVEN)
        state.outbox.start(Commit(certificate, weights), stored, lambda: state.go(Trigger.FAILED))
