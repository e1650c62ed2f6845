"""Homes that the first release left in the middle of a private task go on under today's code."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from peerd.api.client import Client
from peerd.local.swarm import LocalSwarm
from peerd.privacy.accounting import epsilon
from peerd.privacy.ledger import read_ledger
from peerd.store import admin
from tests.support.commands import peerd
from tests.support.standin import task_text

RELEASED_COMMIT = "051a1cdac6effa7598d31a549a42311513149cd9"
KEPT = Path(__file__).with_name("homes") / "stopped"
FACTS = json.loads((KEPT / "facts.json").read_text())
KEPT_URL = "ws://127.0.0.1:8750"
ROUNDS = 21

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def swarm(tmp_path):
    """The kept homes a to d, and no home yet for e."""
    with LocalSwarm(tmp_path, task_text(), dict.fromkeys("abcde")) as swarm:
        for name in swarm.names:
            shutil.rmtree(swarm.home(name).path)
        for name in FACTS:
            shutil.copytree(KEPT / name, swarm.home(name).path)
            shutil.copy(KEPT / f"{name}.csv", tmp_path)
            edit_config(swarm, name, f'"{name}.csv"', json.dumps(str(tmp_path / f"{name}.csv")))
            edit_config(swarm, name, KEPT_URL, swarm.signaling_url)
        yield swarm


@pytest.fixture
def released(tmp_path):
    """The environment in which `python -m peerd` is the first release."""
    archive, folder = tmp_path / "released.tar", tmp_path / "released"
    command = ["git", "archive", "-o", archive, RELEASED_COMMIT, "peerd"]
    if not shutil.which("git") or subprocess.run(command, cwd=KEPT.parents[3]).returncode:
        pytest.skip("needs the git history, for the code of the first release")
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


def edit_config(swarm, name, old, new):
    config = swarm.home(name).config
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))


def status(swarm, name):
    return swarm.wait(lambda: swarm.status(name))


def kept_facts(swarm, name):
    now = status(swarm, name)
    facts = {key: now[key] for key in ("round", "model_digest", "fingerprint")}
    return facts | {"epsilon": now["privacy"]["epsilon"]}


def account(path):
    (only,) = read_ledger(path).accounts.values()
    return only


def check_finished(swarm):
    """One model, and one account for each site, which holds the kept updates and all later ones."""
    statuses = swarm.wait_finished(600)
    for name, facts in FACTS.items():
        now, home = statuses[name], swarm.home(name)
        assert (now["round"], now["fingerprint"]) == (ROUNDS, facts["fingerprint"])
        before, after = account(KEPT / name / "ledger.json"), account(home.ledger)
        rosters = [r["participants"] for r in swarm.rounds("b") if r["round"] > 2]
        assert len(rosters) == ROUNDS - 2
        assert after.updates >= before.updates + sum(name in roster for roster in rosters)
        spent = epsilon(before.cost / before.updates * after.updates, 1e-5)
        assert now["privacy"]["epsilon"] == pytest.approx(spent)
        assert spent <= now["privacy"]["budget"] == 50
        assert home.node_key.read_bytes() == (KEPT / name / "node.key").read_bytes()
        peerd("--home", home.path, "audit", "verify")
    return statuses["a"]["model_digest"]


def test_stopped_homes_keep_everything_and_finish_on_one_model(swarm):
    swarm.start(*FACTS, signaling=False)
    for name, facts in FACTS.items():
        assert kept_facts(swarm, name) == pytest.approx(facts)
    swarm.start_signaling()
    digest = check_finished(swarm)

    invitation = (KEPT / "e.invite").read_text()
    admin.join(swarm.home("e"), invitation, "e.invite", data=swarm.folder / "a.csv")
    edit_config(swarm, "e", KEPT_URL, swarm.signaling_url)
    swarm.start("e")
    assert swarm.wait_finished()["e"]["model_digest"] == digest


@pytest.mark.long
def test_sites_upgrade_one_at_a_time_and_old_and_new_never_share_a_roster(swarm, released):
    def upgrade(name):
        swarm.stop(name)
        swarm.start(name)

    def wait_for_each_other(old, new):
        def told(name, others):
            warnings = status(swarm, name)["warnings"]
            said = [w["message"] for w in warnings if w["code"] == "version_mismatch"]
            return all(any(f" {other} speaks" in message for message in said) for other in others)

        for side, others in ((old, new), (new, old)):
            swarm.wait(lambda side=side, others=others: all(told(name, others) for name in side))
            for name in side:
                linked = {p["name"] for p in status(swarm, name)["peers"] if p["connected"]}
                assert linked <= set(side)

    swarm.start("a")
    today, swarm.environment = swarm.environment, swarm.environment | released
    swarm.start("b", "c", "d")
    swarm.environment = today

    # Three old sites go on without the new one, until b pauses them.
    swarm.wait(lambda: status(swarm, "b")["round"] >= 3, 300)
    Client(swarm.home("b")).post("/v1/pause")
    wait_for_each_other("bcd", "a")
    assert kept_facts(swarm, "a") == pytest.approx(FACTS["a"])

    # Two and two are four sites, and still no roster of three.
    swarm.wait(lambda: len({status(swarm, name)["round"] for name in "bcd"}) == 1)
    before = {name: kept_facts(swarm, name) for name in "bcd"}
    upgrade("b")
    Client(swarm.home("b")).post("/v1/resume")
    wait_for_each_other("cd", "ab")
    swarm.wait(lambda: {status(swarm, n)["state"] for n in FACTS} == {"waiting_for_peers"}, 300)
    for name, facts in before.items():
        assert kept_facts(swarm, name) == pytest.approx(facts)

    # Three new sites go on without the old one.
    last_old = before["b"]["round"]
    upgrade("c")
    swarm.wait(lambda: status(swarm, "b")["round"] == ROUNDS, 600)
    wait_for_each_other("d", "abc")
    assert status(swarm, "d")["round"] == last_old < ROUNDS

    upgrade("d")
    check_finished(swarm)
    for report in swarm.rounds("b")[2:]:
        roster = "bcd" if report["round"] <= last_old else "abc"
        assert sorted(report["participants"]) == list(roster)
