"""Real nodes on loopback in one event loop, where a test sees and can alter all that they send."""

import asyncio
import functools
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import numpy as np
import pytest

from peerd.daemon.driver import Driver
from peerd.daemon.main import listen_at
from peerd.daemon.node import Node
from peerd.daemon.status import problems
from peerd.local.swarm import LocalSwarm
from peerd.protocol.effects import BulkHeader, Send, SendBulk
from peerd.protocol.events import Committed
from peerd.protocol.messages import Proposal, Vote, decode, encode
from peerd.protocol.sum.messages import Keys, Seeds
from tests.support.standin import Standin

# No two rosters have the same mean, so a head's value tells whose updates went into it.
STEPS = {"a": 1.0, "b": 10.0, "c": 100.0, "liar": 1000.0}
HONEST = ("a", "b", "c")
NEVER = 1e6  # seconds of training


class WatchedDriver(Driver):
    """Stands between a machine and its links, and records its sends, events and updates."""

    def __init__(self, nodes, machine, store, links, scheduler, listener):
        super().__init__(machine, store, self, scheduler, self.tell)
        (self.name,) = (name for name, node in nodes.running.items() if node.links is links)
        self.nodes, self.links, self.listener = nodes, links, listener
        self.discard_bulk = links.discard_bulk
        self.update = None  # the newest that the machine took from its trainer
        offer, trainer_prepared = machine.offer, machine.trainer_prepared

        def watch_offer(order, update, record):
            awaited, fresh = machine.awaits(order), offer(order, update, record)
            if awaited and fresh:
                self.update = update
            return fresh

        def watch_setup(layout, setup):
            if machine.head is None:
                self.update = setup
            trainer_prepared(layout, setup)

        machine.offer, machine.trainer_prepared = watch_offer, watch_setup

    def link_down(self, member):
        self.nodes.links_lost[self.name, member] += 1
        super().link_down(member)

    def tell(self, event):
        self.nodes.effects[self.name].append((event, self.update))
        self.listener(event)

    def send(self, to, data):
        self.transmit(Send(tuple(to), decode(data)))

    def send_bulk(self, to, header, payload):
        self.transmit(SendBulk(tuple(to), BulkHeader.decode(header), payload))

    def transmit(self, send):
        self.nodes.effects[self.name].append((send, self.update))
        for actual in self.nodes.lie(send) if self.name == "liar" else [send]:
            if isinstance(actual, Send):
                self.links.send(actual.to, encode(actual.message))
            else:
                self.links.send_bulk(actual.to, actual.header.encode(), actual.payload)


class Nodes:
    def __init__(self, swarm):
        self.swarm = swarm
        self.homes = {name: swarm.home(name) for name in swarm.names}
        self.running, self.trainers, self.stacks = {}, {}, {}
        self.effects = defaultdict(list)  # by node: (send or event, the update behind it)
        self.injected = []  # proposals
        self.links_lost = Counter()  # by node and the member at the other end
        self.lie = lambda effect: [effect]  # what the liar sends in place of each send

    def view(self, name):
        return self.running[name].session.view()

    def task_version(self, name):
        return self.running[name].session.signed_task.version

    def commits(self, name):
        return [effect for effect, _ in self.effects[name] if isinstance(effect, Committed)]

    def id(self, name):
        return self.running[name].identity.id

    def round(self, name):
        head = self.view(name).head
        return -1 if head is None else head.round

    def warnings(self, name):
        return {problem.code: problem.message for problem in problems(self.running[name])}

    def linked(self, name):
        return {credential.name for credential in self.running[name].links.linked.values()}

    def sent(self, name, kind):
        sends = (effect for effect, _ in self.effects[name] if isinstance(effect, Send))
        return [send.message for send in sends if isinstance(send.message, kind)]

    def entered(self, name):
        return {keys.attempt for keys in self.sent(name, Keys) if keys.member == self.id(name)}

    def revealed(self, name):
        return {seeds.attempt for seeds in self.sent(name, Seeds) if self.id(name) in seeds.seeds}

    def inject(self, to, message, sender="liar"):
        self.injected += [message] * isinstance(message, Proposal)
        self.running[sender].links.mesh.send(self.id(to), encode(message))

    async def until(self, condition):
        with suppress(TimeoutError):
            async with asyncio.timeout(120):
                while not condition():
                    for name, (_, task) in self.stacks.items():
                        assert not task.done(), f"{name} crashed: {task.exception()!r}"
                    await asyncio.sleep(0.02)
                return
        raise AssertionError(
            {name: (self.round(name), self.warnings(name)) for name in self.running}
        )

    async def reach(self, number, names=HONEST):
        await self.until(lambda: all(self.round(name) >= number for name in names))

    async def start(self, *names):
        for name in names:
            stack, home = AsyncExitStack(), self.homes[name]
            node = self.running[name] = Node(home, stack.enter_context(ThreadPoolExecutor(1)))
            server = await asyncio.start_unix_server(
                node.admit_trainer, sock=listen_at(home.trainer_socket, 0o600)
            )
            stack.callback(server.close)
            task = asyncio.create_task(node.run())
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
            self.stacks[name] = stack, task
            await self.until(node.settled.is_set)

    async def start_linked(self, *names):
        await self.start(*names)
        hub = self.swarm.task.aggregation.hub
        centres = [hub] if hub else names
        await self.until(lambda: all(self.linked(n) >= set(names) - {n} for n in centres))

    async def train(self, *names, **settings):
        await self.rest(*names)
        for name in names:
            self.trainers[name] = Standin(self.homes[name], 100, STEPS[name], **settings)
            self.trainers[name].start()

    async def rest(self, *names):
        """End these nodes' trainers."""
        ending = [self.trainers.pop(name) for name in names if name in self.trainers]
        await asyncio.gather(*(asyncio.to_thread(trainer.stop) for trainer in ending))
        for name in names if ending else ():
            await self.until(lambda name=name: self.running[name].session.bridge.connection is None)

    async def stop(self, *names):
        await self.rest(*names)
        await asyncio.gather(*(self.stacks.pop(name)[0].aclose() for name in names))

    def check_promises(self):
        """Among the honest: no update is opened twice or in a small roster, and all bits agree."""
        heads = defaultdict(set)
        proposals = [p for name in list(self.effects) for p in self.sent(name, Proposal)]
        rosters = {proposal.id: proposal.roster for proposal in proposals + self.injected}
        for name in HONEST:
            updates = {
                effect.message.attempt: update
                for effect, update in self.effects[name]
                if isinstance(effect, Send) and isinstance(effect.message, Keys)
            }
            opened = self.revealed(name)
            assert len({id(updates[attempt]) for attempt in opened}) == len(opened)
            assert all(len(set(rosters[attempt])) >= 3 for attempt in opened)
            for vote in self.sent(name, Vote):
                heads[vote.head.round].add(vote.head)
            commits, name_of = self.commits(name), self.running[name].gossip.registry.name
            expected = sum(
                np.mean([STEPS[name_of(m)] for m in commit.certificate.outcome.roster])
                for commit in commits[1:]
            )
            assert commits[-1].certificate.head == self.view(name).head
            assert np.allclose(commits[-1].weights.read(0), expected, rtol=1e-5)
        assert all(len(signed) == 1 for signed in heads.values())


@asynccontextmanager
async def nodes_of(folder, monkeypatch, task, names=tuple(STEPS)):
    with LocalSwarm(folder, task, dict.fromkeys(names), "[network]\nwebrtc = false\n") as swarm:
        nodes = Nodes(swarm)
        monkeypatch.setattr("peerd.daemon.session.Driver", functools.partial(WatchedDriver, nodes))
        swarm.start_signaling()
        try:
            yield nodes
        finally:
            for trainer in nodes.trainers.values():
                trainer.stopping.set()
            nodes.trainers.clear()
            await nodes.stop(*nodes.stacks)


@pytest.fixture
def swarm_of(tmp_path, monkeypatch):
    return functools.partial(nodes_of, tmp_path, monkeypatch)
