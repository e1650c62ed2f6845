"""Who decides the model, and who can hold it up."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from msgspec import msgpack, structs

from peerd.aggregation.codecs import choose_codec, plain
from peerd.errors import PeerError
from peerd.membership.keys import SigningKey, sha256
from peerd.membership.seats import claim_seat
from peerd.membership.signed_task import sign_revocation
from peerd.net.interface import MAX_MESSAGE_BYTES
from peerd.protocol import messages
from peerd.protocol.cliques import largest_clique
from peerd.protocol.head import Certificate
from peerd.protocol.sum import exchange
from peerd.protocol.threshold import Threshold
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights
from tests.support.simulator.scenario import HUB, OWNER, identity
from tests.support.simulator.stories import failures, reached, rosters, swarm
from tests.support.simulator.transcript import step_of


def test_only_the_admitted_claim_of_a_seat_signs_heads_and_others_get_nobody_dropped():
    world = swarm("abc", rounds=1)
    assert world.run(world.converged)
    node, seat = world.nodes[0], identity("a").credential.seat
    threshold = Threshold(node.members, node.disk.signed_task, world.scenario.task)
    certificate = node.disk.committed[0]
    seat_key, outcome = SigningKey(sha256(b"a", b"seat")), certificate.outcome
    second, third = (claim_seat(seat, seat_key, SigningKey.generate(), 0) for _ in range(2))

    def counted(claim):
        vote = {seat.id: claim.key.sign("head", outcome.plain())}
        return set(threshold.checked(Certificate(outcome, certificate.votes | vote)).votes)

    with pytest.raises(PeerError, match="forged"):
        counted(second)
    node.registry.add(second.credential)
    node.registry.add(third.credential)
    assert counted(second) == counted(third) == set(outcome.roster) - {seat.id}
    assert seat.id in counted(identity("a"))
    node.registry.revoke(sign_revocation(OWNER, seat.id, "a"))
    assert seat.id in counted(second) - counted(third)


def test_a_liar_cannot_make_members_drop_an_honest_hub():
    lies = "own weight", "early seed"
    world = swarm([*"abcd", HUB], hub=HUB, weights="equal", liar="d", lies=lies)
    for node in world.nodes:
        node.train = lambda local, rng, train=node.train: bool(train(local, rng)) * 1
        if node.liar:
            node.liar.chance = 1.0
    assert world.run(world.converged)  # the world fails a drop between honest members
    assert world.counts["lie: own weight"]


def test_a_roster_that_a_member_cannot_be_bound_to_holds_nobody_up():
    world = swarm("abcd", liar="d")
    liar = next(node for node in world.nodes if node.liar)

    def pinned(effect):
        if step_of(effect) != "Status":
            return [effect]
        return [replace(effect, message=structs.replace(effect.message, pinned=(liar.id,)))]

    liar.liar.tell = pinned
    assert world.run(lambda: all(reached(n, 2)() for n in world.nodes if n is not liar))


def test_the_owner_gives_the_first_weights_whatever_its_id():
    world = swarm("abc", rounds=1)
    owner = world.nodes[-1]
    for node in world.nodes:
        members = node.registry.members
        founded = structs.replace(members[owner.id].seat, expires=0)
        members[owner.id] = structs.replace(members[owner.id], seat=founded)
    world.referee.donor = owner.id
    assert world.run(reached(world.nodes[0], 0))
    assert world.nodes[0].machine.head.model_digest == owner.setup.model_digest


@pytest.mark.parametrize("kind", ["secure", "robust"])
def test_first_weights_other_than_the_tasks_are_not_signed(kind):
    world = swarm("abcd", rounds=1, kind=kind)
    donor, *others = world.nodes
    world.referee.may_refuse = True
    for node in others:
        node.setup = replace(others[0].setup, attached=frozenset({2}))
    assert world.run(reached(others[0], 0))
    assert others[0].machine.head.model_digest == others[0].setup.model_digest
    assert f"that came with the task, because of {donor.name}" in failures(others[0])[0]


@pytest.mark.parametrize("training_seconds", [0.1, 40.0])
def test_a_site_that_diverges_is_named_and_the_others_go_on(training_seconds):
    world = swarm("abcde", rounds=8, max_update=8.0, diverging="c", straggler_seconds=3000.0)
    for node in world.nodes:
        node.training_seconds = training_seconds
    assert world.run(world.converged, 2000)
    refusals = failures(next(node for node in world.nodes if node.name == "a"))
    assert 0 < len(refusals) <= 4 and all(r.endswith("because of c") for r in refusals)


def test_what_a_hub_passes_on_fits_a_message():
    crowd = [f"{number:032x}" for number in range(messages.MAX_LINKS)]
    status = messages.Status(
        task=2**53,
        serial=2**53,
        task_digest=bytes(32),
        activity="aggregating",
        pinned=tuple(crowd[:64]),
        links=frozenset(crowd),
        shunned=dict.fromkeys(crowd, "😀" * messages.MAX_REASON_CHARACTERS),
        metrics={f"{n:02}" + "😀" * 62: 0.1 for n in range(messages.MAX_SHARED_METRICS)},
    )
    assert messages.decode(messages.encode(status)) == status
    relayed = messages.encode(messages.RelayedStatuses.of(dict.fromkeys(crowd, status)))
    assert len(relayed) <= MAX_MESSAGE_BYTES


def clique_size(members, links):
    """By trying every one."""
    return max(
        (
            1 + clique_size({m for m in members & links[first] if m > first}, links)
            for first in members
        ),
        default=0,
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_largest_group_is_found_among_40_members_that_lack_a_quarter_of_their_links(seed):
    rng, members = random.Random(seed), {f"{number:02}" for number in range(40)}
    links = {member: set() for member in members}
    for a, b in itertools.combinations(sorted(members), 2):
        if rng.random() < 0.75:
            links[a].add(b)
            links[b].add(a)
    group = largest_clique(members, links)
    assert all(b in links[a] for a, b in itertools.combinations(group, 2))
    assert len(group) == clique_size(members, links)


def test_seeds_and_signatures_that_keep_arriving_are_waited_for():
    world = swarm("abcde", rounds=1, stall_seconds=4.0)
    assert world.run(lambda: all(reached(node, 0)() for node in world.nodes))
    send, patient, start = world.send, world.nodes[0], world.now

    def slowly(sender, effect):
        due = start + 3.0 * world.nodes.index(sender)
        world.at(
            max(due, world.now) if step_of(effect) in ("Seeds", "Votes") else world.now,
            send,
            sender,
            effect,
        )

    world.send = slowly
    assert world.run(world.converged)
    assert world.now > 12 and not failures(patient)


@pytest.mark.parametrize(
    ("kind", "module", "step"),
    [("secure", exchange, "spare_bytes"), ("robust", plain, "trimmed_mean")],
)
def test_a_lack_of_memory_costs_an_attempt_and_not_the_node(monkeypatch, kind, module, step):
    world = swarm("abc", rounds=1, kind=kind, tensors=(TensorSpec("w", "F32", (9,), True),))
    assert world.run(lambda: all(reached(node, 0)() for node in world.nodes))

    def short(*_, **__):
        monkeypatch.undo()
        return np.empty(2**60, np.uint8)

    monkeypatch.setattr(module, step, short)
    assert world.run(lambda: any(node.machine.view().trouble for node in world.nodes))
    assert world.run(world.converged)
    assert len(rosters(world.nodes[0])[1]) == 3


def test_a_declaration_with_more_in_it_is_malformed():
    world = swarm("abc")
    codec = choose_codec(world.scenario.task, world.nodes[0].setup.first)
    bounds = [0] * len(world.scenario.tensors)
    assert codec.objection(msgpack.encode([1, bounds]), None) is None
    with pytest.raises(PeerError, match="malformed"):
        codec.objection(msgpack.encode([1, bounds, [[]]]), None)


def test_a_ticket_does_not_serve_for_a_model_that_came_after_it():
    world = swarm("abc", rounds=1)
    node = world.nodes[1]
    receive, layout = node.driver.receive, ModelLayout((TensorSpec("x", "F32", (99,), True),))

    def with_another_model(sender, message):
        if isinstance(message, messages.Proposal):
            node.setup = replace(node.setup, first=Weights.blank(layout))
            node.prepare()
        receive(sender, message)

    node.driver.receive = with_another_model
    assert not world.run(world.converged, 3)
    assert world.referee.proposals
    assert not any(node.id in pledges for pledges in world.referee.pledges.values())
