"""The round machine: one node's side of the protocol for one task, with no I/O."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Codec, Mean, Occasion
from peerd.aggregation.codecs.first import FirstWeights, Setup
from peerd.aggregation.update import Update
from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import SignedTask
from peerd.protocol import events, messages
from peerd.protocol.announcer import Announcer
from peerd.protocol.catchup import Catchup
from peerd.protocol.condition import SiteCondition
from peerd.protocol.contributions import Contributions
from peerd.protocol.early_keys import EarlyKeys
from peerd.protocol.effects import Bulk, BulkHeader, Effects, Job, Outbox
from peerd.protocol.figures.machine import FigureMachine, RoundPosition
from peerd.protocol.figures.messages import FigureMessage
from peerd.protocol.figures.offers import OwnTerms
from peerd.protocol.figures.storage import RestoredFigures
from peerd.protocol.finish import is_finished
from peerd.protocol.first_weights import CommonStart
from peerd.protocol.head import Certificate, Head
from peerd.protocol.layouts import LayoutCheck
from peerd.protocol.members import Members
from peerd.protocol.messages import Activity, Message, Proposal, Status
from peerd.protocol.peers import Peers
from peerd.protocol.phases import TRANSITIONS, Phase, Trigger
from peerd.protocol.planner import Planner
from peerd.protocol.round import Round, Signing, Summing
from peerd.protocol.spent import Spent, SpentMarks
from peerd.protocol.stalls import StallDetector
from peerd.protocol.storage import Commit, TrainerRecord
from peerd.protocol.sum.messages import Keys, SumMessage
from peerd.protocol.sum.topologies.base import WHOLE_SHARES
from peerd.protocol.threshold import Threshold
from peerd.task.model import ExternalModel
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

TICK_SECONDS = 0.25  # how finely deadlines are kept
AT_REST = ("idle", "loading", "training", "finished", "paused")


@dataclass(frozen=True)
class Restored:
    """What a node holds of a task when it starts."""

    head: tuple[Certificate, Weights] | None = None
    spent: Spent | None = None
    marks_lost: bool = False  # the record of what is spent was damaged during this task
    serial: int = 0  # of the last status that an earlier machine sent on the same links
    figures: RestoredFigures = RestoredFigures()  # noqa: RUF009 (it is frozen)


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
        self._members, self._task, self._random = members, task, random
        self._is_hub, digest = members.is_hub(members.me), signed_task.digest
        self._certificate = restored.head[0] if restored.head else None
        self._weights = restored.head[1] if restored.head else None
        self._outbox, self._peers = Outbox(), Peers(digest, members.me)
        self._threshold = Threshold(members, signed_task, task)
        self._start = CommonStart(members, task, self._peers, self._outbox)
        self._early = EarlyKeys(members, self._outbox)
        self._planner = Planner(members, signed_task, task, self._peers, self._start, random)
        self._catchup = Catchup(signed_task.files.values(), self._peers, self._outbox)
        self._marks = SpentMarks(signed_task, restored.spent, lost=restored.marks_lost)
        resumed = restored.head is not None
        self._contributions = Contributions(task, members, self._marks, random, resumed=resumed)
        self._contributions.note_head(self._certificate)
        self._announcer = Announcer(
            Status(
                task=signed_task.version,
                serial=restored.serial,
                task_digest=digest,
                activity="idle",
            ),
            *(self._peers, self._outbox, task.aggregation.stall_seconds),
            relays=self._is_hub,
        )
        self._figures = FigureMachine(
            *(members, signed_task, task, self._peers, self._outbox),
            *(restored.figures, restored.serial, random),
        )
        self._scoring = False
        self._phase = Phase.TRAINING
        self._summing: Summing | None = None
        self._signing: Signing | None = None
        self._stalls: StallDetector | None = None
        self._unfinished = restored.spent if restored.spent and restored.spent.marks else None
        self._site, self._layouts = (
            SiteCondition(members),
            LayoutCheck(members, self._peers, self._outbox),
        )
        self._had_files, self._now = False, 0.0
        self._reported: tuple[events.Became | None, set[MemberId]] = None, set()
        self._resume()

    # What the node reads

    @property
    def head(self) -> Head | None:
        return self._certificate.head if self._certificate else None

    @property
    def finished(self) -> bool:
        head = self.head
        return is_finished(self._task, head, self._weights) or self._figures.ends_task(head)

    @property
    def serial(self) -> int:
        return self._status.serial

    @property
    def wake_at(self) -> float:
        at_rest = self._status.activity in AT_REST and not (self._scoring or self._figures.is_busy)
        return self._announcer.beat_at if at_rest else self._now + TICK_SECONDS

    @property
    def has_effects(self) -> bool:
        return self._outbox.has_effects

    def view(self) -> events.View:
        peers, status, gives = self._peers, self._status, self._contributions
        current = self._summing.attempt if self._summing else self._signing
        others = (each for m, each in peers.heard.items() if m not in peers.statuses)
        return events.View(
            head=self.head,
            head_bytes=len(self._weights.data) if self._weights else 0,
            finished=self.finished,
            activity=status.activity,
            paused=self._site.paused,
            trouble=self._site.recent_trouble(self._now),
            statuses=self._statuses(),
            heard={**peers.relayed, **peers.heard},
            awaited=current.awaited() if current and status.activity == "aggregating" else None,
            exchanged=self._summing.attempt.share_done if self._summing else None,
            slices=self._summing.round.proposal.uneven_slices if self._summing else {},
            left_out=self._planner.left_out(status),
            differences=self._layouts.differences(self._layout),
            statistics_roster=gives.pinned if self.head is None or gives.fit else None,
            outside_fit=bool(gives.fit and gives.fit.excluded),
            withholds_statistics=gives.withholds_statistics,
            forgotten=gives.forgotten,
            lacks_source=self._catchup.lacks_source,
            figures=self._figures.view(),
            scoring=self._scoring,
            task_conflict=any(other.task == status.task for other in others),
        )

    # What the site and its trainer say

    def pause(self, paused: bool) -> None:
        self._site.paused = paused

    def hold(self, held: bool) -> None:
        """By the site's policy or privacy budget."""
        self._site.held = held

    def report(self, trainer: Activity, metrics: dict[str, float]) -> None:
        """Whether the trainer is idle, loading, training or in error, and what the site shares."""
        self._site.trainer, self._site.metrics = trainer, metrics

    def set_capacity(self, rate: float | None, max_slice: float) -> None:
        """The site's measured bytes a second, and the largest share of a sum that it would own."""
        self._announcer.set_capacity(rate, int(max_slice * WHOLE_SHARES))

    def trainer_prepared(self, layout: ModelLayout, setup: Setup | None) -> None:
        """`setup` is what it brings to round 0, and is needed while there is no head."""
        self._layouts.trainers = layout
        self._contributions.order_again()
        self._prepare(setup)

    def trainer_left(self) -> None:
        self._layouts.trainers = None

    def awaits(self, order: events.Order) -> bool:
        return order is self._contributions.order and self._contributions.own is None

    def offer(self, order: events.Order, update: Update, record: TrainerRecord) -> bool:
        """Returns false for an update that was opened before. A new order follows then."""
        return not self.awaits(order) or self._contributions.offer(order, update, record, self._now)

    def decline(self, order: events.Order) -> None:
        """No update will come of it, so have the trainer try again."""
        if self.awaits(order):
            self._contributions.decline(self._now)

    def give_terms(self, terms: OwnTerms) -> None:
        """This site's part of a pooled figure."""
        self._figures.offers.add(terms)

    # What links and jobs bring

    def link_up(self, member: MemberId) -> None:
        self.link_down(member)
        self._peers.link_up(member)
        self._announcer.greet(member)
        self._announcer.links_changed()
        if self._summing and self._stalls:
            self._stalls.link_up(member)
            self._summing.attempt.link_up(member)
        elif self._signing:
            self._signing.opening.link_up(member)

    def link_down(self, member: MemberId) -> None:
        if member not in self._peers.linked:
            return
        self._peers.link_down(member)
        self._catchup.link_down(member)
        self._figures.link_down(member)
        if self._stalls is not None:
            self._stalls.link_down(member)
        if self._signing is not None:
            self._signing.opening.link_down(member)
        if self._members.is_hub(member):
            self._peers.relayed = {}
        self._announcer.links_changed()

    def receive(self, sender: MemberId, message: Message, now: float) -> None:
        self._now = now
        match message:
            case _ if sender not in self._peers.linked:
                pass
            case Status():
                self._on_status(sender, message)
            case Proposal():
                self._on_proposal(sender, message)
            case messages.Abort() if self._summing and self._stalls:
                self._stalls.receive_abort(self._summing.attempt, sender, message, now)
            case messages.WantProposal() if self._summing:
                if (proposal := self._summing.round.proposal).id == message.attempt:
                    self._outbox.send([sender], proposal)
            case messages.Vote() if self._signing and message.head.outranks(self.head):
                if message.attempt == self._signing.round.proposal.id:
                    self._on_votes(sender, self._signing.certificate_of(message))
            case messages.Votes() if message.certificate.head.outranks(self.head):
                self._on_votes(sender, message.certificate)
            case messages.Fetch():
                is_head = self.head is not None and self.head.digest == message.digest
                held = self._weights if is_head else self._start.served(message.digest)
                self._catchup.serve(sender, message, held)
            case messages.Missing():
                self._catchup.receive_missing(sender, message)
                self._start.receive_missing(sender, message)
            case messages.WantLayout() if layout := self._layout:
                self._outbox.send([sender], messages.HaveLayout(layout))
            case messages.HaveLayout():
                self._peers.layouts[sender] = message.layout
            case messages.RelayedStatuses() if self._members.is_hub(sender):
                self._peers.relayed = message.statuses
            case _ if isinstance(message, FigureMessage):
                self._figures.receive(sender, message)
            case _ if isinstance(message, SumMessage):
                self._figures.receive(sender, message)
                if self._summing and message.attempt == self._summing.attempt.plan.id:
                    self._summing.attempt.receive(sender, message)
                elif self._signing and message.attempt == self._signing.opening.plan.id:
                    self._signing.opening.receive(sender, message)
                elif isinstance(message, Keys) and self._status.ticket is not None:
                    self._early.note(sender, message, now)

    def receive_bulk(
        self, sender: MemberId, header: BulkHeader, payload: memoryview, now: float
    ) -> None:
        if header.kind is Bulk.CHUNK:
            self._catchup.receive_chunk(sender, header, payload, now)
            self._start.receive_chunk(sender, header, payload, now)
        elif self._summing and header.subject == self._summing.attempt.plan.id:
            with self._memory_permitting():
                self._summing.attempt.receive_block(sender, header, payload)
        elif self._signing and header.subject == self._signing.opening.plan.id:
            self._signing.opening.receive_block(header, payload)
        else:
            self._figures.receive_block(sender, header, payload)

    def job_done(self, job: Job[Any], result: object) -> None:
        with self._memory_permitting():
            self._outbox.job_done(job, result)

    def job_failed(self, job: Job[Any], error: Exception) -> None:
        self._site.stand_aside(error, self._now)
        self._outbox.job_failed(job)

    def step(self, now: float) -> Effects:
        self._now = now
        if beat := self._announcer.beats(now):
            self._layouts.ask(self._layout)
        if self._summing:
            self._step_summing(self._summing)
        if self._signing and self._phase is not Phase.COMMITTING:
            self._step_signing(self._signing, beat=beat)
        free = self._allows(Trigger.PROVEN) and self._phase is not Phase.OPENING
        if fetched := self._catchup.step(self.head, now, beat=beat, free=free, able=self._able):
            self._commit(*fetched)
        if self._certificate:
            self._catchup.tell_laggards(self._certificate, beat=beat)
        self._step_figures(beat=beat)
        self._step_training()
        self._step_start()
        self._announce(beat=beat)
        self._early.step(now, ready=self._status.ticket is not None)
        leads = self._is_hub or self._task.aggregation.hub is None
        if leads and self._status.ticket is not None:
            assert self._layout is not None
            head_bytes = len(self._weights.data) if self._weights else self._layout.weight_bytes
            if proposal := self._planner.plan(self._status, head_bytes, now):
                self._enter(proposal, proposes=True)
        self._announce(beat=False)
        self._report_changes()
        return self._outbox.take()

    # Phases

    def _allows(self, trigger: Trigger) -> bool:
        return trigger in TRANSITIONS[self._phase]

    def _go(self, trigger: Trigger) -> None:
        self._phase = TRANSITIONS[self._phase][trigger]

    def _step_figures(self, *, beat: bool) -> None:
        position = None
        if self.head is not None and self._weights is not None:
            disclosed = self._weights.layout.statistics or self._contributions.fit
            roster = (self._marks.statistics_roster or ()) if disclosed else None
            willing = self._able and self._site.is_willing
            position = RoundPosition(self.head, roster, willing, self._phase is Phase.COMMITTING)
        self._figures.step(position, self._now, beat=beat)
        waits = self.finished or self._is_hub or self._contributions.own is not None
        self._scoring = waits and self._figures.holds_back(finished=self.finished)

    def _step_training(self) -> None:
        gives = self._contributions
        if self._phase not in (Phase.TRAINING, Phase.READY):
            return
        if not (self._is_hub or self._catchup.active):
            gives.step(self.head, self._weights, self._now, finished=self.finished)
        layout = self._weights.layout if self._weights else None
        if self._layouts.refuses_trainer(layout, self._statuses()):
            self._prepare(None)
        trigger = Trigger.CONTRIBUTED if gives.own or self._is_hub else Trigger.WITHDRAWN
        if self._allows(trigger):
            self._go(trigger)
        if self._layouts.trainers is not None:
            site = self._site
            hurry = site.paused or self._planner.time_is_called(self.head)
            gives.direct(self._outbox, may_start=not (site.paused or site.held), hurry=hurry)

    def _step_start(self) -> None:
        if self.head is None or self._start.claim is not None:
            setup, layout = self._contributions.setup, None if self.head else self._layout
            ready = self._activity() == "ready"
            with self._memory_permitting():
                self._start.step(setup, layout, self._statuses(), self._now, ready=ready)
            if self._start.claim != self._status.first:
                self._resume()

    def _prepare(self, setup: Setup | None) -> None:
        if self.head is None:
            self._contributions.prepare(setup)
            if self._summing is not None:
                self._summing.attempt.fail("its trainer started again")
            self._resume()

    def _round(self, proposal: Proposal, layout: ModelLayout) -> Round:
        task, members = self._task, self._members
        if self._weights is not None:
            occasion = Occasion(proposal.round, len(proposal.roster))
            codec: Codec[Any, Mean] = choose_codec(task, self._weights, occasion)
        else:
            finite = not isinstance(task.model, ExternalModel)  # a script may mean its infinities
            donor = members.donor(proposal.roster)
            setup, held = self._contributions.setup, self._start.held(proposal.first)
            codec = FirstWeights(layout, donor, setup, finite, donor == members.me, held)
        return Round(proposal, self._status.task, codec, task.secure, members, self._outbox)

    def _enter(self, proposal: Proposal, *, proposes: bool = False) -> None:
        assert self._layout is not None
        self._drop_signing()
        with self._memory_permitting():
            round = self._round(proposal, self._layout)
            self._summing = Summing(round, self._contributions.own, self._random, proposes=proposes)
            self._early.hand_to(self._summing.attempt)
            patience = self._task.aggregation.stall_seconds
            self._stalls = StallDetector(round, self._peers, patience, self._now)
            self._go(Trigger.ENTERED)
        self._announce(beat=False)  # the ticket is used, even if the attempt ends before a step

    def _step_summing(self, summing: Summing) -> None:
        attempt, members = summing.attempt, self._members
        assert self._stalls is not None
        if self._catchup.target is not None:
            attempt.fail("a newer model was committed")
        elif not self._site.is_willing:
            attempt.fail(f"{members.names([members.me])} stood down")
        elif not attempt.agreed:
            self._stalls.check_attempt(attempt, self._now)
        with self._memory_permitting():
            summing.step()
        if (failure := attempt.failure) is not None:
            summing.call_off(failure)
            self._planner.penalties.blame(failure.culprits, failure.reason, self._now)
            self._planner.back_off(self._now)
            self._summing = self._stalls = None
            self._go(Trigger.FAILED)
        elif attempt.agreed:
            alone, booked = self._task.scheme == "local", self._contributions.note_booked
            self._signing = Signing.after(summing, self._marks, booked, alone=alone)
            self._summing = self._unfinished = None
            self._contributions.note_spent()
            self._stalls.begin_opening(self._now)
            self._planner.restart()
            self._go(Trigger.AGREED)

    def _step_signing(self, signing: Signing, *, beat: bool) -> None:
        proposal, awaited = signing.round.proposal, self._phase is Phase.OPENING
        if self._able:
            signing.step()
            if beat:
                holders = [m for m, s in self._peers.statuses.items() if s.attempt == proposal.id]
                signing.repeat(sorted(holders, key=lambda _: self._random(4))[:1])
        certificate = signing.certificate
        if (failure := signing.failure) is not None:
            refused = signing.refusal is not None
            self._outbox.tell(events.AttemptFailed(proposal.round, failure.reason, refused))
            if refused:
                self._contributions.note_refused()
            self._planner.penalties.bar(failure.culprits, failure.reason)
            self._planner.back_off(self._now)
            self._drop_signing()
        elif not self._able:
            pass  # it keeps trying, but nobody should wait for that
        elif certificate and signing.mean and self._threshold.commits(certificate):
            self._commit(certificate, signing.mean.weights)
            return
        elif awaited and self._stalls and self._stalls.is_stuck(signing, self._now):
            what, members = signing.awaited()
            reason = f"no matching {what} came from {self._members.names(members) or 'the others'}"
            self._outbox.tell(events.AttemptFailed(proposal.round, reason))
            self._planner.penalties.blame(members - {self._members.me}, reason, self._now)
        else:
            return
        if awaited:
            self._go(Trigger.FAILED)

    def _drop_signing(self) -> None:
        if self._signing is not None:  # never to resume a seed whose mark is not on disk
            self._unfinished, self._signing = self._signing.spent, None

    def _resume(self) -> None:
        spent, layout = self._unfinished, self._layout
        if spent is None or layout is None or self._signing or self._summing:
            return
        proposal, ours = spent.proposal, (self._status.task_digest, self.head, layout.digest)
        holds = proposal.first is None or self._start.held(proposal.first)
        if holds and (proposal.task_digest, proposal.base, proposal.layout) == ours:
            with self._memory_permitting():
                self._signing = Signing.resumed(self._round(proposal, layout), spent)

    def _commit(self, certificate: Certificate, weights: Weights) -> None:
        fresh = self._phase is Phase.OPENING and certificate.head.round > 0

        def stored(_: None) -> None:
            signing, event = self._signing, events.Committed(certificate, weights)
            mean, me = signing and signing.mean, self._members.me
            if signing and mean and mean.weights is weights and me in certificate.outcome.roster:
                self._contributions.note_summed(signing.unsent, fresh=fresh)
                event = events.Committed(certificate, weights, mean.shares.get(me), mean.idle)
            self._certificate, self._weights = certificate, weights
            self._signing = self._stalls = self._unfinished = self._site.trouble = None
            self._contributions.note_committed()
            self._contributions.note_head(certificate)
            self._planner.succeeded(certificate.outcome.roster)
            self._outbox.tell(event)
            self._go(Trigger.STORED)

        self._go(Trigger.PROVEN)
        self._outbox.start(Commit(certificate, weights), stored, lambda: self._go(Trigger.FAILED))

    # Messages

    def _on_status(self, sender: MemberId, status: Status) -> None:
        old = self._peers.heard.get(sender)
        if old is not None and (status.task, status.serial) <= (old.task, old.serial):
            return
        pin = status.pinned if status.task_digest == self._status.task_digest else None
        if pin and (sender not in pin or self._threshold.roster_objection(pin)):
            raise PeerError("it is bound to a roster that it cannot have been in")
        self._peers.note(sender, status)
        if old is None or old.task != status.task:
            self._announcer.greet(sender)  # its machine is new, and has not heard ours
            if self._signing is not None:  # it may hold the sum that we lack
                self._announcer.links_changed()
        if old is None or old.layout != status.layout:
            self._layouts.ask(self._layout)

    def _on_proposal(self, sender: MemberId, proposal: Proposal) -> None:
        ticket = self._status.ticket
        if ticket is None or proposal.tickets.get(self._members.me) != ticket:
            return  # the sender will see from our status that the ticket is gone
        if not self._allows(Trigger.ENTERED) or self._activity() != "ready":
            return
        if self._layout is None or self._layout.digest != self._status.layout:
            return  # the ticket was for the model that the trainer had before
        own = replace(self._status, head=self.head, pinned=self._contributions.pinned)
        if reason := self._threshold.objection(sender, proposal, own):
            self._outbox.send([sender], messages.Abort(proposal.id, reason, refused=True))
        elif proposal.first and not self._start.held(proposal.first):
            self._outbox.send([sender], messages.Abort(proposal.id, "it has other first weights"))
        else:
            self._enter(proposal)

    def _on_votes(self, sender: MemberId, certificate: Certificate) -> None:
        if (proven := self._threshold.checked(certificate)) is None:
            return
        if self._signing is not None:
            self._signing.receive_votes(sender, proven)
        if self._threshold.commits(proven):
            self._contributions.note_proven(proven.head.round, proven.outcome.roster)
            self._catchup.aim_at(proven)

    # What this node says of itself

    @property
    def _status(self) -> Status:
        return self._announcer.status

    @property
    def _layout(self) -> ModelLayout | None:
        if self._weights is not None:
            return self._weights.layout
        setup = self._contributions.setup
        return self._peers.most_common() if self._is_hub else setup.first.layout if setup else None

    @property
    def _able(self) -> bool:
        return self._site.is_able(self._now)

    def _statuses(self) -> dict[MemberId, Status]:
        return {**self._peers.relayed, **self._peers.statuses, self._members.me: self._status}

    @contextmanager
    def _memory_permitting(self) -> Iterator[None]:
        """A model-sized array that cannot be had costs the attempt, and not the node."""
        try:
            yield
        except MemoryError as error:
            self._site.stand_aside(error, self._now)
            if self._summing is not None:
                self._summing.attempt.fail_here()

    def _activity(self) -> Activity:
        """The phase as others see it, unless something keeps the node from a round."""
        phase, gives, members = self._phase, self._contributions, self._members
        committing = phase is Phase.COMMITTING
        if phase in (Phase.SUMMING, Phase.OPENING) or (committing and self._signing):
            return "aggregating"
        if self._site.is_barred or not self._able:
            return "error"
        if self.finished and not self._catchup.active:
            return "finished"
        if self._site.paused:
            return "paused"
        if self._site.trainer == "error" and gives.own is None:
            return "error"
        if self._signing and self._signing.working:  # a late opening is about to commit
            return "aggregating"
        if self._catchup.active or committing:
            return "syncing"
        if gives.withholds_statistics:
            return "error"
        if self._is_hub:
            return "ready" if self._layout and not self._scoring else "idle"
        if members.evaluates(members.me) or (gives.fit and gives.fit.excluded):
            return "idle"
        return "ready" if gives.own and not self._scoring else self._site.trainer

    def _announce(self, *, beat: bool) -> None:
        current, layout = self._summing or self._signing, self._layout
        new = replace(
            self._status,
            activity=self._activity(),
            head=self.head,
            layout=layout.digest if layout else None,
            attempt=current.round.proposal.id if current else None,
            called_time=self._planner.called_time,
            pinned=self._contributions.pinned,
            shunned=self._planner.penalties.shunned(self._now),
            metrics=self._site.metrics,
            first=self._start.claim,
        )
        fetched = self._catchup.chunks_fetched + self._start.chunks_fetched
        self._announcer.announce(new, current.progress if current else fetched, beat=beat)

    def _report_changes(self) -> None:
        before, known = self._reported
        if (became := events.Became(self._phase, self._status.activity)) != before:
            self._outbox.tell(became)
        left_out = self._planner.left_out(self._status)
        for member in sorted(left_out.keys() - known):
            self._outbox.tell(events.LeftOut(member, left_out[member]))
        self._reported = became, set(left_out)
        if self._catchup.has_files and not self._had_files:
            self._had_files = True
            self._outbox.tell(events.FilesFetched())
