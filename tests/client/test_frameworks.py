"""The examples for the Trainer, Lightning and FSDP2, as they are, in swarms of real daemons."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import peerd
from peerd.local.swarm import LocalSwarm
from tests.support.fsdp_site import model_of_example
from tests.support.scripts import ROOT, Scripts, opened_rounds
from tests.support.sites import DEADLINE_SECONDS

TASK = (ROOT / "examples/frameworks.toml").read_text()


def figures(swarm, site, name):
    return [report["metrics"][name] for report in swarm.rounds(site)]


def test_importing_peerd_imports_no_framework():
    script = (
        "import sys, peerd; peerd.attach;"
        "sys.exit(bool({'transformers', 'lightning', 'flwr', 'accelerate'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("name", ["trainer", "lightning", "flower", "flower_messages"])
def test_an_example_needs_two_lines_for_the_swarm(name):
    lines = (ROOT / f"examples/with_{name}.py").read_text().splitlines()
    marked = [line for line in lines if line.endswith("# swarm")]
    assert len(marked) == 2 and marked == [line for line in lines if "peerd" in line]


def test_a_trainer_and_lightning_train_together_and_resume_after_a_kill(tmp_path):
    with LocalSwarm(tmp_path, TASK, dict.fromkeys("abc")) as swarm:
        models = "transformers.models.gpt2.modeling_gpt2"
        scripts = Scripts(swarm, "peerd.transformers", "peerd.lightning", models)
        swarm.start()
        examples = {"a": "examples/with_trainer.py", "b": "examples/with_lightning.py"}
        # In the middle of round 2. The Trainer's optimizer has two groups, so two calls a step.
        deaths = {"a": ("torch.optim.adam:adam", 13), "b": ("torch.optim.adam:adam", 7)}
        killed = {s: scripts.start(script, s, die_at=deaths[s]) for s, script in examples.items()}
        undisturbed = scripts.start(examples["a"], "c")
        for job in killed.values():
            scripts.wait(job, -signal.SIGKILL)
        again = {site: scripts.start(script, site) for site, script in examples.items()}
        for job in (undisturbed, *again.values()):
            scripts.wait(job)
        assert {status["round"] for status in swarm.wait_finished().values()} == {3}

        linear = [(n + 1, pytest.approx(0.02 * (12 - n) / 12)) for n in range(12)]
        halving = [(n + 1, 0.02 * 0.5 ** (n // 4)) for n in range(12)]
        assert undisturbed.steps == linear
        assert (killed["a"].steps, again["a"].steps) == (linear[:6], linear[4:])
        assert (killed["b"].steps, again["b"].steps) == (halving[:6], halving[4:])
        for site, samples in {"a": 60, "b": 50, "c": 60}.items():  # each ends on a short batch
            assert figures(swarm, site, "samples") == [samples] * 3
            first, _, last = figures(swarm, site, "loss")
            assert 2.2 < first < 3.8 and last < first  # it starts at ln 32 = 3.47
            assert swarm.status(site)["metrics"]["steps"] == 4
            assert opened_rounds(swarm.home(site)) == [1, 2, 3]

        for site, script in examples.items():  # the task is over, so no step may spoil the model
            assert scripts.wait(scripts.start(script, site)).steps == []


def test_a_site_of_two_fsdp_ranks_is_one_member_and_a_dying_rank_ends_the_other(tmp_path):
    def plain_site(name):
        model, outputs = models[name], []
        with peerd.attach(model, swarm.home(name).path) as attached:
            assert (attached.rounds, attached.participants) == (3, [])
            assert attached.settings == {"learning_rate": 0.05}
            while not attached.finished:
                attached.average(1)
                outputs.append(model(torch.ones(1, 3)).item())
            assert attached.participants == ["a", "b", "c"]
        return outputs

    def ranks(script, port, *deaths):
        world = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        return [scripts.start(script, "a", die_at=deaths[i], RANK=i, **world) for i in (0, 1)]

    def printed(job, label):
        return re.findall(rf"{label}: (.*)", job.output)

    models = {name: model_of_example() for name in "bc"}
    with ThreadPoolExecutor() as pool, LocalSwarm(tmp_path, TASK, dict.fromkeys("abc")) as swarm:
        scripts = Scripts(swarm, "peerd.client.attach", "torch.distributed.fsdp", "torch._dynamo")
        swarm.start()
        plain = pool.map(plain_site, "bc", timeout=DEADLINE_SECONDS)
        death = "peerd.client.attach:Swarm.average", 2
        leader, other = ranks("tests/support/fsdp_site.py", 29501, None, death)
        scripts.wait(other, -signal.SIGKILL)
        assert "Another process of this site has ended" in scripts.wait(leader, 1).output
        assert (printed(leader, "holds"), printed(other, "holds")) == (["[(5, 15)]"], ["[]"])

        example = [scripts.wait(job) for job in ranks("examples/with_fsdp.py", 29502, None, None)]
        outputs, same = plain
        swarm.wait_finished()
        assert figures(swarm, "a", "samples") == [2, 400, 400]
    assert outputs == same
    for job in (leader, other):
        assert float(*printed(job, "gives")) == pytest.approx(outputs[0])
    with torch.no_grad():
        rule = models["b"](torch.eye(3)).flatten().tolist()
    for job in example:
        assert json.loads(*printed(job, "rule")) == pytest.approx(rule, abs=1e-5)
