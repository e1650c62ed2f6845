"""Real daemons pool their scores, name one best round and stop together."""

import json
import os
import re
import signal

import numpy as np
import pytest

from peerd.local.swarm import LocalSwarm
from peerd.store.figures import read_figures
from peerd.store.round_log import read_rounds
from tests.support.commands import peerd

PATIENCE = 6
TASK = f"""name = "overfits"
[data]
kind = "table"
label = "y"
classes = [0, 1]
numeric = ["a", "b", "c"]
validation_split = 0.4
[model]
kind = "mlp"
hidden = [64, 64]
[training]
rounds = 200
round_epochs = 8
learning_rate = 0.01
patience = {PATIENCE}
[study]
evaluate = true
"""


def noisy_rows(path, seed):
    """So few, and so noisy, that the network soon learns them by heart."""
    rng = np.random.default_rng(seed)
    inputs = rng.standard_normal((50, 3))
    labels = inputs[:, 0] + rng.standard_normal(50) > 0
    np.savetxt(path, np.c_[inputs, labels], "%g", ",", header="a,b,c,y", comments="")
    return path


def test_all_sites_stop_at_one_round_and_keep_the_best_despite_a_kill(tmp_path):
    names = ["north", "south", "west", "judge"]
    sites = {name: noisy_rows(tmp_path / f"{name}.csv", seed) for seed, name in enumerate(names)}
    with LocalSwarm(tmp_path, TASK, sites, "keep_rounds = 1", evaluators=["judge"]) as swarm:
        swarm.start()
        swarm.wait(lambda: (swarm.status("south") or {}).get("round", 0) >= 2, 240)
        swarm.process("south").kill()
        swarm.process("south").wait()
        assert swarm.status("north")["state"] != "finished"
        swarm.start("south")
        statuses = swarm.wait_finished()
        participants = {tuple(report["participants"]) for report in swarm.rounds("north")}

    assert participants == {("north", "south", "west")}
    figures = read_figures(swarm.home("north"), 1)
    losses = {figure.round: figure.totals.reals[2] / figure.totals.reals[1] for figure in figures}
    best = min(losses.keys() - {0}, key=losses.get)
    assert list(losses) == list(range(best + PATIENCE + 1))
    for name, status in statuses.items():
        assert (status["round"], status["best_round"]) == (best + PATIENCE, best)
        assert status["study"]["stopped_early"] and status["study"]["sites"] == sorted(names)
        assert status["study"]["scores"]["samples"] == 3 * 20 + 50
        assert status["evaluator"] == (name == "judge")
        assert read_figures(swarm.home(name), 1) == figures

    # The evaluator's own score of the best round, which outlived the pruning.
    judge = ["--home", str(swarm.home("judge").path)]
    scored = peerd("evaluate", *judge, "--model", "best", "--data", str(sites["judge"]), "--json")
    own = next(r for r in read_rounds(swarm.home("judge"), 1) if r.round == best)
    assert json.loads(scored.stdout)["model_digest"] == figures[best].model_digest
    assert json.loads(scored.stdout)["loss"] == pytest.approx(own.metrics["validation_loss"])
    assert f"The best round is {best}," in peerd("model", "list", *judge).stdout


def test_an_evaluator_that_scores_again_is_forgiven_its_dead_workers(tmp_path):
    names = ["north", "south", "judge"]
    sites = {name: noisy_rows(tmp_path / f"{name}.csv", seed) for seed, name in enumerate(names)}
    task = TASK.replace(f"patience = {PATIENCE}", "").replace("rounds = 200", "rounds = 100000")
    task = task.replace("[study]\nevaluate = true", '[aggregation]\nkind = "mean"\nmin_peers = 2')

    def newest_scored():
        scored = (r["round"] for r in swarm.rounds("judge") if "validation_loss" in r["metrics"])
        return max(scored, default=0)

    def judge():
        return swarm.wait(lambda: swarm.status("judge"))

    def pauses():
        return re.findall(r"restart_seconds=(\S+)", swarm.log("judge"))

    with LocalSwarm(tmp_path, task, sites, evaluators=["judge"]) as swarm:
        swarm.start()
        for deaths in (1, 2):
            since = judge()["round"]
            swarm.wait(lambda since=since: newest_scored() > since)
            os.kill(judge()["worker_pid"], signal.SIGKILL)
            swarm.wait(lambda deaths=deaths: len(pauses()) == deaths)
    assert pauses() == ["0.5", "0.5"]  # it doubles after failures in a row
