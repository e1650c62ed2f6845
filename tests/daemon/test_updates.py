"""What real daemons make of updates that must not be summed, and of the task's own weights."""

import shutil

import numpy as np
from safetensors.numpy import save

from peerd.store import admin
from tests.support.standin import task_text


def test_an_update_of_zero_is_named_at_its_site_and_at_those_it_exposes(make_swarm):
    swarm = make_swarm(rounds=1)
    swarm.start()
    swarm.attach("a", step=0.0)
    swarm.attach("b", "c")
    swarm.wait_finished()
    assert [swarm.codes(name) for name in "abc"] == [{"update_unchanged"}, *[{"member_idle"}] * 2]


def test_a_site_can_refuse_to_contribute_an_update_of_zero(make_swarm):
    swarm = make_swarm(config="[policy]\nrefuse_idle = true\n", rounds=1)
    steps = iter([0.0, 0.0, 4.0])
    swarm.start()
    swarm.attach("a", train=lambda weights, _: {"w": weights["w"] + next(steps)}, salts=False)
    swarm.attach("b", "c", step=4.0)
    swarm.wait_finished()
    swarm.wait(lambda: swarm.trainers["a"].orders[-1].finished)
    np.testing.assert_allclose(swarm.trainers["a"].weights["w"], 4.0, rtol=1e-6)
    assert [swarm.codes(name) for name in "abc"] == [{"update_unchanged"}, set(), set()]


def test_a_home_from_a_backup_is_told_so(make_swarm, tmp_path):
    swarm = make_swarm(rounds=1)
    shutil.copytree(swarm.home("c").path, tmp_path / "backup")
    swarm.start()
    swarm.attach()
    swarm.wait_finished()
    swarm.stop("c")
    shutil.rmtree(swarm.home("c").path)
    shutil.copytree(tmp_path / "backup", swarm.home("c").path)
    swarm.start("c")
    swarm.wait_finished()
    assert swarm.codes("c") == {"home_restored"} and not swarm.codes("a")


def test_a_repeated_update_is_named_and_a_damaged_record_stops_the_statistics(make_swarm):
    swarm = make_swarm("abcd", rounds=1)
    swarm.start()
    swarm.attach(salts=False)
    swarm.wait_finished()
    swarm.stop("d")
    admin.publish(swarm.home("a"), task_text(1), "again")
    swarm.stop("a")
    swarm.start("a")
    swarm.wait(lambda: "update_repeated" in swarm.codes("b"))

    swarm.stop("b")
    swarm.home("b").spent.write_text("{")
    shutil.rmtree(swarm.home("b").rounds)
    swarm.stop("a")
    swarm.stop("c")
    swarm.trainers["b"].statistics = [1.0]
    for _ in range(2):  # a restart does not forget it
        swarm.start("b")
        swarm.wait(lambda: "spent_record_lost" in swarm.codes("b"))
        swarm.stop("b")


def test_a_script_starts_from_the_weights_that_came_with_the_task(make_swarm):
    swarm = make_swarm(rounds=1)
    given = {"w": np.full(1000, 7, np.float16), "unused": np.ones(3)}
    admin.publish(swarm.home("a"), task_text(1), "warm", {"weights": save(given)})
    swarm.start()
    swarm.wait(lambda: all(swarm.field(name, "task_version") == 2 for name in "abc"))
    swarm.attach(step=1.0)
    swarm.wait_finished()
    swarm.wait(lambda: swarm.trainers["b"].orders[-1].finished)
    np.testing.assert_allclose(swarm.trainers["b"].weights["w"], 8.0, rtol=1e-6)
