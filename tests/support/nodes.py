"""Real nodes on loopback in one event loop, where a test sees and can alter all that they send."""

import asyncio
import functools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import numpy as np
import pytest

from peerd.daemon.driver import Driver
from peerd.daemon.health import problems
from peerd.daemon.node import Node
from peerd.daemon.trainer_socket import listen
from peerd.local.swarm import LocalSwarm
from peerd.protocol.effects import Committed, Send
from peerd.protocol.messages import Keys, Seeds, Votes, encode
from tests.support.standin import Standin

# No two rosters have the same mean, so a head's value tells whose updates went into it.
STEPS = {"a": 1.0, "b": 10.0, "c": 100.0, "liar": 1000.0}
HONEST = ("a", "b", "c")
NEVER = 1e6  # seconds of training


class Nodes:
    def __init__(self, swarm):
        self.swarm = swarm
        self.homes = {name: swarm.home(name) for name in swarm.names}
        self.running, self.trainers, self._stacks = {}, {}, {}
        self.effects = defaultdict(list)  # by node: (effect, the update behind it)
        self.lie = lambda effect: [effect]  # what the liar does in place of each effect

    def machine(self, name):
        return self.running[name].session.machine

    def id(self, name):
        return self.running[name].identity.id

    def round(self, name):
        head = self.machine(name).ctx.head
        return -1 if head is None else head.round

    def warnings(self, name):
        return {problem.code: problem.message for problem in problems(self.running[name])}

    def linked(self, name):
        return {credential.name for credential in self.running[name].links.linked.values()}

    def sent(self, name, kind):
        sends = (effect for effect, _ in self.effects[name] if isinstance(effect, Send))
        return [send.message for send in sends if isinstance(send.message, kind)]

    def entered(self, name):
        return {keys.proposal.id for keys in self.sent(name, Keys) if keys.member == self.id(name)}

    def revealed(self, name):
        return {seeds.attempt for seeds in self.sent(name, Seeds) if self.id(name) in seeds.seeds}

    def inject(self, to, message, sender="liar"):
        self.running[sender].links.mesh.send(self.id(to), encode(message))

    async def until(self, condition):
        with suppress(TimeoutError):
            async with asyncio.timeout(120):
                while not condition():
                    for name, (_, task) in self._stacks.items():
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
            door = await asyncio.start_unix_server(
                node.admit_trainer, sock=listen(home.trainer_socket, 0o600)
            )
            stack.callback(door.close)
            task = asyncio.create_task(node.run())
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
            self._stacks[name] = stack, task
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
        await asyncio.gather(*(self._stacks.pop(name)[0].aclose() for name in names))

    def check_promises(self):
        """Among the honest: no update is opened twice or in a small roster, and all bits agree."""
        heads = defaultdict(set)
        for name in HONEST:
            updates = {
                effect.message.proposal.id: (update, effect.message.proposal)
                for effect, update in self.effects[name]
                if isinstance(effect, Send) and isinstance(effect.message, Keys)
            }
            opened = [updates[attempt] for attempt in self.revealed(name)]
            assert len({id(update) for update, _ in opened}) == len(opened)
            assert all(len(set(proposal.roster)) >= 3 for _, proposal in opened)
            for votes in self.sent(name, Votes):
                heads[votes.certificate.head.round].add(votes.certificate.head)
            commits = [e.certificate for e, _ in self.effects[name] if isinstance(e, Committed)]
            ctx, expected = self.machine(name).ctx, 0.0
            for certificate in commits[1:]:
                expected += np.mean(
                    [STEPS[ctx.registry.name(m)] for m in certificate.outcome.roster]
                )
            assert np.allclose(ctx.state.read(0), expected, rtol=1e-5)
        assert all(len(signed) == 1 for signed in heads.values())


@asynccontextmanager
async def nodes_of(folder, monkeypatch, task, names=tuple(STEPS)):
    perform = Driver._perform

    def watched(driver, effect):
        machine = driver._machine
        name = machine.ctx.identity.credential.name
        nodes.effects[name].append((effect, machine._own and machine._own.content))
        for actual in nodes.lie(effect) if name == "liar" else [effect]:
            perform(driver, actual)

    monkeypatch.setattr(Driver, "_perform", watched)
    with LocalSwarm(folder, task, dict.fromkeys(names), "[network]\nwebrtc = false\n") as swarm:
        nodes = Nodes(swarm)
        swarm.start_signaling()
        try:
            yield nodes
        finally:
            for trainer in nodes.trainers.values():
                trainer._stopping.set()
            nodes.trainers.clear()
            await nodes.stop(*nodes._stacks)


@pytest.fixture
def swarm_of(tmp_path, monkeypatch):
    return functools.partial(nodes_of, tmp_path, monkeypatch)
