"""Slices by capacity, missing links, links that come back, and sites that are required."""

import pytest
from msgspec.structs import replace

from peerd.aggregation.masks import seed_hash
from peerd.protocol import planner
from peerd.protocol.capacity import water_fill
from peerd.protocol.effects import Send
from peerd.protocol.messages import Abort, Proposal
from peerd.protocol.sum.messages import KeyProof, Keys, Seeds
from peerd.protocol.sum.topologies.base import WHOLE_SHARES, Slices
from peerd.weights.layout import TensorSpec
from tests.support.simulator.scenario import identity
from tests.support.simulator.stories import failures, reached, rosters, swarm
from tests.support.simulator.traffic import count_traffic
from tests.support.simulator.transcript import step_of

VALUES = 600
MODEL = (TensorSpec("w", "F32", (VALUES,), True),)


def by_name(world, name):
    return next(node for node in world.nodes if node.name == name)


def all_reached(world, number):
    return lambda: all(reached(node, number)() for node in world.nodes)


def vectors_sent(world):
    """By each site in round 1."""
    assert world.run(all_reached(world, 0))
    sent = count_traffic(world, lambda node, e: step_of(e) in ("SHARE", "SUM") and node.name)
    assert world.run(all_reached(world, 1))
    return {node.name: sent[node.name] / (4 * VALUES) for node in world.nodes}


def test_a_slow_site_sends_one_vector_and_the_others_share_its_slice():
    sent = vectors_sent(swarm("abcdef", tensors=MODEL, rates=(1e6,) + (1e7,) * 5))
    assert sent.pop("a") == 1 and sum(sent.values()) == pytest.approx(9)
    assert max(sent.values()) < 2.5


def test_rates_that_differ_little_leave_the_slices_even():
    world = swarm("abc", tensors=MODEL, rates=(0.85e6, 1e6, None))
    assert list(vectors_sent(world).values()) == pytest.approx([4 / 3] * 3)
    assert {proposal.slices for proposal in world.referee.proposals.values()} == {None}


def test_a_site_can_refuse_a_slice_however_fast_it_is():
    world = swarm("abc", tensors=MODEL, rates=(1e9, 1e6, 1e6), max_slices=(0.0,))
    assert vectors_sent(world)["a"] == 1


def test_shares_level_the_times_and_limits_give_way_only_if_they_must():
    rates, unlimited = [2.0, 3.0, 3.0, 4.0], dict.fromkeys(range(4), WHOLE_SHARES)
    shares = water_fill(rates, unlimited)
    times = [(1 + 2 * share / WHOLE_SHARES) / r for share, r in zip(shares, rates, strict=True)]
    assert times == pytest.approx([0.5] * 4, rel=0.005)
    assert water_fill(rates, unlimited | {3: 10})[3] == 10
    assert sum(water_fill(rates, dict.fromkeys(range(4), 0))) == WHOLE_SHARES


@pytest.mark.parametrize("centre", "abcd")
def test_sites_that_reach_only_one_other_all_take_part_through_it(centre):
    rim = [name for name in "abcd" if name != centre]
    world = swarm("abcd", unlinked=tuple(zip(rim, rim[1:] + rim[:1], strict=True)))
    assert world.run(world.converged, 10)
    assert [len(roster) for roster in rosters(by_name(world, centre)).values()] == [4] * 3


def test_a_straggler_that_only_the_owners_see_is_waited_for():
    world = swarm("abcd", rounds=1, unlinked=(("a", "b"),), straggler_seconds=60.0)
    by_name(world, "a").training_seconds = 30.0
    assert world.run(world.converged)
    assert len(rosters(by_name(world, "c"))[1]) == 4


def test_an_owner_cannot_have_the_forwarder_pass_on_what_gets_it_dropped():
    forwarder, liar, *rim = (node.name for node in swarm("abcd").nodes)
    world = swarm("abcd", rounds=1, unlinked=(tuple(rim),), liar=liar)
    forwarder, liar, target, _ = world.nodes
    tell = liar.liar.tell

    def detour(effect):
        message = getattr(effect, "message", None)
        if isinstance(message, KeyProof) and message.to == target.id and world.now < 1:
            return [Send((forwarder.id,), message), effect]
        return tell(effect)

    liar.liar.tell = detour
    assert world.run(world.converged)  # it fails if one honest member drops another


def test_a_seed_for_an_owners_second_pledge_does_not_get_the_forwarder_dropped():
    forwarder, liar, *rim = (node.name for node in swarm("abcd").nodes)
    world = swarm("abcd", rounds=1, unlinked=(tuple(rim),), liar=liar)
    forwarder, liar, _, accomplice = world.nodes
    seed, told = bytes(32), []

    def pledge_twice(effect):
        keys = getattr(effect, "message", None)
        if not isinstance(keys, Keys) or forwarder.id not in effect.to or told:
            return [effect]
        pledge = replace(keys.pledge, seed_hash=seed_hash(seed))
        signature = identity(liar.name).key.sign("keys", (keys.attempt, pledge.plain()))
        told.append(Send((forwarder.id,), Seeds(keys.attempt, {liar.id: seed})))
        world.after(0.02, world.send, accomplice, *told)
        other = Send((forwarder.id,), replace(keys, pledge=pledge, signature=signature))
        return [other, Send(tuple(m for m in effect.to if m != forwarder.id), keys)]

    liar.liar.tell = pledge_twice
    assert world.run(world.converged) and told


def test_a_roster_that_is_cut_to_the_largest_size_keeps_its_required_sites(monkeypatch):
    monkeypatch.setattr(planner, "MAX_ROSTER", 3)
    last = swarm("abcd").nodes[3]
    world = swarm("abcd", rounds=1, required=(last.name,))
    assert world.run(world.converged)
    assert all(len(each) == 3 and last.id in each for each in rosters(world.nodes[0]).values())


def refusal_of(world, change):
    """What members say to the proposer's first proposal for round 1, once it is changed."""
    assert world.run(all_reached(world, 0))
    send, reasons = world.send, []

    def changing(sender, effect):
        message = getattr(effect, "message", None)
        if isinstance(message, Proposal) and not reasons:
            send(sender, type(effect)(effect.to, change(message)))
        else:
            reasons.extend(
                [message.reason] if isinstance(message, Abort) and message.refused else []
            )
            send(sender, effect)

    world.send = changing
    assert world.run(lambda: reasons, 1)
    return reasons[0]


@pytest.mark.parametrize(
    ("kind", "shares"),
    [("secure", (1, 1, 1)), ("secure", (WHOLE_SHARES, 0)), ("robust", (WHOLE_SHARES, 0, 0))],
)
def test_slices_that_do_not_add_up_or_would_let_an_owner_trim_are_refused(kind, shares):
    reason = refusal_of(swarm("abc", kind=kind), lambda p: replace(p, slices=Slices(shares)))
    assert reason.startswith("the slices are")


def test_each_node_refuses_a_roster_without_a_required_site():
    name = swarm("abcd").nodes[3].name
    world = swarm("abcd", required=(name,))

    def without_it(proposal):
        roster = proposal.roster[:3]
        return replace(proposal, roster=roster, tickets={m: proposal.tickets[m] for m in roster})

    assert refusal_of(world, without_it) == f"the roster lacks {name}, which the task requires"


def test_rounds_wait_for_a_required_site_even_where_a_larger_group_is_linked():
    unlinked = ("e", "a"), ("e", "b")
    world = swarm("abcde", required=("e",), unlinked=unlinked, kind="robust")
    world.kill(late := by_name(world, "e"))
    world.run(lambda: False, 60)
    assert not world.referee.proposals
    world.restart(late)
    assert world.run(world.converged)
    assert all(len(roster) == 3 and late.id in roster for roster in rosters(late).values())


@pytest.mark.parametrize("step", ["KeyProof", "SHARE", "SUM", "Confirm", "Seeds"])
@pytest.mark.parametrize("unlinked", [(), (("a", "b"),)], ids=["mesh", "forwarded"])
def test_an_attempt_outlives_links_that_lose_a_step_and_come_back(step, unlinked):
    world = swarm("abcd", rounds=1, unlinked=unlinked, stall_seconds=30.0)
    assert world.run(all_reached(world, 0))
    victim, broken = by_name(world, "a"), []

    def lose(sender, receiver, effect):
        if step_of(effect) == step and victim in (sender, receiver) and not broken:
            broken.append(world.now)
            world.after(0.5, lambda: [world.cut(victim, node) for node in world.nodes])
            world.after(0.55, world.connect)
        return bool(broken) and world.now <= broken[0] + 0.5 and victim in (sender, receiver)

    world.swallow, world.job_seconds = lose, lambda: 0.05
    assert world.run(world.converged, 10)
    assert broken and len(world.referee.proposals) == 2 and not any(map(failures, world.nodes))


def test_a_member_that_restarts_behind_its_link_is_not_waited_for():
    world = swarm("abcd", rounds=1, stall_seconds=30.0)
    world.job_seconds = lambda: 0.5

    def restart(node):
        world.kill(node)
        world.after(0.1, world.restart, node)

    world.ambushes.append(("SUM", 1, world.nodes[3], restart))
    assert world.run(lambda: failures(world.nodes[0]))
    assert "left the attempt" in failures(world.nodes[0])[0]


def test_control_traffic_grows_as_the_square_of_the_roster():
    def per_pair(size):
        world = swarm([f"site {index}" for index in range(size)], min_peers=size)
        assert world.run(all_reached(world, 1))
        sent = count_traffic(world)
        assert world.run(world.converged)
        return sent.total() / (size * (size - 1))

    assert per_pair(18) < 1.05 * per_pair(6)
