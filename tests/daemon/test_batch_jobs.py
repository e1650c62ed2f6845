"""`peerd run --until-finished`, with real processes."""

import re

import pytest

from peerd.local.swarm import LocalSwarm
from peerd.store import admin, queue
from peerd.store.figures import has_all_figures
from peerd.store.files import write_atomically
from peerd.store.round_log import read_rounds
from tests.support.commands import peerd
from tests.support.sites import table_task, write_table
from tests.support.standin import Standin, task_text

JOB = ["--until-finished"]
HASTY = [*JOB, "--wait", "1s"]
ROUNDS = 12
STUDY = "[aggregation]\nmin_peers = 3\n[study]\ndescribe = true\nevaluate = true\n"
PRIVACY = '[privacy]\nunit = "site"\nradius = 1.0\nnoise_multiplier = 2.0\n'


def exit_codes(swarm, *names):
    swarm.wait(lambda: not set(names or swarm.names) & set(swarm.running()), 100)
    return {swarm.process(name).returncode for name in names or swarm.names}


def last_round(swarm, name, version=1):
    report = read_rounds(swarm.home(name), version)[-1]
    return report.round, report.model_digest


def waits_for(swarm, name, who):
    return re.search(rf' waiting who="?{who}.* until="\d{{4}}-', swarm.log(name))


@pytest.mark.long
def test_four_jobs_that_start_apart_all_end_with_the_final_model(tmp_path):
    sites = {name: write_table(tmp_path / f"{name}.csv", seed=n) for n, name in enumerate("abcd")}
    with LocalSwarm(tmp_path, table_task(STUDY, rounds=ROUNDS, top=""), sites) as swarm:
        for name in "abc":
            swarm.start(name, flags=JOB)
        swarm.wait(lambda: (swarm.status("b") or {}).get("round"), 100)
        assert swarm.stop("b") == 75
        assert "start it again to resume" in swarm.log("b")
        swarm.start("b", flags=JOB)

        # The last site's job is still in its scheduler's queue when the task ends.
        swarm.wait(lambda: all(waits_for(swarm, name, "d") for name in "abc"), 100)
        swarm.wait_finished()
        swarm.start("d", flags=JOB, wait=False)
        assert exit_codes(swarm) == {0}

        ((number, _),) = {last_round(swarm, name) for name in sites}
        assert number == ROUNDS
        for name in sites:
            assert has_all_figures(swarm.home(name), 1, swarm.task.study, ROUNDS)
            assert "gave up waiting" not in swarm.log(name)

        swarm.start("d", flags=HASTY, wait=False)  # once more, after all the others have left
        assert exit_codes(swarm, "d") == {0}
        assert sorted(re.findall(r"gave up waiting who=(\w+)", swarm.log("d"))) == list("abc")


def test_jobs_behind_a_hub_stay_for_their_scripts_and_for_a_queued_task(make_swarm):
    settings = {"rounds": 1, "scheme": "federated", "hub": "h"}
    swarm = make_swarm("abch", **settings)
    queue.enqueue(swarm.home("a"), task_text(**settings), "next", {})
    swarm.start(flags=JOB)
    swarm.attach(*"abc")
    for name in "abc":
        swarm.wait(lambda name=name: swarm.field(name, "task_version") == 2)
    swarm.wait_finished()
    for name in "bc":
        swarm.wait(lambda name=name: waits_for(swarm, name, "this site's script"))
        swarm.wait(lambda name=name: sum(o.finished for o in swarm.trainers[name].orders) == 2)
        swarm.trainers[name].stop()
    assert exit_codes(swarm, *"bch") == {0}
    assert swarm.running() == ["a"]
    swarm.trainers["a"].stop()
    assert exit_codes(swarm) == {0}
    assert len({last_round(swarm, name, 2) for name in swarm.names}) == 1
    assert not any("gave up waiting" in swarm.log(name) for name in swarm.names)


def test_a_job_stays_while_the_owner_cannot_yet_publish_its_queued_task(make_swarm):
    swarm = make_swarm("ab", rounds=1, min_peers=2, kind="mean")
    write_atomically(damaged := swarm.home("a").path / "queue/1.json", b"damaged")
    swarm.start("a")
    swarm.start("b", flags=JOB)
    swarm.attach()
    swarm.wait(lambda: waits_for(swarm, "b", 'a why="has another task queued"'))
    swarm.wait(lambda: any(order.finished for order in swarm.trainers["b"].orders))
    swarm.trainers["b"].stop()
    damaged.unlink()
    assert exit_codes(swarm, "b") == {0}


def test_a_refused_task_and_a_revoked_seat_end_a_job_and_absent_sites_do_not(make_swarm):
    swarm = make_swarm("abc")
    with open(swarm.home("b").config, "a") as config:
        config.write("[policy]\nmin_peers = 4\n")
    admin.revoke(swarm.home("a"), "c")  # between two of its jobs
    swarm.start("b")  # a second site must say that the seat is revoked
    swarm.start("a", "c", flags=HASTY, wait=False)
    assert exit_codes(swarm, "c") == {1}
    swarm.stop("b")
    swarm.start("b", flags=HASTY, wait=False)
    assert exit_codes(swarm, "b") == {78}
    assert "min_peers" in swarm.log("b").splitlines()[-1]
    assert "revoked" in swarm.log("c").splitlines()[-1]
    assert swarm.running() == ["a"]


def test_a_local_task_ends_by_itself_and_bad_data_ends_it_with_the_cause(tmp_path):
    (table := tmp_path / "table.csv").write_text("a,y\n1,0\n2,1\n")
    with LocalSwarm(tmp_path, table_task(split=0), {"a": table}) as swarm:
        swarm.start(flags=HASTY, wait=False)
        assert exit_codes(swarm) == {1}
        assert re.match(r"peerd: .*table\.csv.*peerd data check", swarm.log("a").splitlines()[-1])
        write_table(table)
        swarm.start(flags=JOB, wait=False)
        assert exit_codes(swarm) == {0}
        assert last_round(swarm, "a")[0] == 3


def test_a_spent_budget_ends_a_job(tmp_path):
    task = task_text(rounds=50, scheme="local") + PRIVACY
    with LocalSwarm(tmp_path, task, {"a": None}, "[policy]\nmax_epsilon = 5\n") as swarm:
        swarm.start(flags=HASTY)
        with Standin(swarm.home("a")):
            assert exit_codes(swarm) == {1}
        assert "privacy budget is used up" in swarm.log("a").splitlines()[-1]


def test_a_wait_needs_a_batch_job():
    assert "--until-finished" in peerd("run", "--wait", "1m", code=2).stderr
