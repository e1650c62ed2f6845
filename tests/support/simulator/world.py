"""A seeded world with its own clock, in which a swarm meets faults and then has to recover.

python -m tests.support.simulator.world 0 20000

A failing seed prints what led up to the failure.
"""

import heapq
import itertools
import random
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from peerd.aggregation import masks
from peerd.aggregation.codecs.packed import Packed
from peerd.errors import PeerError
from peerd.membership import keys, registry
from peerd.membership.signed_task import sign_revocation, sign_task
from peerd.privacy import noise
from peerd.protocol import round as rounds
from peerd.protocol.effects import SendBulk
from peerd.protocol.events import AttemptFailed
from tests.support.simulator.figures import figures_are_settled
from tests.support.simulator.node import Node
from tests.support.simulator.referee import Referee
from tests.support.simulator.scenario import HUB, OWNER, draw
from tests.support.simulator.transcript import Transcript, step_of
from tests.support.simulator.violation import Violation, require

STEPS = ("Keys", "KeyProof", "SHARE", "SUM", "Confirm", "Seeds", "Votes")
LATENCY_SECONDS = 0.01
NOTICE_SECONDS = 8.0  # the longest that heartbeats take
STORM_SECONDS = 6.0
RECOVERY_SECONDS = 120.0


class World:
    def __init__(self, scenario, seed=0):
        self.scenario, self.rng = scenario, random.Random(seed)
        self.now, self.stormy = 0.0, True
        self.counts, self.transcript = Counter(), Transcript()
        self.referee = Referee(scenario, self.counts)
        self.statements = []  # the owner's, after the first task
        self.acting = None  # the node whose code runs now
        self._verified = {}
        self.nodes = [Node(self, name) for name in scenario.names]
        self.by_id = {node.id: node for node in self.nodes}
        self.links = {}  # pair -> the number of its connection
        self.blocked = set()
        self.ambushes = []  # (step, round, node or None for any, fault)
        self.swallow = lambda sender, receiver, effect: False
        self._events, self._order = [], itertools.count()
        for node in self.nodes:
            self.restart(node)

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(max(self.now, round(self.now + seconds, 3)), action, *arguments)

    def run(self, until, seconds=RECOVERY_SECONDS):
        deadline = self.now + seconds
        with self._watching():
            while self._events and self._events[0][0] <= deadline:
                if self._events[0][0] > self.now and until():
                    return True
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
        return until()

    def living(self):
        return [node for node in self.nodes if node.machine is not None]

    def converged(self):
        revoked = self.revoked()
        nodes = [node for node in self.living() if node.id not in revoked]
        heads = {node.machine.head for node in nodes}
        finished = len(heads) == 1 and all(node.machine.finished for node in nodes)
        finished = finished and figures_are_settled(self, nodes)
        return finished and all(node.heard == len(self.statements) for node in nodes)

    @contextmanager
    def _watching(self):
        """Let a liar choose its keys, and the coalition keep those that it is a party to."""
        draw_secrets, masking = rounds.Secrets, masks.masking

        def drawing(*arguments):
            liar, secrets = self.acting.liar, draw_secrets(*arguments)
            return liar.choose(secrets) if liar else secrets

        def keeping(seed, pairs, context):
            self.referee.coalition.keep(seed, pairs, context)
            return masking(seed, pairs, context)

        def encoding(codec, values, terms, encode=Packed.encode):
            encoded = encode(codec, values, terms)
            return replace(encoded, blocks=self.referee.coalition.watch(terms.me, encoded.blocks))

        def verify(public, signature, purpose, content):
            """Every node checks the same signatures, which would take a third of the time."""
            key = public, signature, keys.statement(purpose, content)
            if key not in self._verified:
                self._verified[key] = keys.verify(public, signature, purpose, content)
            return self._verified[key]

        with (
            patch.object(rounds, "Secrets", drawing),
            patch.object(masks, "masking", keeping),
            patch.object(Packed, "encode", encoding),
            patch.object(registry, "verify", verify),
            patch.object(noise, "os", SimpleNamespace(urandom=self.rng.randbytes)),
        ):
            yield

    # The network

    def job_seconds(self):
        return self._delay(LATENCY_SECONDS / 2)

    def _delay(self, usual):
        late = self.stormy and self.rng.random() < self.scenario.delays
        return usual + (self.rng.choice([0.01, 0.05, 0.5, 3.0]) if late else 0.0)

    def send(self, sender, effect):
        if sender.machine is None:
            return  # it crashed in the middle of its output
        self.transcript.note(self.now, sender, effect, self.by_id)
        self.referee.sent(sender, effect)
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
            self.strike(fault, sender)

    def _deliver(self, sender, receiver, link, effect):
        # What left before a break still arrives, until the link is made anew.
        if self.links.get(pair(sender, receiver), link) != link:
            return
        try:
            if isinstance(effect, SendBulk):
                receiver.driver.receive_bulk(sender.id, effect.header.encode(), effect.payload)
            else:
                self.referee.received(receiver, effect.message)
                liar, message = receiver.liar, effect.message
                for origin, heard in (
                    liar.hear(sender.id, message) if liar else [(sender.id, message)]
                ):
                    receiver.driver.receive(origin, heard)
        except PeerError as error:
            self.transcript.note(self.now, receiver, f"drops {sender.name}: {error}")
            require(sender.liar or receiver.liar, f"an honest member was dropped: {error}")
            receiver.link_down(sender.id)
            self.cut(sender, receiver)
            self.after(0.5, self.connect)

    def _ambush(self, sender, effect):
        head = sender.machine.head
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
            wanted &= {a.name, b.name} not in map(set, self.scenario.unlinked)
            wanted &= a.id not in b.disk.revoked and b.id not in a.disk.revoked
            if wanted and awake and pair(a, b) not in self.links.keys() | self.blocked:
                self.links[pair(a, b)] = next(self._order)
                for one, other in ((a, b), (b, a)):
                    one.link_up(other.id)

    def cut(self, a, b):
        """Each side notices by itself, and some time later."""
        if self.links.pop(pair(a, b), None) is not None:
            for one, other in ((a, b), (b, a)):
                seconds = self.rng.choice([0.02, 0.02, 0.5, NOTICE_SECONDS])
                one.later(seconds, self._notice_cut, one, other)

    def _notice_cut(self, one, other):
        if one.machine is not None and pair(one, other) not in self.links:
            one.link_down(other.id)

    # Faults

    def strike(self, fault, node):
        self.transcript.note(self.now, node, f"meets the fault: {fault.__name__}")
        fault(node)

    def announce(self, statement):
        """The owner's word reaches each node in its own time."""
        self.statements.append(statement)
        self.counts[type(statement).__name__] += 1
        for node in self.living():
            node.later(self.rng.choice([0.01, 0.05, 0.5]), node.hear, len(self.statements))

    def publish(self, node):
        self.announce(sign_task(OWNER, 2, "", {}, self.revoked()))

    def revoke(self, node):
        self.announce(sign_revocation(OWNER, node.id, node.name))

    def revoked(self):
        return {each.member for each in self.statements if hasattr(each, "member")}

    def restart(self, node):
        if node.machine is None:
            self.transcript.note(self.now, node, "starts")
            node.start()
            node.later(0.01, node.hear, len(self.statements))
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

    def flicker(self, node):
        """All its links break, and come back at once."""
        for other in self.nodes:
            self.cut(node, other)
        self.after(self.rng.choice([0.001, 0.03, 0.1]), self.connect)

    def pause(self, node):
        node.pause(True)
        self._while_stormy(node.pause, False)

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
        faults += [self.freeze, self.fill_disk, self.blink, self.pause, self.flicker, self.flicker]
        for _ in range(scenario.ambushes):
            number = last if scenario.last_round_only else rng.randint(0, last)
            victim = rng.choice([None, *self.nodes])
            self.ambushes.append((rng.choice(STEPS), number, victim, rng.choice(faults)))
        for _ in range(0 if scenario.last_round_only else scenario.faults):
            time = round(STORM_SECONDS * rng.random() ** 3, 2)
            self.at(time, self._if_stormy, self.strike, rng.choice(faults), rng.choice(self.nodes))
        target = next((node for node in self.nodes if node.liar), self.nodes[0])
        acts = [self.publish] * scenario.new_task + [self.revoke] * (scenario.lasting == "revoked")
        for act in acts:
            self.at(round(rng.uniform(0.05, 0.6), 2), self.strike, act, target)

    def heal(self):
        self.stormy, self.ambushes, self.blocked = False, [], set()
        self.transcript.note(self.now, None, "The faults end, and liars keep to the protocol.")
        for node in self.nodes:
            node.disk.full = False
            if node.liar and {"own weight", "own bounds"} & {
                *node.liar.lies
            }:  # it may still hold such an update
                self.kill(node)
            self.restart(node)
            node.later(0.6, node.hear, len(self.statements))
            node.pause(False)
            self.at(max(self.now, node.frozen_until), self.connect)
        unlucky = self.rng.sample(self.nodes, 2)
        if self.scenario.lasting == "dead":
            self.kill(unlucky[0])
        elif self.scenario.lasting == "cut":
            self.blocked.add(pair(*unlucky))
            self.cut(*unlucky)


def pair(a, b):
    return (a.id, b.id) if a.id < b.id else (b.id, a.id)


def simulate(seed):
    """Returns counts of what happened. A failure names its seed, and holds a transcript."""
    world = World(draw(seed), seed)

    def calm():
        return world.now > 0.6 and len(world.living()) == len(world.nodes) and world.converged()

    try:
        world.plan_faults()
        world.run(calm, STORM_SECONDS)
        world.heal()
        require(world.run(world.converged), "stuck after healing")
        world.referee.coalition.pool_everything()
    except Exception as error:
        error.add_note(f"seed {seed} at {world.now} s: {world.scenario}\n{world.transcript}")
        raise
    events = [event for node in world.nodes for event in node.events]
    world.counts["failed attempts"] = sum(isinstance(n, AttemptFailed) for n in events)
    world.counts["refused means"] = sum(getattr(n, "mean_refused", False) for n in events)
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
