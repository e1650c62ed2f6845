"""The shell around the round machine, which the daemon, the benchmark and the simulator share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from peerd.errors import PeerdError
from peerd.membership.seats import MemberId
from peerd.protocol import effects, messages
from peerd.protocol.effects import Bulk, BulkHeader, Job, MachineEvent, Send, SendBulk, Unsend
from peerd.protocol.machine import Machine
from peerd.protocol.storage import DiskJob, RoundStore

# What a job may raise without it being a bug: a full disk, no memory, a spent budget.
JOB_ERRORS = (OSError, MemoryError, PeerdError)


class Network(Protocol):
    """What is sent to a member without a link is dropped."""

    def send(self, to: Sequence[MemberId], data: bytes) -> None: ...

    def send_bulk(self, to: Sequence[MemberId], header: bytes, payload: memoryview) -> None: ...

    def discard_bulk(self, subject: bytes) -> None: ...


class Scheduler(Protocol):
    def now(self) -> float: ...

    def step_at(self, time: float) -> None:
        """Have `Driver.step` called at that time, or earlier."""

    def run_job(self, work: Callable[[], Any], then: Callable[[Any], None], *, paced: bool) -> None:
        """Run one at a time, in order, so that the disk sees writes as they were asked for."""


class Driver:
    """Gives the machine the time, carries out its effects, and hands its events to `listener`.

    What a job is to be followed by goes out only once that job has succeeded.
    """

    def __init__(
        self,
        machine: Machine,
        store: RoundStore,
        network: Network,
        scheduler: Scheduler,
        listener: Callable[[MachineEvent], None],
    ) -> None:
        self._machine, self._store, self._network = machine, store, network
        self._scheduler, self._listener = scheduler, listener

    def wake(self) -> None:
        """Call after telling the machine anything."""
        self._scheduler.step_at(self._scheduler.now())

    def link_up(self, member: MemberId) -> None:
        self._machine.link_up(member)
        self.wake()

    def link_down(self, member: MemberId) -> None:
        self._machine.link_down(member)
        self.wake()

    def receive(self, sender: MemberId, message: messages.Message) -> None:
        self.wake()
        self._machine.receive(sender, message, self._scheduler.now())

    def receive_bulk(self, sender: MemberId, header: bytes, payload: memoryview) -> None:
        decoded = BulkHeader.decode(header)
        self._machine.receive_bulk(sender, decoded, payload, self._scheduler.now())
        # Most blocks are only added up, and a step for each would cost more than the adding.
        if self._machine.has_effects or decoded.kind is Bulk.CHUNK:
            self.wake()

    def step(self) -> None:
        output = self._machine.step(self._scheduler.now())
        self._scheduler.step_at(self._machine.wake_at)
        for job in output.jobs:
            work, then = partial(self._run, job), partial(self._finish, job)
            self._scheduler.run_job(work, then, paced=job.paced)
        for event in output.events:
            self._listener(event)
        for send in output.sends:
            self._transmit(send)

    def _transmit(self, send: Send | SendBulk | Unsend) -> None:
        match send:
            case Send(to, message):
                self._network.send(to, messages.encode(message))
            case SendBulk(to, header, payload):
                self._network.send_bulk(to, header.encode(), payload)
            case Unsend(subject):
                self._network.discard_bulk(subject)

    def _run(self, job: Job[Any]) -> tuple[object, Exception | None]:
        assert isinstance(job, DiskJob | effects.Computation)
        try:
            return job.run(self._store) if isinstance(job, DiskJob) else job.run(), None
        except JOB_ERRORS as error:
            return None, error

    def _finish(self, job: Job[Any], outcome: tuple[object, Exception | None]) -> None:
        result, error = outcome
        self.wake()
        if error is not None:
            self._machine.job_failed(job, error)
            return
        self._machine.job_done(job, result)
        if job.then is not None:
            self._transmit(job.then)
