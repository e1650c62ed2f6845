"""The Flower examples, as they are, in a swarm of real daemons."""

import json
import re
import signal

import numpy as np
import pytest
from safetensors.numpy import save

from peerd.local.swarm import LocalSwarm
from tests.support.scripts import ROOT, Scripts, opened_rounds

TASK = (ROOT / "examples/frameworks.toml").read_text()
ALONE = """
name = "alone"
scheme = "local"
[model]
kind = "external"
settings = { strategy = "FedProx", proximal_mu = 0.5, data = { sizes = [1, 2] } }
[training]
rounds = 1
"""
MISTAKES = [
    "give it a ClientApp",
    "gives no first weights; pass initial_arrays=",
    "strategy FedAdam",
    "set proximal_mu",
    "array 0 was [3] when the ClientApp got it and [4]",
    "put 'num-examples' in",
    "samples is 0",
]


def test_both_kinds_of_client_app_train_together_and_resume_after_a_kill(tmp_path):
    with LocalSwarm(tmp_path, TASK, dict.fromkeys("abc")) as swarm:
        scripts = Scripts(swarm, "flwr", "peerd.flower")
        swarm.start()
        on_numpy, on_messages = "examples/with_flower.py", "examples/with_flower_messages.py"
        death = "numpy.random:permutation", 2  # as round 2 is trained
        killed = [
            scripts.start(on_numpy, "a", die_at=death),
            scripts.start(on_messages, "b", die_at=death),
        ]
        undisturbed = scripts.start(on_numpy, "c")
        for job in killed:
            scripts.wait(job, -signal.SIGKILL)

        said = scripts.wait(scripts.start("tests/support/flower_mistakes.py", "b")).output
        for part, sentence in zip(MISTAKES, re.findall("said: (.*)", said), strict=True):
            assert part in sentence

        jobs = [undisturbed, scripts.start(on_numpy, "a"), scripts.start(on_messages, "b")]
        outputs = [scripts.wait(job).output for job in jobs]
        swarm.wait_finished()
        (weights,) = {re.search("weights: (.*)", output)[1] for output in outputs[:2]}
        assert json.loads(weights) == pytest.approx([2.0, -1.0, 0.5], abs=0.1)
        metrics = {site: [report["metrics"] for report in swarm.rounds(site)] for site in "abc"}
        assert metrics["b"] == [{"samples": 100, "steps": steps} for steps in (10, 20, 30)]
        assert [figures["samples"] for figures in metrics["a"]] == [200] * 3
        swarm.wait(lambda: "validation_loss" in swarm.status("c")["metrics"])
        assert (
            swarm.status("c")["metrics"]["validation_loss"]
            < 0.03
            < metrics["c"][0]["validation_loss"]
        )
        assert [opened_rounds(swarm.home(site)) for site in "abc"] == [[1, 2, 3]] * 3
        check_attached_weights(tmp_path / "alone", scripts)


def check_attached_weights(folder, scripts):
    """Part of the test above, whose scripts have made their imports."""
    weights = save({str(i): np.array([i], np.int64 if i % 2 else np.float32) for i in range(12)})
    with LocalSwarm(folder, ALONE, {"a": None}, files={"weights": weights}) as swarm:
        swarm.start()
        script, home = "tests/support/flower_attached.py", swarm.home("a").path
        output = scripts.wait(scripts.start(script, "a", PEERD_HOME=home)).output
        swarm.wait(lambda: swarm.status("a")["metrics"].get("validation_first") == 1)
    assert json.loads(re.search("final: (.*)", output)[1]) == list(range(1, 13))
    for part in ("'data.sizes', [1, 2]", "'proximal-mu', 0.5", "'server-round', 1", "id': 4"):
        assert part in output
