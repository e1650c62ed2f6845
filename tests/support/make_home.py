"""Keep a home of the current store format, for later releases to open.

    python -m tests.support.make_home

Run it once for each new format, and never again for an old one. The keys in it guard nothing.
"""

import json
import shutil
import tempfile
from pathlib import Path

from peerd.api.client import Client
from peerd.local.swarm import LocalSwarm
from peerd.store import admin
from peerd.store.files import FORMAT
from tests.support.commands import peerd
from tests.support.trained_homes import write_table

TASK = """
name = "kept"
data = { kind = "table", label = "outcome", classes = ["no", "yes"], numeric = ["dose"] }
model = { kind = "mlp", hidden = [4] }
training = { rounds = 3, learning_rate = 0.05 }
aggregation = { outer = { momentum = 0.5 } }
privacy = { unit = "site", radius = 1.0, noise_multiplier = 0.05 }
"""
SETTINGS = "keep_rounds = 2\n"


def main():
    kept = Path(__file__).parents[1] / "store/homes" / str(FORMAT)
    kept.mkdir()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = {site: write_table(folder / f"{site}.csv", ord(site), 40) for site in "abc"}
        with LocalSwarm(folder, TASK, sites, SETTINGS) as swarm:
            swarm.start()
            home, status = swarm.home("a"), swarm.wait_finished()["a"]
            admin.invite(home, "gone")
            admin.revoke(home, "gone")
            Client(home).post("/v1/reload")
        home.config.write_text(f'signaling = "ws://127.0.0.1:8750"\ndata = "a.csv"\n{SETTINGS}')
        (kept / "d.invite").write_text(admin.invite(home, "d", 2**36) + "\n")
        peerd("--home", home.path, "model", "save", "first")
        scores = peerd("--home", home.path, "evaluate", "--data", sites["a"], "--json").stdout
        facts = {key: status[key] for key in ("round", "model_digest", "fingerprint", "privacy")}
        facts["loss"] = json.loads(scores)["loss"]
        (kept / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
        shutil.copy(sites["a"], kept)
        shutil.copytree(home.path, kept / "home", ignore=shutil.ignore_patterns("lock", "*.sock"))


if __name__ == "__main__":
    main()
