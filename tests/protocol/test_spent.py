"""Whatever a member has revealed its seed for enters no other sum."""

import copy
import random

import pytest

from tests.support.simulator.stories import die_with_the_seed, failures, reached, rosters, swarm


def without_randomness(node):
    """As a script that trains on one full batch."""
    train = node.train
    node.train = lambda local, _: train(local, random.Random(node.name))


def test_a_script_that_repeats_its_update_has_to_train_again():
    world = swarm("abcd", rounds=1, heedless=True)
    die_with_the_seed(world, world.nodes[3], 1)
    assert world.run(world.converged)
    assert len(rosters(world.nodes[0])[1]) == 3


def test_an_update_that_never_differs_is_not_contributed_even_after_a_restart():
    world = swarm("abcd", rounds=1)
    without_randomness(stubborn := world.nodes[1])
    die_with_the_seed(world, world.nodes[3], 1)
    assert not world.run(world.converged, 30)
    world.kill(stubborn)
    world.restart(stubborn)
    assert not world.run(world.converged, 30)
    assert sum(proposal.round == 1 for proposal in world.referee.proposals.values()) == 1


@pytest.mark.parametrize("absent", [False, True], ids=["same members", "one is gone"])
def test_a_task_run_again_without_randomness_is_summed_only_with_the_same_members(absent):
    world = swarm("abcd", rounds=1)
    world.referee.same_members_may_repeat = True
    for node in world.nodes:
        without_randomness(node)
    assert world.run(world.converged)
    if absent:
        world.kill(world.nodes[3])
    world.publish(None)
    assert world.run(world.converged, 60) != absent


def test_homes_restored_from_a_backup_train_anew_and_hear_of_the_round_they_forgot():
    world = swarm("abcd", rounds=2)
    *restored, fourth = world.nodes
    assert world.run(lambda: all(reached(node, 1)() for node in world.nodes))
    backups = [copy.copy(node.disk) for node in restored]
    assert world.run(world.converged)

    def restore():
        for node, backup in zip(restored, backups, strict=True):
            world.kill(node)
            node.disk = copy.copy(backup)
            world.restart(node)
            world.referee.highest.pop(node.id, None)

    restore()
    assert world.run(world.converged)
    assert [node.machine.view().forgotten for node in world.nodes] == [2, 2, 2, None]

    world.kill(fourth)
    restore()
    assert world.run(world.converged)  # and the referee saw no update twice
    assert len(rosters(restored[0])[2]) == 3


def test_a_seed_whose_mark_could_not_be_written_never_leaves():
    world = swarm("abc", statistics=True)
    unlucky = world.nodes[0]
    world.ambushes.append(("Confirm", 0, unlucky, lambda node: setattr(node.disk, "full", True)))
    assert world.run(lambda: unlucky.machine.view().trouble is not None)
    world.run(lambda: False, 1)
    unlucky.prepare()  # its trainer starts again
    world.run(lambda: False, 12)
    assert not any(unlucky.id in seeds for seeds in world.referee.seeds.values())
    world.heal()
    assert world.run(world.converged)


def test_statistics_are_not_summed_by_a_site_that_lost_its_marks():
    world = swarm("abcd", statistics=True)
    forgetful = world.nodes[0]
    world.kill(forgetful)
    forgetful.disk.marks_lost = True
    world.restart(forgetful)
    assert world.run(world.converged)
    assert forgetful.id not in rosters(forgetful)[0] and forgetful.id in rosters(forgetful)[2]


def test_a_repeated_update_is_not_summed_under_other_weights():
    world = swarm("abc", rounds=1)
    world.referee.same_members_may_repeat = True
    for node in world.nodes:
        without_randomness(node)
    assert world.run(world.converged)
    train = world.nodes[2].train
    world.nodes[2].train = lambda local, rng: 1000 * train(local, rng)
    world.publish(None)
    assert not world.run(world.converged, 30)
    assert any("under other weights" in reason for reason in failures(world.nodes[0]))
    assert (
        sum(world.referee.proposals[a].round for a, seeds in world.referee.seeds.items() if seeds)
        == 1
    )
