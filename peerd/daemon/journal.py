"""The record of a task's rounds at this site, and the live events about them."""

import asyncio
import statistics
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec
import structlog

from peerd.api.reports import Event, Metrics, RoundReport
from peerd.api.trainer_messages import Evaluated
from peerd.config.home import Home
from peerd.net.mesh import Mesh
from peerd.protocol.head import Head
from peerd.store.checkpoints import SCORE, checkpoint_of
from peerd.store.round_log import RoundIndex, append_round

MAX_QUEUED_EVENTS = 1024  # for each listener; a slower one loses the oldest
PACE_ROUNDS = 9  # the time left is judged by this many
# A round is overdue at this many times the usual length. Short rounds vary more, so without a known
# cause it must also have taken this many seconds.
OVERDUE_FACTOR, OVERDUE_SECONDS = 3, 20.0
MAX_BATCHES = 100  # kept of the round in progress, evenly spread over it

log = structlog.get_logger()


class Events:
    def __init__(self) -> None:
        self._queues: set[asyncio.Queue[Event]] = set()

    def publish(self, event: Event) -> None:
        for queue in self._queues:
            if queue.full():
                queue.get_nowait()
            queue.put_nowait(event)

    @contextmanager
    def listen(self) -> Iterator[asyncio.Queue[Event]]:
        queue: asyncio.Queue[Event] = asyncio.Queue(MAX_QUEUED_EVENTS)
        self._queues.add(queue)
        try:
            yield queue
        finally:
            self._queues.remove(queue)


class Journal:
    def __init__(
        self,
        home: Home,
        task_version: int,
        events: Events,
        mesh: Mesh,
        sites: Callable[[], set[str]],
    ) -> None:
        self._home, self._events, self._mesh = home, events, mesh
        self.rounds = RoundIndex(home, task_version)
        self._sites = sites  # the names of all that could take part now
        earlier = self.rounds.read(self.rounds.select(last=PACE_ROUNDS))
        self.latest = earlier[-1] if earlier else None
        self.metrics: Metrics = self.latest.metrics if self.latest else {}
        self.confusion: list[list[int]] | None = None
        self.confusion_round: int | None = None
        self.batches: list[Event] = []
        self.progress: float | None = None
        self.unannounced = False  # the latest round waits for its evaluation
        self.scores_written = 0
        self._head: Head | None = None
        self._trained: Metrics = {}
        self._idle_seconds: float | None = None
        self._pace = deque((report.seconds for report in earlier), PACE_ROUNDS)
        self._phase: str | None = None
        self._phase_began = time.monotonic()
        self._begin_round()

    def seconds_left(self, rounds: int) -> float | None:
        return None if (usual := self._usual_seconds()) is None else rounds * usual

    def seconds_since_round(self) -> float:
        if self.latest is None:
            return time.monotonic() - self._round_began
        return max(time.time() - self.latest.time, 0.0)

    def is_overdue(self, *, has_cause: bool) -> bool:
        if (usual := self._usual_seconds()) is None:
            return False
        limit = max(OVERDUE_FACTOR * usual, 0.0 if has_cause else OVERDUE_SECONDS)
        return time.monotonic() - self._round_began > limit

    def waited_a_second(self, names: Iterable[str]) -> None:
        self._waited_for.update(names)

    def contributed(self, name: str) -> bool | None:
        """Whether a site was in any round's roster. None if this site's log cannot tell."""
        if name in self.rounds.participants:
            return True
        # A node that came only for the newest model knows nothing of the rounds before it.
        followed = len(self.rounds) > 1 or (self.latest is not None and self.latest.round == 1)
        return False if followed and name in self.rounds.absentees else None

    def enter(self, phase: str | None) -> None:
        now = time.monotonic()
        if self._phase is not None:
            self._phases[self._phase] += now - self._phase_began
        self._phase, self._phase_began = phase, now

    def logged(self, event: Event) -> None:
        self.progress = event.progress if event.progress is not None else self.progress
        if event.kind == "batch":
            self._keep_batch(event)
        if event.kind == "epoch":
            log.debug("epoch", round=event.round, epoch=event.epoch, **_headline(event.metrics))
        self._events.publish(event)

    def trained(self, metrics: Metrics, idle_seconds: float | None) -> None:
        self._trained, self.progress = metrics, 1.0
        if idle_seconds is not None:  # a round that is tried again has several updates
            self._idle_seconds = (self._idle_seconds or 0.0) + idle_seconds

    def restored(self, head: Head, participants: list[str]) -> None:
        """The daemon may have died between a commit and its line in the log."""
        self._head = head
        if self.latest is None or self.latest.model_digest != head.model_digest.hex():
            self.latest = None
            self.committed(head, participants, took_part=False, evaluating=False)

    def committed(
        self, head: Head, participants: list[str], *, took_part: bool, evaluating: bool
    ) -> None:
        self.flush()
        self.enter(self._phase)
        self._head = head
        if head.round > 0:
            self.latest = RoundReport(
                task_version=head.task,
                round=head.round,
                participants=participants,
                absent=sorted(self._sites().difference(participants)),
                model_digest=head.model_digest.hex(),
                time=time.time(),
                seconds=time.monotonic() - self._round_began,
                phases=dict(self._phases),
                idle_seconds=self._idle_seconds,
                waited_for=dict(self._waited_for),
                bytes_sent=self._mesh.bytes_sent - self._sent,
                bytes_received=self._mesh.bytes_received - self._received,
                metrics=self._trained if took_part else {},
            )
            self._pace.append(self.latest.seconds)
            self._append(self.latest)
            self.unannounced = True
            if not evaluating:
                self.flush()
        self._begin_round()

    def evaluated(self, result: Evaluated) -> None:
        latest, head = self.latest, self._head
        if latest is None or head is None or result.round != latest.round:
            return
        if result.model_digest != latest.model_digest:
            return
        self.confusion, self.confusion_round = result.confusion, result.round
        if result.metrics.keys() - latest.metrics.keys():
            self.metrics = latest.metrics = latest.metrics | result.metrics
            self._append(latest)
        if (loss := result.metrics.get("validation_loss")) is not None:
            with suppress(OSError):
                (checkpoint_of(self._home, head).folder / SCORE).write_text(repr(loss))
                self.scores_written += 1
        self.flush()

    def flush(self) -> None:
        """Announce the latest round, with its evaluation if that has come."""
        if (report := self.latest) is None or not self.unannounced:
            return
        self.unannounced, self.metrics = False, report.metrics
        log.info(
            "round committed",
            round=report.round,
            participants=", ".join(report.participants),
            digest=report.model_digest[:12],
            seconds=round(report.seconds, 2),
            **_headline(report.metrics),
        )
        self._events.publish(
            Event(
                kind="round",
                round=report.round,
                metrics=report.metrics,
                participants=report.participants,
                model_digest=report.model_digest,
            )
        )

    def _usual_seconds(self) -> float | None:
        """One round alone may be mostly a wait, and of two the shorter is the likelier to recur."""
        return statistics.median_low(self._pace) if len(self._pace) > 1 else None

    def _keep_batch(self, event: Event) -> None:
        def place(batch: Event) -> int:
            return int((batch.progress or 0) * MAX_BATCHES)

        if event.progress is None or not 0 <= event.progress <= 1:
            return
        kept = self.batches
        while kept and (kept[-1].round != event.round or place(kept[-1]) >= place(event)):
            kept.pop()
        kept.append(msgspec.structs.replace(event, metrics=_headline(event.metrics)))

    def _append(self, report: RoundReport) -> None:
        self.rounds.participants.update(report.participants)  # even if the line is lost
        with suppress(OSError):  # the round itself is safe, and status warns of a full disk
            append_round(self._home, report)
            self.rounds.catch_up()

    def _begin_round(self) -> None:
        self._phases: defaultdict[str, float] = defaultdict(float)
        self._waited_for: Counter[str] = Counter()
        self._idle_seconds = None
        self._round_began, self.progress, self._trained = time.monotonic(), None, {}
        self._sent, self._received = self._mesh.bytes_sent, self._mesh.bytes_received


def _headline(metrics: Metrics) -> Metrics:
    names = ("loss", "accuracy", "validation_loss", "validation_accuracy")
    return {name: round(metrics[name], 4) for name in names if name in metrics}
