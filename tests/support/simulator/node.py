"""A simulated node: the real round machine, over a disk and a trainer that live in memory."""

import errno
import random
from collections import deque

import numpy as np

from peerd.aggregation.setup import Setup
from peerd.aggregation.update import measure
from peerd.membership.keys import sha256
from peerd.membership.registry import Registry
from peerd.membership.signed_task import SignedTask
from peerd.privacy.private_update import private_update
from peerd.protocol import inbox
from peerd.protocol.context import Context
from peerd.protocol.effects import JOB_ERRORS, Job, Send, SendBulk
from peerd.protocol.machine import Machine
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights
from tests.support.simulator.liar import Liar
from tests.support.simulator.scenario import HUB, OWNER, SIGNED_TASK, identity


class Disk:
    """What survives a crash."""

    def __init__(self):
        self.full = False
        self.spent, self.committed = None, None
        self.states, self.partial = {}, {}
        self.charged = []  # the updates that the ledger has paid for
        self.signed_task, self.revoked = SIGNED_TASK, {}

    def _write(self):
        if self.full:
            raise OSError(errno.ENOSPC, "No space left on device")

    def charge(self, baggage):
        self._write()
        self.charged.append(baggage)

    def spend(self, spent):
        self._write()
        self.spent = spent

    def store(self, head, state, baggage):
        self._write()
        self.states[head.digest] = state

    def commit(self, certificate, state):
        self.store(certificate.head, state, None)
        if self.committed is None or certificate.head > self.committed[0].head:
            self.committed = certificate, state

    def load(self, head):
        if sha256(self.partial.get(head.digest, b"")) == head.digest:
            return Weights(np.frombuffer(self.partial.pop(head.digest), np.uint8))
        return self.states.get(head.digest)

    def resume(self, file, chunk_bytes):
        self.partial[file.digest] = b""
        return 0

    def append(self, digest, data):
        self._write()
        self.partial[digest] += data

    def read(self, digest, offset, size):
        state = self.states.get(digest)
        return state and state.data[offset : offset + size].tobytes()


class Node:
    def __init__(self, world, name):
        self.world, self.name, self.id = world, name, identity(name).id
        self.disk = Disk()
        self.machine = None
        self.life = 0  # so that nothing scheduled before a crash runs after it
        self.frozen_until = 0.0
        self.training_seconds = 0.02 * world.rng.randint(1, 10)
        self.setup = self._draw_setup(world.scenario)
        self.trained = None
        self.notices = []
        self.liar = Liar(self, world.scenario.lies) if name == world.scenario.liar else None
        self.heard = 0  # how many of the owner's statements
        self._tried = set()  # heads

    def _draw_setup(self, scenario):
        rng = random.Random(self.name)  # so a second task may start from the same weights
        numbers = [float(rng.randrange(-999, 999)) for _ in range(2 * scenario.statistics)]
        first = Weights.blank(ModelLayout(scenario.tensors, {}, len(numbers)))
        for index, spec in enumerate(scenario.tensors):
            first.write(index, slice(None), np.array([rng.random() for _ in range(spec.size)]))
        return Setup(first, first.digests()[1], numbers)

    def start(self, serial=0):
        world, disk, registry = self.world, self.disk, Registry(OWNER.public)
        registry.members = {node.id: identity(node.name).credential for node in world.nodes}
        registry.revoked = disk.revoked
        registry.note_task(disk.signed_task)
        task, entropy = world.scenario.task, world.rng.randbytes
        ctx = Context(identity(self.name), registry, disk.signed_task, task, disk, entropy)
        if disk.committed and disk.committed[0].head.task == disk.signed_task.version:
            ctx.certificate, ctx.state = disk.committed
        self.machine = Machine(ctx, disk.spent, serial=serial)
        self.machine.trainer = "loading"
        self._jobs, self._order, self._step_at = deque(), None, None
        if self.name != HUB:
            self.later(0.05, self._prepared)
        self.wake()

    def hear(self, count):
        """Take up the owner's first `count` statements, in the order in which they were signed."""
        for statement in self.world.statements[self.heard : count]:
            self.heard += 1
            if isinstance(statement, SignedTask):
                old, self.disk.signed_task = self.machine, statement
                self.crash()
                self.start(old.status.serial)
                for member in old.ctx.peers:
                    inbox.link_up(self.machine, member)
                self.world.connect()
            else:
                self.disk.revoked[statement.member] = statement
                inbox.link_down(self.machine, statement.member)
                self.world.cut(self, self.world.by_id[statement.member])

    def crash(self):
        self.machine, self.life, self.frozen_until = None, self.life + 1, 0.0

    def later(self, seconds, action, *arguments):
        self.world.after(seconds, self._act, self.life, action, arguments)

    def _act(self, life, action, arguments):
        if life != self.life:
            return
        if self.world.now < self.frozen_until:
            self.world.at(self.frozen_until, self._act, life, action, arguments)
            return
        self.world.acting = self
        if action(*arguments) is not False and self.machine is not None:
            self.wake()

    def wake(self, at=None):
        """Like the daemon's shell, take all that has come in, then step once."""
        at = self.world.now if at is None else at
        if self._step_at is None or at < self._step_at:
            self._step_at = at
            self.world.at(at, self._act, self.life, self._step, (at,))

    def _step(self, planned):
        if planned != self._step_at:
            return False
        machine, world, self._step_at = self.machine, self.world, None
        effects = machine.step(world.now)
        world.referee.check_head(self)
        for effect in effects:
            if isinstance(effect, Send | SendBulk):
                for told in self.liar.tell(effect) if self.liar else [effect]:
                    world.send(self, told)
            elif isinstance(effect, Job):
                self._jobs.append(effect)
                if len(self._jobs) == 1:
                    self.later(world.job_seconds(), self._work)
            else:
                self.notices.append(effect)
                world.transcript.note(world.now, self, effect)
                world.referee.noticed(self, effect)
            if self.machine is not machine:
                return False  # it crashed in the middle of its output
        self._direct_trainer()
        self.wake(machine.wake_at)
        return False

    def _work(self):
        """A crash can come between a job's work and the machine hearing of it."""
        job = self._jobs[0]
        try:
            outcome = job.done, job.work()
        except JOB_ERRORS as error:
            outcome = job.failed, error
        self.later(self.world.job_seconds(), self._report, *outcome)
        return False

    def _report(self, callback, value):
        self._jobs.popleft()
        if self._jobs:
            self.later(self.world.job_seconds(), self._work)
        callback(value)

    def _prepared(self):
        self.machine.prepare(self.setup)
        self.machine.trainer = "training"

    def _direct_trainer(self):
        machine = self.machine
        if machine.trainer != "training" or not machine.waits_for_update or machine.ctx.finished:
            return
        if machine.order is not self._order:
            self._order = machine.order
            self.later(self.training_seconds, self._hand_in, machine.order)
        elif machine.wants_update_now:
            self.later(0.01, self._hand_in, machine.order)

    def train(self, local, rng):
        """Change `local` as training would, and return the number of samples."""
        reach = 500 if self.name == self.world.scenario.diverging else 1
        for index, spec in enumerate(local.layout.tensors):
            change = np.array([rng.uniform(-reach, reach) for _ in range(spec.size)])
            local.write(index, slice(None), local.read(index) + change * (spec.floating or 1000))
        return rng.randint(200, 1000)

    def _hand_in(self, order):
        if order is not self.machine.order or not self.machine.waits_for_update:
            return
        # As in real training, the same head and salt give the same update, after a restart too.
        task, salt, head = self.world.scenario.task, order.salt, order.head.model_digest
        if salt and self.world.scenario.heedless and head not in self._tried:
            salt = 0
            self._tried.add(head)
        local = order.state.canonical()
        samples = self.train(local, random.Random(f"{self.name} {head.hex()} {salt}"))
        if task.privacy:
            self.trained = private_update(task, order.state, local)
        else:
            self.trained = measure(order.state, local, samples)
        self.machine.offer(order, self.trained, self.trained)
