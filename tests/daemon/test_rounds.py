"""Real daemons, a real signaling server and real data channels on loopback."""

import json
import socket
import stat
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save

from peerd.api.client import Client
from peerd.store import admin
from peerd.store.checkpoints import current_model
from tests.support.standin import task_text

WEBRTC_ONLY = "[network]\ndirect = false\nrelay = false\n"


def test_two_wait_and_a_third_starts_the_rounds(make_swarm):
    swarm = make_swarm(config=WEBRTC_ONLY, rounds=3)
    swarm.start("a", "b")
    swarm.attach(size=300_000)  # several blocks for each member

    def waiting(name):
        """From one status: a node also says `training` while its trainer prepares."""
        status = swarm.status(name)
        if status and [warning["code"] for warning in status["warnings"]] == ["below_min_peers"]:
            states = [node["state"] for node in (status, *status["peers"])]
            return states == ["waiting_for_peers"] * 2 and status

    for name in "ab":
        status = swarm.wait(lambda n=name: waiting(n))
        assert (status["round"], status["min_peers"]) == (0, 3)
        assert swarm.rounds(name) == [] and not swarm.home(name).rounds.exists()

    swarm.start("c")
    statuses = swarm.wait_finished()
    assert {peer["lane"] for status in statuses.values() for peer in status["peers"]} == {"webrtc"}
    assert [report["participants"] for report in swarm.rounds("b")] == [["a", "b", "c"]] * 3
    stored = load_file(current_model(swarm.home("c")).weights)["w"]
    np.testing.assert_allclose(stored, 3 * (1 * 1 + 2 * 2 + 3 * 3) / 6, rtol=1e-6)
    assert [swarm.stop(name) for name in "abc"] == [0, 0, 0]
    assert not swarm.home("a").socket.exists()


def test_the_local_socket_serves_events_and_one_daemon_holds_a_home(make_swarm):
    swarm = make_swarm("ab", rounds=2, kind="mean", min_peers=2)
    swarm.start()
    home = swarm.home("a")
    command = [sys.executable, "-m", "peerd", "run", "--home", home.path]
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 1 and "Another daemon is running" in second.stderr
    assert stat.S_IMODE(home.trainer_socket.stat().st_mode) == 0o600
    assert "not private" in swarm.log("a") and swarm.status("a")["aggregation"] == "mean"

    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(str(home.socket))
        stream.sendall(b"GET /v1/events HTTP/1.0\r\n\r\n")
        lines = stream.makefile()
        assert "200" in lines.readline()
        swarm.attach()
        events = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
        first, last = next(events), next(events)
    assert (first["kind"], first["round"], first["participants"]) == ("round", 1, ["a", "b"])
    assert last["model_digest"] == swarm.wait_finished()["b"]["model_digest"]


def test_federated_and_decentralized_give_the_same_model(make_swarm):
    def train_as(index):
        def train(weights, order):
            noise = np.random.default_rng([index, order.round]).normal(size=1000)
            return {"w": weights["w"] + noise.astype(np.float32)}

        return train

    models = []
    for names, task in (
        ("abc", {}),
        (["a", "b", "c", "hub"], {"scheme": "federated", "hub": "hub"}),
    ):
        swarm = make_swarm(names, **task)
        swarm.start()
        for index, name in enumerate("abc"):
            swarm.attach(name, train=train_as(index))
        swarm.wait_finished()
        models.append(load_file(current_model(swarm.home("a")).weights)["w"])
        assert swarm.rounds("a")[-1]["participants"] == ["a", "b", "c"]
    np.testing.assert_allclose(*models, atol=1e-5)  # but for each site's secret dither
    swarm.wait(lambda: swarm.peer("a", "b").get("state") == "finished")  # as the hub tells it


def test_a_published_task_starts_everywhere_with_its_files(make_swarm):
    swarm = make_swarm(rounds=1)
    swarm.start()
    swarm.attach()
    swarm.wait_finished()
    attached = save({"other": np.random.default_rng(0).random(90_000)})
    signed_task = admin.publish(swarm.home("a"), task_text(rounds=2), "next", {"weights": attached})
    Client(swarm.home("a")).post("/v1/reload")
    swarm.wait(lambda: all(swarm.field(name, "task_version") == 2 for name in "abc"))
    assert {status["round"] for status in swarm.wait_finished().values()} == {2}
    firsts = [order.salt for order in swarm.trainers["c"].orders if order.round == 0]
    assert firsts[0] == 0 != firsts[-1]  # or it would repeat an update that was opened
    assert swarm.home("c").file(signed_task.files["weights"].digest).read_bytes() == attached


def test_an_update_that_is_not_finite_is_never_contributed(make_swarm):
    swarm = make_swarm("abcd", rounds=2)
    swarm.start()
    swarm.attach("d", step=np.nan)
    swarm.wait(
        lambda: swarm.peer("a", "d").get("connected") and "no_trainer" not in swarm.codes("d")
    )
    swarm.attach("a", "b", "c", seconds=0.5)
    swarm.wait(lambda: swarm.trainers["d"].refusal)
    assert "'w' became NaN" in swarm.trainers["d"].refusal
    swarm.wait_finished()
    assert [report["participants"] for report in swarm.rounds("a")] == [["a", "b", "c"]] * 2


def test_another_model_is_refused_by_the_name_of_its_tensor(make_swarm):
    swarm = make_swarm()
    swarm.start()
    swarm.attach("a", "b")
    swarm.attach("c", size=7)
    refusal = swarm.wait(lambda: swarm.trainers["c"].refusal)
    assert "tensor 'w' is a F32 parameter [7] here and a F32 parameter [1000] there" in refusal
    swarm.attach("c")
    swarm.wait_finished()


@pytest.mark.parametrize("lane", ["webrtc", "tls", "relay"])
def test_bench_measures_the_true_mean_on_each_lane(lane):
    arguments = ["bench", "--params", "400000", "--rounds", "2", "--lane", lane, "--json"]
    output = subprocess.check_output([sys.executable, "-m", "peerd", *arguments])
    result = json.loads(output)
    assert result["lane"] == lane and result["max_abs_error"] < 1e-6
    assert 1 <= result["wire_bytes_per_round"] / (2 * 2 * 4 * 400_000) < 1.1


def test_bench_says_when_its_peers_have_no_memory():
    command = f"ulimit -v 8000000; exec {sys.executable} -m peerd bench --params 10000000000"
    ended = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
    assert ended.returncode == 1 and "try fewer --params" in ended.stderr
