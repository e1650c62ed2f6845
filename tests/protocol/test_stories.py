"""Single faults, one story each, on the real round machine in the simulator."""

import pytest

from peerd.protocol import catchup, planner, storage
from peerd.protocol.effects import SendBulk
from peerd.protocol.messages import Fetch
from tests.support.simulator.scenario import HUB
from tests.support.simulator.stories import failures, reached, rosters, swarm
from tests.support.simulator.transcript import step_of
from tests.support.simulator.world import STEPS, pair


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("victim", [0, 2], ids=["proposer", "member"])
def test_a_member_dies_in_any_step_and_the_survivors_finish(step, victim):
    world = swarm("abcd")
    world.ambushes.append((step, 1, world.nodes[victim], world.kill))
    assert world.run(world.converged)
    assert len(world.living()) == 3
    assert rosters(world.nodes[1])[2] == {node.id for node in world.living()}


def test_a_failure_before_any_seed_is_retried_with_the_same_update():
    world = swarm("abcd", rounds=1)
    survivor = world.nodes[1]
    world.ambushes.append(("SHARE", 1, world.nodes[3], world.kill))
    assert world.run(world.converged)
    given = [inputs.get(survivor.id) for inputs in world.referee.inputs.values()]
    assert sum(each is survivor.trained for each in given) == 2


def test_after_a_revealed_seed_the_update_is_trained_anew():
    world = swarm("abcd", rounds=1)
    survivor, victim = world.nodes[1], world.nodes[3]
    assert world.run(reached(victim, 0))
    world.swallow = lambda sender, _, effect: sender is victim and step_of(effect) == "Seeds"
    world.ambushes.append(("Seeds", 1, victim, world.kill))
    assert world.run(world.converged)
    spent = [key for key in world.referee.opened_in if key[0] == survivor.id and len(key) == 3]
    assert len(spent) == 2


def test_a_member_that_crashed_before_signing_finishes_from_the_holders():
    world = swarm("abc", rounds=1)
    victim = world.nodes[2]
    assert world.run(reached(victim, 0))
    world.swallow = lambda sender, _, effect: sender is victim and step_of(effect) == "Votes"
    world.ambushes.append(("Votes", 1, victim, world.kill))
    assert not world.run(world.converged, 30)
    assert [node.machine.head.round for node in world.living()] == [0, 0]

    world.swallow, victim.training_seconds = lambda *_: False, 1e6
    attempts = len(world.referee.proposals)
    world.restart(victim)
    assert world.run(world.converged, 2.9)
    assert len(world.referee.proposals) == attempts


def test_below_the_threshold_nothing_is_committed_until_a_third_comes():
    world = swarm("abc")
    world.kill(late := world.nodes[0])
    world.run(lambda: False, 60)
    assert not world.referee.proposals
    assert {node.machine.view().activity for node in world.living()} == {"ready"}
    world.restart(late)
    assert world.run(world.converged)


def test_a_slow_site_is_hurried_and_takes_part_in_every_round():
    world = swarm("abcd", rounds=3)
    world.nodes[0].training_seconds = 1e6
    assert world.run(world.converged)
    assert all(len(roster) == 4 for roster in rosters(world.nodes[1]).values())


def test_a_member_that_keeps_failing_is_left_out_for_a_growing_time():
    world = swarm("abcd", rounds=400, straggler_seconds=60.0)
    observer, faulty = world.nodes[0], world.nodes[3]
    world.swallow = lambda sender, _, effect: sender is faulty and isinstance(effect, SendBulk)
    for node in world.nodes:
        node.training_seconds = 1.0
    reasons = {}
    world.run(
        lambda: (
            len(reasons.setdefault(observer.machine.view().left_out.get(faulty.id), reasons)) > 4
        )
    )
    blamed = f"since no blocks came from {faulty.name}"
    assert [f"for {seconds} s, {blamed}" for seconds in (10, 20, 40)] == [
        reason for reason in reasons if reason and reason.endswith(blamed)
    ][:3]
    assert len(rosters(observer)) > 10


def test_a_member_that_only_some_can_reach_is_left_out_and_still_gets_the_model():
    world = swarm("abcde", rounds=3, max_slices=(0.3,) * 5)  # too little for two to own all
    lonely = world.nodes[0]
    world.blocked = {pair(lonely, world.nodes[3]), pair(lonely, world.nodes[4])}
    assert world.run(world.converged)
    assert lonely.id not in rosters(world.nodes[1])[3]
    assert "no link to" in world.nodes[1].machine.view().left_out[lonely.id]


def test_both_sides_of_a_partition_settle_on_one_head_even_when_finished():
    world = swarm("abcdef")
    world.split(world.nodes[:3])
    assert world.run(lambda: all(node.machine.view().finished for node in world.nodes))
    heads = {node.machine.head for node in world.nodes}
    assert len(heads) == 2
    world.heal()
    assert world.run(world.converged)
    assert world.nodes[0].machine.head == max(heads)


def test_a_late_joiner_turns_to_another_holder_when_one_stays_silent():
    world = swarm("abcd")
    world.kill(late := world.nodes[3])
    assert world.run(world.converged)
    asked = []

    def first_holder_is_silent(sender, receiver, effect):
        if isinstance(getattr(effect, "message", None), Fetch):
            asked.append(receiver)
        return step_of(effect) == "CHUNK" and sender is asked[0]

    world.swallow = first_holder_is_silent
    world.restart(late)
    assert world.run(world.converged)
    assert len(set(asked)) == 2


def test_a_late_joiner_on_a_slow_link_is_awaited_while_its_download_moves(monkeypatch):
    for module in (catchup, planner, storage):
        monkeypatch.setattr(module, "CHUNK_BYTES", 16)
    monkeypatch.setattr(catchup, "WINDOW_CHUNKS", 1)
    world = swarm("abcd", rounds=4)
    world.kill(late := world.nodes[3])
    assert world.run(reached(world.nodes[0], 1))
    world.job_seconds = lambda: 0.2  # so the download takes far longer than the wait for stragglers
    world.restart(late)
    assert world.run(world.converged)
    assert (
        len(late.disk.committed[1].data) / 16 * 0.8 > 10 and late.id in rosters(world.nodes[0])[4]
    )


def test_a_disk_that_fills_after_the_reveal_holds_nobody_up():
    world = swarm("abcd", rounds=3, straggler_seconds=60.0)
    world.ambushes.append(("Seeds", 1, world.nodes[3], lambda n: setattr(n.disk, "full", True)))
    assert world.run(reached(world.nodes[0], 3), 10)
    world.heal()
    assert world.run(world.converged)


def test_revealed_statistics_are_summed_again_only_with_the_same_roster():
    world = swarm("abcd", statistics=True)
    victim = world.nodes[3]
    world.swallow = lambda sender, _, effect: sender is victim and step_of(effect) == "Seeds"
    world.ambushes.append(("Seeds", 0, victim, world.kill))
    assert not world.run(world.converged, 60)
    assert len(world.referee.proposals) == 1
    world.swallow = lambda *_: False
    world.restart(victim)
    assert world.run(world.converged)


def test_slow_progress_is_never_timed_out():
    world = swarm("abc", rounds=1, stall_seconds=4.0)
    world.job_seconds = lambda: 0.9  # an attempt then lasts far longer than the stall limit
    assert world.run(world.converged)
    assert world.now > 16 and not any(map(failures, world.nodes))


def test_a_hub_never_counts_toward_the_threshold():
    world = swarm(["a", "b", "c", HUB], hub=HUB)
    world.kill(absent := next(node for node in world.nodes if node.name == "c"))
    world.run(lambda: False, 30)
    assert not world.referee.proposals
    world.restart(absent)
    assert world.run(world.converged)
