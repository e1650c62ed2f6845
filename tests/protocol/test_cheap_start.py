"""Round 0 sends no weights that the sites already hold."""

import pytest
from msgspec.structs import replace

from peerd.protocol import catchup, first_weights, storage
from peerd.protocol.effects import Send
from peerd.protocol.messages import Fetch, FirstClaim
from peerd.weights.layout import TensorSpec
from tests.support.simulator.scenario import HUB
from tests.support.simulator.stories import failures, reached, swarm
from tests.support.simulator.traffic import count_traffic
from tests.support.simulator.transcript import step_of

MODEL, MODEL_BYTES = (TensorSpec("w", "F32", (4000,), True),), 16000
ORDER = [node.name for node in swarm("abcd").nodes]  # the first is the donor


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in (catchup, first_weights, storage):
        monkeypatch.setattr(module, "CHUNK_BYTES", 1000)


def start(world):
    """The referee checks that the head holds the donor's weights. Returns models sent, by site."""
    sent = count_traffic(world, lambda node, e: (node.name, step_of(e)))
    assert world.run(lambda: all(reached(node, 0)() for node in world.nodes))
    return {
        kind: {name: n / MODEL_BYTES for (name, step), n in sent.items() if step == kind}
        for kind in ("SHARE", "CHUNK")
    }


@pytest.mark.parametrize("statistics", [False, True])
def test_sites_with_the_same_weights_send_none(statistics):
    world = swarm("abcd", tensors=MODEL, same_start=tuple("abcd"), statistics=statistics)
    sent = start(world)
    assert not sent["CHUNK"] and sum(sent["SHARE"].values()) < 0.05 and world.now < 1


def test_a_site_with_other_weights_fetches_from_all_who_hold_the_donors():
    sent = start(swarm("abcd", tensors=MODEL, same_start=tuple(ORDER[:3])))
    assert sent["CHUNK"].keys() == set(ORDER[:3]) and sum(sent["CHUNK"].values()) < 1.1
    assert sum(sent["SHARE"].values()) < 0.05


def test_a_hub_fetches_the_weights_once():
    sent = start(swarm([*"abcd", HUB], hub=HUB, tensors=MODEL, same_start=tuple("abcd")))
    assert 1 <= sum(sent["CHUNK"].values()) < 1.1 and sum(sent["SHARE"].values()) < 0.05


def test_weights_that_few_hold_go_through_the_sum_which_spreads_the_load():
    world = swarm("abcd", tensors=MODEL, same_start=tuple(ORDER[1:]))
    sent = start(world)
    assert not sent["CHUNK"] and sum(sent["SHARE"].values()) == 3 and world.now < 1


def test_a_fetch_that_gets_nowhere_ends_in_the_sum():
    world = swarm("abcd", tensors=MODEL, same_start=tuple(ORDER[:3]))
    world.swallow = lambda sender, receiver, effect: step_of(effect) == "CHUNK"
    assert sum(start(world)["SHARE"].values()) == 3 and not any(map(failures, world.nodes))


def test_repeating_a_sites_tag_does_not_get_its_own_weights_served():
    world = swarm("abcde", tensors=MODEL, min_peers=5)
    world.kill(world.nodes[4])
    liar, victim = world.nodes[:2]
    world.run(lambda: False, 1)
    tag = victim.machine.view().statuses[victim.id].first.own
    claimed = liar.machine.view().statuses[liar.id]
    echo = replace(claimed, serial=2**40, first=FirstClaim(tag, tag, holds=True))
    sent = count_traffic(world, lambda node, e: (node.name, step_of(e)))
    world.send(liar, Send((victim.id,), echo))
    world.run(lambda: False, 1)
    assert victim.machine.view().statuses[victim.id].first.donor == tag
    for digest in (tag, victim.setup.model_digest):
        world.send(liar, Send((victim.id,), Fetch(digest, 0)))
    world.run(lambda: False, 1)
    assert sent[victim.name, "Missing"] and not sent[victim.name, "CHUNK"]


@pytest.mark.parametrize("obstacle", ["too few", "a required site", "a pause"])
def test_first_weights_stay_at_a_site_that_could_not_give_them_to_a_roster(obstacle):
    """Until the real donor is heard, another site takes itself for the donor."""
    required = (ORDER[0],) * (obstacle == "a required site")
    world = swarm("abcd", tensors=MODEL, required=required, min_peers=3 + (obstacle == "too few"))
    donor, victim, asker, _ = world.nodes
    world.kill(donor)
    victim.pause(obstacle == "a pause")
    sent = count_traffic(world, lambda node, e: (node.name, step_of(e)))
    world.run(lambda: False, 1)
    claim = victim.machine.view().statuses[victim.id].first
    assert claim.own == claim.donor
    world.send(asker, Send((victim.id,), Fetch(claim.own, 0)))
    world.run(lambda: False, 1)
    assert sent[victim.name, "Missing"] and not sent[victim.name, "CHUNK"]


def test_a_hub_that_a_liar_told_of_another_model_drops_no_holder_of_the_real_one():
    world = swarm([*"abcd", HUB], hub=HUB, tensors=MODEL, same_start=tuple("abcd"), liar=ORDER[3])
    *honest, liar = (node for node in world.nodes if node.name != HUB)
    tag = first_weights.tag_of(honest[0].id, honest[0].setup.model_digest)
    liar.setup = swarm("abcd", tensors=(TensorSpec("w", "F32", (9,), True),)).nodes[3].setup

    def copying(effect):
        if step_of(effect) == "Status" and effect.message.first:
            claim = FirstClaim(tag, tag, holds=True)
            return [Send(effect.to, replace(effect.message, first=claim))]
        return [] if step_of(effect) in ("Missing", "CHUNK") else [effect]

    liar.liar.tell = copying
    for node in honest:
        world.kill(node)
    world.run(lambda: False, 3)
    for node in honest:
        world.restart(node)
    assert world.run(lambda: all(reached(node, 0)() for node in honest))
