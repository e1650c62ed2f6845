"""Every release opens the homes that earlier ones stored."""

import json
import shutil
from pathlib import Path

import pytest

from peerd.config.home import Home
from peerd.data.examples import Site
from peerd.local.swarm import LocalSwarm
from peerd.protocol.spent import Spent
from peerd.store import admin
from peerd.store.checkpoints import LOCAL, committed_checkpoints, current_model
from peerd.store.files import FORMAT, read_record
from peerd.training.trainer import Trainer
from tests.support.commands import peerd
from tests.support.standin import task_text


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_kept_home_opens_whole(tmp_path, version):
    kept = Path(__file__).with_name("homes") / str(version)
    facts, data = json.loads((kept / "facts.json").read_text()), kept / "a.csv"
    with LocalSwarm(tmp_path, task_text(), {"a": None}) as swarm:
        home = swarm.home("a")
        shutil.rmtree(home.path)
        shutil.copytree(kept / "home", home.path)
        config = home.config.read_text().replace("ws://127.0.0.1:8750", swarm.signaling_url)
        home.config.write_text(config.replace("a.csv", str(data)))
        swarm.start()
        status = swarm.wait_finished()["a"]
        assert [report["round"] for report in swarm.rounds("a")] == [1, 2, 3]
    for key in ("round", "model_digest", "fingerprint"):
        assert status[key] == facts[key]
    assert status["privacy"]["epsilon"] == pytest.approx(facts["privacy"]["epsilon"])
    assert [peer["name"] for peer in status["peers"]] == ["b", "c"] and not status["warnings"]
    assert read_record(home.spent, Spent).proposal.round == 3

    for model in ([], ["--model", "first"]):
        scores = peerd("--home", home.path, "evaluate", "--data", data, "--json", *model).stdout
        assert json.loads(scores)["loss"] == pytest.approx(facts["loss"], rel=1e-5)
    peerd("--home", home.path, "audit", "verify")
    assert admin.invite(home, "gone")  # the owner's key, and the revocation that freed the name
    joined = admin.join(Home(tmp_path / "d"), (kept / "d.invite").read_text(), "d", data=data)
    assert joined.credential.name == "d"

    trainer = Trainer(current_model(home).task, Site(), data, "a")
    trainer.restore(str(committed_checkpoints(home)[0].folder / LOCAL))
    assert trainer.position.steps == 6  # an unreadable optimizer state would start afresh
