"""Queued tasks run in turn on a real daemon, across a kill, and keep their results."""

import json

from peerd.local.swarm import LocalSwarm
from tests.support.cohorts import clinic, study_text, write_columns
from tests.support.commands import peerd


def test_each_queued_task_runs_to_its_end_and_is_compared(tmp_path):
    first, second = ('scheme = "local"\n' + study_text(model=kind) for kind in ("linear", "mlp"))
    second = second.replace("clinic", "network").replace("describe = true", "")
    (tmp_path / "next.toml").write_text(second)
    sites = {"a": write_columns(tmp_path / "a.csv", clinic(0))}
    with LocalSwarm(tmp_path, first, sites, "keep_rounds = 1\n") as swarm:
        home = ["--home", swarm.home("a").path]
        swarm.home("a").paused.touch()
        swarm.start()
        peerd("task", "publish", tmp_path / "next.toml", "--queue", *home)
        assert "network" in peerd("status", *home).stdout
        swarm.process("a").kill()
        swarm.process("a").wait()
        swarm.home("a").paused.unlink()
        swarm.start()
        swarm.wait(lambda: (swarm.status("a") or {}).get("task") == "network", 240)
        assert swarm.wait_finished()["a"]["queue"] == []
    report = json.loads(peerd("report", "--json", *home).stdout)
    compared = [(t["name"], t["finished"], t["scores"]["round"]) for t in report["tasks"]]
    assert compared == [("clinic", True, 2), ("network", True, 2)]
    assert (report["cohort"]["version"], report["cohort"]["samples"]) == (1, 200)
    assert "2. network" in peerd("report", *home).stdout
    assert json.loads(peerd("report", "--task", 1, "--json", *home).stdout)["coefficients"]
    assert peerd("model", "save", "--task", 1, *home).stdout == "clinic-v1-r2\n"
