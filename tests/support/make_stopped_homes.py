"""Keep four homes that the first release left in the middle of a private task.

    mkdir released && git archive 051a1cdac6effa7598d31a549a42311513149cd9 | tar -x -C released
    cd released && PYTHONPATH=. python ../tests/support/make_stopped_homes.py

It ran once, and is not run again. The keys in the homes guard nothing.

Site d dies as it commits round 2. In round 3, site c dies just before it reveals its seed, and a
and b are stopped while they wait for it. So each home has paid for a round that it does not hold.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

from peerd.cli.client import Client
from peerd.cli.local_swarm import LocalSwarm
from peerd.daemon.privacy import Guard

from peerd.store import founding, papers
from peerd.store.checkpoints import current_model

TASK = """
name = "stopped"
data = { kind = "table", label = "outcome", classes = ["no", "yes"], numeric = ["dose"] }
model = { kind = "mlp", hidden = [4] }
training = { rounds = 21, round_seconds = 0.5, learning_rate = 0.05 }
privacy = { unit = "site", radius = 1.0, epsilon = 50.0 }
"""
SETTINGS = "keep_rounds = 1\n"
DYING_DAEMON = """
import os, runpy
from peerd.store.vault import DiskVault

spend, commit = DiskVault.spend, DiskVault.commit

def spend_and_die(vault, spent):
    spend(vault, spent)
    if ({name!r}, spent.proposal.round) == ("c", 3):
        os._exit(9)

def die_or_commit(vault, certificate, state):
    if ({name!r}, certificate.head.round) == ("d", 2):
        os._exit(9)
    commit(vault, certificate, state)

DiskVault.spend, DiskVault.commit = spend_and_die, die_or_commit
runpy.run_module("peerd", run_name="__main__")
"""


def write_table(path):
    draw = random.Random(path.name)
    doses = [draw.gauss(500, 100) for _ in range(40)]
    rows = [f"{dose:.1f},{'yes' if dose + draw.gauss(0, 40) > 500 else 'no'}\n" for dose in doses]
    path.write_text("dose,outcome\n" + "".join(rows))
    return path


def spent_round(home):
    return json.loads(home.spent.read_text())["content"]["proposal"]["base"]["round"] + 1


def run_until_stopped(swarm):
    """Returns each site's fingerprint."""
    for name in swarm.names:
        swarm.home(name).paused.touch()
    swarm.start("a", "b")
    dying = []
    for name in "cd":
        script, home = DYING_DAEMON.format(name=name), str(swarm.home(name).path)
        command = [sys.executable, "-c", script, "run", "--home", home]
        dying.append(swarm.spawn(command, swarm.folder / f"{name}.log"))

    def linked(name):
        status = swarm.status(name)
        return status and sum(peer["connected"] for peer in status["peers"]) == 3

    swarm.wait(lambda: all(map(linked, swarm.names)))
    fingerprints = {name: swarm.status(name)["fingerprint"] for name in swarm.names}
    for name in swarm.names:
        Client(swarm.home(name)).post("/v1/resume")
    swarm.wait(lambda: all(process.poll() is not None for process in dying), 300)
    swarm.wait(lambda: all(spent_round(swarm.home(name)) == 3 for name in "ab"))
    return fingerprints


def main():
    kept = Path(__file__).parents[1] / "store/homes/stopped"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sites = {name: write_table(folder / f"{name}.csv") for name in "abcd"}
        with LocalSwarm(folder, TASK, sites, SETTINGS) as swarm:
            fingerprints = run_until_stopped(swarm)
        kept.mkdir()
        facts = {}
        for name, data in sites.items():
            home = swarm.home(name)
            home.config.write_text(
                f'signaling = "ws://127.0.0.1:8750"\ndata = "{name}.csv"\n{SETTINGS}'
            )
            if name == "a":
                (kept / "e.invite").write_text(founding.invite(home, "e", 2**36) + "\n")
            model, policy = current_model(home), papers.load_config(home).policy
            assert spent_round(home) == model.round + 1
            facts[name] = {
                "round": model.round,
                "model_digest": model.model_digest,
                "fingerprint": fingerprints[name],
                "epsilon": Guard(model.task, policy, home.ledger).report().epsilon,
            }
            shutil.copy(data, kept)
            passing = shutil.ignore_patterns("lock", "*.sock", "exchange", "cache")
            shutil.copytree(home.path, kept / name, ignore=passing)
        (kept / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
