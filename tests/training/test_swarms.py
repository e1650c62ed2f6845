"""Trainers and attached scripts beside real daemons."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import peerd
from peerd.client import connection
from peerd.local.swarm import LocalSwarm
from peerd.models.tensors import digest, read_tensors, shared_tensors
from peerd.store.checkpoints import LOCAL, committed_checkpoints, current_model
from tests.support.models import Awkward
from tests.support.scripts import isolated
from tests.support.sites import (
    DEADLINE_SECONDS,
    EXTERNAL,
    ROOT,
    table_task,
    text_task,
    write_table,
    write_text,
)

NAMES = ("a", "b", "c")
RESNET_18_BODY = 11_176_512  # parameters before the last layer


@pytest.fixture(autouse=True)
def scripts_give_up_soon_after_a_failed_test(monkeypatch):
    monkeypatch.setattr(connection, "RECONNECT_SECONDS", 1.0)


def swarm_of(folder, task, sites, config="", **options):
    swarm = LocalSwarm(folder, task, sites, config, **options)
    swarm.environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
    return swarm


def allowing(factory):
    return f'[policy]\nallowed_models = ["{factory}"]\n'


def tables(folder):
    return {name: write_table(folder / f"{name}.csv", 200, seed) for seed, name in enumerate(NAMES)}


def final_bits(swarm, name):
    return digest(read_tensors(current_model(swarm.home(name)).weights))


def copy_of(model):
    return {name: tensor.clone() for name, tensor in shared_tensors(model).items()}


def test_awkward_models_get_the_exact_weighted_mean(tmp_path):
    samples = {"a": 1, "b": 30, "c": 500}

    def site(name):
        model, history = Awkward(), []
        with peerd.attach(model, swarm.home(name).path) as attached:
            while not attached.finished:
                for key, tensor in shared_tensors(model).items():
                    if tensor.is_floating_point() and key not in ("mask", "window"):
                        tensor.add_(torch.randn_like(tensor))
                model.norm.num_batches_tracked += samples[name]
                model.flags[1] = name == "c"
                sent = copy_of(model)
                attached.average(samples=samples[name], metrics={"loss": 0.25})
                history.append((attached.round, sent, copy_of(model)))
        return history

    with ThreadPoolExecutor() as pool, swarm_of(tmp_path, EXTERNAL, dict.fromkeys(NAMES)) as swarm:
        swarm.start()
        histories = list(pool.map(site, NAMES, timeout=DEADLINE_SECONDS))
        swarm.wait_finished()
        assert [report["metrics"]["loss"] for report in swarm.rounds("a")] == [0.25] * 3
        stored = read_tensors(current_model(swarm.home("b")).weights)
    assert "frozen" not in stored and "head.weight" not in stored
    for number, steps in enumerate(zip(*histories, strict=True), 1):
        rounds, sent, received = zip(*steps, strict=True)
        assert rounds == (number,) * 3 and len(set(map(digest, received))) == 1
        for key, tensor in received[0].items():
            mean = sum(s[key].double() * samples[n] for n, s in zip(NAMES, sent, strict=True)) / 531
            # Half a step for the dither, and half for the rounding to the tensor's type.
            largest = torch.stack([s[key].double().abs() for s in sent]).amax(0).nan_to_num()
            step = largest * torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 1
            close = (tensor.double() - mean).abs() <= step + 1e-6
            assert (close | (tensor.double() == mean)).all(), key
    # Each tensor is rounded at its own scale, and the one that is loaded last wins an overlap.
    stored["strided"] = stored["strided"].clone()
    stored["strided"][1] = stored["window"]
    assert number == 3 and digest(stored) == digest(received[0])


def test_a_model_that_differs_is_refused_by_its_first_tensor(tmp_path):
    def site(name, model):
        with peerd.attach(model, swarm.home(name).path) as attached:
            attached.average(samples=1)

    with ThreadPoolExecutor() as pool, swarm_of(tmp_path, EXTERNAL, dict.fromkeys("abcd")) as swarm:
        swarm.start()
        list(pool.map(site, "abd", [nn.Linear(2, 2) for _ in "abd"], timeout=DEADLINE_SECONDS))
        with pytest.raises(peerd.PeerdError, match="'bias'"):
            pool.submit(site, "c", nn.Linear(2, 3)).result(DEADLINE_SECONDS)


def test_a_site_under_torchrun_trains_with_the_others(tmp_path):
    # torchrun's store listens on every address, so it gets a network with nothing but loopback.
    command = isolated()

    def site(name):
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        digests = []
        with peerd.attach(model, swarm.home(name).path) as attached:
            while not attached.finished:
                attached.average(samples=1)
                digests.append(digest(shared_tensors(model)))
        return digests

    with ThreadPoolExecutor() as pool, swarm_of(tmp_path, EXTERNAL, dict.fromkeys(NAMES)) as swarm:
        swarm.start()
        swarm.environment["GLOO_SOCKET_IFNAME"] = "lo"
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        script = ["-m", "tests.support.torchrun_site", str(swarm.home("a").path), str(tmp_path)]
        torchrun = swarm.spawn([*command, *launcher, *script], tmp_path / "torchrun.log")
        others = pool.map(site, "bc", timeout=DEADLINE_SECONDS)
        swarm.wait(lambda: torchrun.poll() is not None, DEADLINE_SECONDS)
        assert torchrun.returncode == 0, (tmp_path / "torchrun.log").read_text()
        seen = [*others, *((tmp_path / f"rank-{rank}").read_text().split() for rank in (0, 1))]
    assert seen == [seen[0]] * 4 and len(set(seen[0])) == 3


def test_the_own_loop_example_finds_the_rule_across_a_daemon_restart(tmp_path):
    def idle_site(name):
        with peerd.attach(model := nn.Linear(3, 1), swarm.home(name).path) as attached:
            while not attached.finished:
                attached.average(samples=1)
        return model.weight.flatten().tolist()

    def has_its_script():
        return (status := swarm.status("a")) and "no_trainer" not in str(status["warnings"])

    task, log = (ROOT / "examples/own_loop.toml").read_text(), tmp_path / "script.log"
    with ThreadPoolExecutor() as pool, swarm_of(tmp_path, task, dict.fromkeys(NAMES)) as swarm:
        swarm.start()
        swarm.environment["PEERD_HOME"] = str(swarm.home("a").path)
        script = swarm.spawn([sys.executable, str(ROOT / "examples/own_loop.py")], log)
        swarm.wait(has_its_script)
        swarm.process("a").kill()
        swarm.process("a").wait()
        swarm.start("a")
        first, second = pool.map(idle_site, "bc", timeout=DEADLINE_SECONDS)
        assert script.wait(DEADLINE_SECONDS) == 0
    assert json.loads(log.read_text().rpartition("weights:")[2]) == first == second
    assert first == pytest.approx([2, -1, 0.5], abs=0.05)


@pytest.mark.long
def test_a_stock_resnet_18_trains_three_rounds_to_one_digest(tmp_path):
    task = """
    name = "resnet"
    data = { kind = "image", size = [32, 32], classes = ["dark", "light"], validation_split = 0.2 }
    model = { kind = "custom", factory = "tests.support.models:ResNet18" }
    training = { rounds = 3, batch_size = 4, optimizer = "sgd" }
    """
    random = np.random.default_rng(0)
    for name in NAMES:
        for label, low in (("dark", 0), ("light", 128)):
            (folder := tmp_path / f"images-{name}" / label).mkdir(parents=True)
            for index, pixels in enumerate(
                random.integers(low, low + 128, (5, 32, 32, 3), np.uint8)
            ):
                Image.fromarray(pixels).save(folder / f"{index}.png")
    sites = {name: tmp_path / f"images-{name}" for name in NAMES}
    with swarm_of(
        tmp_path, task, sites, "keep_rounds = 1\n" + allowing("tests.support.models:ResNet18")
    ) as swarm:
        swarm.start()
        assert {status["round"] for status in swarm.wait_finished().values()} == {3}
        assert len({report["model_digest"] for report in swarm.rounds("a")}) == 3
        assert len({final_bits(swarm, name) for name in NAMES}) == 1
        weights = read_tensors(current_model(swarm.home("a")).weights)
    assert (
        sum(t.numel() for name, t in weights.items() if name.endswith(("weight", "bias")))
        == RESNET_18_BODY + 2 * 513
    )
    counters = [tensor for name, tensor in weights.items() if name.endswith("batches_tracked")]
    assert counters == [6] * 20
    assert all(tensor.any() for name, tensor in weights.items() if name.endswith("running_mean"))


def test_a_killed_local_gpt_run_ends_with_the_bits_of_an_undisturbed_one(tmp_path):
    options = "round_steps = 25\nbatch_size = 4\nwarmup_steps = 30\nmin_learning_rate = 0.0001"
    task = text_task(options, rounds=16)
    text = write_text(tmp_path / "text.txt")

    def in_the_middle_of_a_round_after(number):
        if not (status := swarm.status("owner")):
            return None
        assert status["state"] != "finished"
        return status["round"] >= number and status["state"] == "training" and status

    with swarm_of(tmp_path, task, {"owner": text}) as swarm:
        swarm.start()
        status = swarm.wait(lambda: in_the_middle_of_a_round_after(1))
        os.kill(status["worker_pid"], signal.SIGKILL)
        status = swarm.wait(lambda: in_the_middle_of_a_round_after(status["round"] + 2))
        assert status["worker_restarts"] == 1
        swarm.process("owner").kill()
        swarm.process("owner").wait()
        assert current_model(swarm.home("owner")).round < 16
        swarm.start()
        swarm.wait_finished()
    with swarm_of(tmp_path / "calm", task, {"owner": text}) as calm:
        run = peerd.train(home=calm.home("owner").path)
        assert [event.round for event in run] == list(range(1, 17))
    assert final_bits(swarm, "owner") == digest(shared_tensors(run.finish().model))


def test_a_zeroed_optimizer_file_shows_in_status_and_training_goes_on(tmp_path):
    task = table_task(rounds=100_000)

    def status_after(number):
        status = swarm.status("owner")
        return status and (status["round"] or 0) > number and status

    with swarm_of(tmp_path, task, {"owner": write_table(tmp_path / "rows.csv")}) as swarm:
        swarm.start()
        assert swarm.wait(lambda: status_after(1))["warnings"] == []
        swarm.stop("owner")
        home = swarm.home("owner")
        local = committed_checkpoints(home)[0].folder / LOCAL
        local.write_bytes(bytes(local.stat().st_size))
        stopped_at = current_model(home).round
        swarm.start()
        (warning,) = swarm.wait(lambda: status_after(stopped_at))["warnings"]
    assert warning["code"] == "optimizer_reset" and LOCAL in warning["message"]


def test_a_straggler_is_hurried_and_a_site_with_two_devices_takes_part(tmp_path):
    factory = "tests.support.models:Sleepy"
    task = table_task("round_steps = 200", f'kind = "custom"\nfactory = "{factory}"', 2, top="")
    task += "[aggregation]\nstraggler_seconds = 1\n"
    with swarm_of(tmp_path, task, tables(tmp_path), allowing(factory)) as swarm:
        with swarm.home("b").config.open("a") as config:
            config.write('[worker]\ndevice = ["cpu", "cpu"]\n')
        swarm.start("a", "b")
        swarm.environment["SECONDS_PER_BATCH"] = "0.5"
        swarm.start("c")
        swarm.wait_finished()
        quick, slow = swarm.rounds("a"), swarm.rounds("c")
    assert [sorted(report["participants"]) for report in quick] == [list(NAMES)] * 2
    for report in slow:
        assert 1 <= report["metrics"]["steps"] < 100
        assert report["metrics"]["samples"] == 32 * report["metrics"]["steps"]


def test_a_script_runs_its_node_stops_it_and_hears_why_it_cannot_train(tmp_path, monkeypatch):
    task = 'scheme = "local"\n' + (ROOT / "examples/custom_model.toml").read_text()
    (rows := tmp_path / "rows.csv").write_text("x,y,part\n" + "0,0.1,disc\n2,3,ring\n" * 20)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"))
    monkeypatch.syspath_prepend(ROOT / "examples")
    swarm = swarm_of(tmp_path, task.replace("rounds = 5", "rounds = 100000"), {"a": rows})
    with pytest.raises(peerd.PeerdError, match="allowed_models"):
        peerd.train(home=swarm.home("a").path).finish()
    with swarm.home("a").config.open("a") as config:
        config.write(allowing("custom_model:ResidualMlp"))
    run, kinds = peerd.train(home=swarm.home("a").path, every="batch"), set()
    for event in run:
        kinds.add(event.kind)
        if event.round > 5:
            run.stop()
    assert kinds == {"batch", "epoch", "round"}
    assert swarm.status("a") is None
    assert run.finish().evaluate(rows)["accuracy"] == 1
