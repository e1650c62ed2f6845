"""A new codec or topology is one class and one entry in a list; and the sum serves by itself."""

import os

import numpy as np

from peerd.aggregation import codecs
from peerd.aggregation.codecs.base import Declarations, Encoding, Terms, UpdateCodec
from peerd.aggregation.codecs.wide import Wide
from peerd.aggregation.pairs import Secrets
from peerd.aggregation.ring import Ring
from peerd.aggregation.update import change
from peerd.membership.registry import Registry
from peerd.protocol.effects import Outbox, Send
from peerd.protocol.sum import topologies
from peerd.protocol.sum.attempt import Attempt
from peerd.protocol.sum.exchange import Plan
from peerd.protocol.sum.topologies.base import Topology
from peerd.weights.layout import TensorSpec
from tests.support.simulator.scenario import OWNER, identity
from tests.support.simulator.stories import swarm
from tests.support.simulator.transcript import step_of


class Fixed64(UpdateCodec):
    """One scale for all tensors, in a ring so wide that no bound matters."""

    @classmethod
    def serves(cls, task):
        return True

    @property
    def ring(self):
        return Ring(self.head.layout.size, np.dtype("<u8"))

    def encode(self, values, terms):
        scale = Declarations.read(terms.declared).shares()[terms.me] * 2.0**40
        tensors = range(len(self.head.layout.tensors))
        whole = np.concatenate([change(self.head, values.local, i, slice(None)) for i in tensors])
        return Encoding(np.rint(whole[b] * scale).astype("<i8").view("<u8") for b in terms.blocks)

    def means(self, roster, blocks):
        for block, words in blocks:
            for index, part, place in self.head.layout.segments(block.start, block.stop):
                yield index, part, words[place].view("<i8") / 2.0**40


class TwoOwners(Topology):
    """The first two of the roster sum all the blocks."""

    def serves(self, ring):
        return True

    def owners(self, block):
        return (self.roster[block % 2],)


def blocks_of_a_run(**settings):
    """The referee checks each head against the true mean."""
    world, blocks = swarm("abcd", rounds=2, **settings), []

    def note(sender, receiver, effect):
        if step_of(effect) == "SHARE" and sender.machine.head:
            blocks.append((receiver.id, len(effect.payload)))

    world.swallow = note
    assert world.run(world.converged)
    return world, blocks


def test_a_swarm_runs_on_a_new_codec(monkeypatch):
    monkeypatch.setattr(codecs, "CODECS", [Fixed64, *codecs.CODECS])
    _, blocks = blocks_of_a_run(tensors=(TensorSpec("w", "F32", (400,), True),))
    assert {size for _, size in blocks} == {100 * 8}


def test_a_swarm_runs_on_a_new_topology(monkeypatch):
    monkeypatch.setattr(topologies, "TOPOLOGIES", [TwoOwners, *topologies.TOPOLOGIES])
    world, blocks = blocks_of_a_run()
    assert {owner for owner, _ in blocks} == {node.id for node in world.nodes[:2]}


def test_part_of_a_swarm_sums_plain_numbers_with_no_model_or_task():
    registry, codec = Registry(OWNER.public), Wide(2)
    for name in "abcde":
        registry.add(identity(name).credential)
    numbers = {identity(name).id: [index, 2.0**100] for index, name in enumerate("abc")}
    topology = topologies.choose_topology(tuple(sorted(numbers)), None, codec.ring)
    plan, parts, outboxes = Plan(os.urandom(32), topology, codec.ring, masked=True), {}, {}
    for me in map(identity, "abc"):
        outboxes[me.id], secrets = Outbox(), Secrets(me.id, os.urandom)
        parts[me.id] = Attempt(plan, me, registry, outboxes[me.id], secrets, b"", lambda _: None)

    def deliver(sender, send):
        for to in send.to:
            if isinstance(send, Send):
                parts[to].receive(sender, send.message)
            else:
                parts[to].receive_block(sender, send.header, send.payload)

    while not all(attempt.agreed for attempt in parts.values()):
        for me, attempt in parts.items():
            assert attempt.failure is None
            if attempt.wants_words:
                terms = Terms(me, {}, plan.blocks, b"", b"", attempt.shares_of_zero, None)
                attempt.contribute(codec.encode(numbers[me], terms).blocks)
            effects = outboxes[me].take()
            for send in effects.sends:
                deliver(me, send)
            for job in effects.jobs:
                outboxes[me].job_done(job, job.run())

    seeds = {me: attempt.secrets.seed for me, attempt in parts.items()}
    parts.update({me: attempt.opening() for me, attempt in parts.items()})
    assert all(opening.blocks() is None for opening in parts.values())
    for me, opening in parts.items():
        opening.note_revealed(seeds[me])
        deliver(me, opening.revelation(seeds[me]))
    assert [codec.decode({}, opening.blocks()) for opening in parts.values()] == [
        [3, 3 * 2**100]
    ] * 3
