"""A seeded world with its own clock, in which a swarm meets faults and then has to recover.

python -m tests.simulator.world 0 20000
"""

import heapq
import itertools
import random
import sys
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from peerd.membership import keys, registry
from peerd.protocol import inbox
from peerd.protocol.effects import AttemptFailed, SendBulk
from peerd.protocol.messages import Bulk
from tests.simulator.node import Node
from tests.simulator.referee import Referee, Violation, require
from tests.simulator.scenario import HUB, draw

STEPS = ("Keys", "SHARE", "SUM", "Confirm", "Seeds", "Votes")
LATENCY_SECONDS = 0.01
NOTICE_SECONDS = 8.0  # the longest that heartbeats take
STORM_SECONDS = 6.0
RECOVERY_SECONDS = 120.0


def step_of(effect):
    if isinstance(effect, SendBulk):
        return Bulk(effect.header.kind).name
    return type(effect.message).__name__


class World:
    def __init__(self, scenario, seed=0):
        self.scenario, self.rng = scenario, random.Random(seed)
        self.now, self.stormy = 0.0, True
        self.referee = Referee(scenario.task)
        self.nodes = [Node(self, name) for name in scenario.names]
        self.by_id = {node.id: node for node in self.nodes}
        self.links = {}  # pair -> the number of its connection
        self.blocked = set()
        self.ambushes = []  # (step, round, node or None for any, fault)
        self.swallow = lambda sender, receiver, effect: False
        self.counts = Counter()
        self._events, self._order = [], itertools.count()
        for node in self.nodes:
            self.restart(node)

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(max(self.now, round(self.now + seconds, 3)), action, *arguments)

    def run(self, until, seconds=RECOVERY_SECONDS):
        deadline = self.now + seconds
        while self._events and self._events[0][0] <= deadline:
            if self._events[0][0] > self.now and until():
                return True
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return until()

    def living(self):
        return [node for node in self.nodes if node.machine is not None]

    def converged(self):
        contexts = [node.machine.ctx for node in self.living()]
        return all(ctx.finished and ctx.head == contexts[0].head for ctx in contexts)

    # The network

    def job_seconds(self):
        return self._delay(LATENCY_SECONDS / 2)

    def _delay(self, usual):
        late = self.stormy and self.rng.random() < self.scenario.delays
        return usual + (self.rng.choice([0.01, 0.05, 0.5, 3.0]) if late else 0.0)

    def send(self, sender, effect):
        receivers, fault = effect.to, self._ambush(sender, effect)
        if fault:
            receivers = self.rng.sample(receivers, self.rng.randint(0, len(receivers)))
        for receiver in map(self.by_id.get, receivers):
            link = self.links.get(pair(sender, receiver))
            if link is None or self.swallow(sender, receiver, effect):
                continue
            chance, weather = self.rng.random() if self.stormy else 1.0, self.scenario
            for _ in range(0 if chance < weather.loss else 2 if chance < weather.repeats else 1):
                receiver.later(
                    self._delay(LATENCY_SECONDS), self._deliver, sender, receiver, link, effect
                )
        if fault:
            fault(sender)

    def _deliver(self, sender, receiver, link, effect):
        # What left before a break still arrives, until the link is made anew.
        if self.links.get(pair(sender, receiver), link) != link:
            return False
        if isinstance(effect, SendBulk):
            inbox.receive_bulk(receiver.machine, sender.id, effect.header, effect.payload)
        else:
            inbox.receive(receiver.machine, sender.id, effect.message)

    def _ambush(self, sender, effect):
        head = sender.machine.ctx.head
        for ambush in self.ambushes:
            step, number, victim, fault = ambush
            coming = head.round + 1 if head else 0
            if coming == number and victim in (None, sender) and step == step_of(effect):
                self.ambushes.remove(ambush)
                self.counts[f"fault at {step}"] += 1
                return fault
        return None

    def connect(self):
        for a, b in itertools.combinations(self.living(), 2):
            wanted = self.scenario.task.aggregation.hub is None or HUB in (a.name, b.name)
            awake = max(a.frozen_until, b.frozen_until) <= self.now
            if wanted and awake and pair(a, b) not in self.links.keys() | self.blocked:
                self.links[pair(a, b)] = next(self._order)
                for one, other in ((a, b), (b, a)):
                    inbox.link_up(one.machine, other.id)
                    one.wake()

    def cut(self, a, b):
        """Each side notices by itself, and some time later."""
        if self.links.pop(pair(a, b), None) is not None:
            for one, other in ((a, b), (b, a)):
                seconds = self.rng.choice([0.02, 0.02, 0.5, NOTICE_SECONDS])
                one.later(seconds, self._notice_cut, one, other)

    def _notice_cut(self, one, other):
        if one.machine is not None and pair(one, other) not in self.links:
            inbox.link_down(one.machine, other.id)

    # Faults

    def restart(self, node):
        if node.machine is None:
            node.start()
            self.after(0.02, self.connect)

    def kill(self, node):
        node.crash()
        for other in self.nodes:
            self.cut(node, other)

    def crash(self, node):
        self.kill(node)
        self._while_stormy(self.restart, node)

    def freeze(self, node):
        node.frozen_until = self.now + self.rng.choice([0.3, 2.0, 5.0])

    def fill_disk(self, node):
        node.disk.full = True
        self._while_stormy(setattr, node.disk, "full", False)

    def blink(self, node):
        self.cut(node, self.rng.choice(self.nodes))
        self._while_stormy(self.connect)

    def pause(self, node):
        if machine := node.machine:
            machine.paused = True
            self._while_stormy(setattr, machine, "paused", False)

    def split(self, side):
        for a, b in itertools.product(side, set(self.nodes) - set(side)):
            self.blocked.add(pair(a, b))
        for a, b in itertools.combinations(self.nodes, 2):
            if pair(a, b) in self.blocked:
                self.cut(a, b)

    def partition(self, node):
        self.split([node, *self.rng.sample(self.nodes, len(self.nodes) // 2 - 1)])

    def _while_stormy(self, action, *arguments):
        self.after(self.rng.choice([0.05, 0.3, 1.5, 4.0]), self._if_stormy, action, *arguments)

    def _if_stormy(self, action, *arguments):
        if self.stormy:
            action(*arguments)

    def plan_faults(self):
        rng, scenario, last = self.rng, self.scenario, self.scenario.task.training.rounds
        faults = [self.crash] * 4 + [self.partition] * 2
        faults += [self.freeze, self.fill_disk, self.blink, self.pause]
        for _ in range(scenario.ambushes):
            number = last if scenario.last_round_only else rng.randint(0, last)
            victim = rng.choice([None, *self.nodes])
            self.ambushes.append((rng.choice(STEPS), number, victim, rng.choice(faults)))
        for _ in range(0 if scenario.last_round_only else scenario.faults):
            time = round(STORM_SECONDS * rng.random() ** 3, 2)
            self.at(time, self._if_stormy, rng.choice(faults), rng.choice(self.nodes))

    def heal(self):
        self.stormy, self.ambushes, self.blocked = False, [], set()
        for node in self.nodes:
            node.disk.full = False
            self.restart(node)
            node.machine.paused = False
            self.at(max(self.now, node.frozen_until), self.connect)
        unlucky = self.rng.sample(self.nodes, 2)
        if self.scenario.lasting == "dead":
            self.kill(unlucky[0])
        elif self.scenario.lasting == "cut":
            self.blocked.add(pair(*unlucky))
            self.cut(*unlucky)


def pair(a, b):
    return (a.id, b.id) if a.id < b.id else (b.id, a.id)


@contextmanager
def remembered_signatures():
    """Every node checks the same signatures, which would take a third of the time."""
    answers = {}

    def remembered(public, signature, purpose, content):
        key = public, signature, keys.statement(purpose, content)
        if key not in answers:
            answers[key] = keys.verify(public, signature, purpose, content)
        return answers[key]

    with patch.object(registry, "verify", remembered):
        yield


@remembered_signatures()
def simulate(seed):
    """Returns counts of what happened. A failure names its seed."""
    world = World(draw(seed), seed)
    try:
        world.plan_faults()
        world.run(
            lambda: len(world.living()) == len(world.nodes) and world.converged(), STORM_SECONDS
        )
        world.heal()
        require(world.run(world.converged), "stuck after healing")
    except Exception as error:
        error.add_note(f"seed {seed} at {world.now} s: {world.scenario}")
        raise
    notices = [notice for node in world.nodes for notice in node.notices]
    heads = Counter(world.referee.proposals[a].round for a in world.referee.results)
    world.counts["failed attempts"] = sum(isinstance(n, AttemptFailed) for n in notices)
    world.counts["rounds opened more than once"] = sum(count > 1 for count in heads.values())
    world.counts["exactly min_peers"] = len(world.nodes) == world.scenario.task.min_peers
    return world.counts


def main(first, end):
    counts = Counter()
    for seed in range(first, end):
        try:
            counts.update(simulate(seed))
        except Violation as error:
            print(error, *error.__notes__, flush=True)
            counts["violations"] += 1
    print(f"{end - first} seeds, {counts['violations']} violations;", dict(sorted(counts.items())))
    return counts["violations"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
