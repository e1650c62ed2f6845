"""Real daemons that are killed, frozen, paused and given bad disks."""

import asyncio
import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from peerd.api.client import Client
from peerd.config.home import Home
from peerd.daemon import supervisor, trainer_bridge
from peerd.daemon.main import Daemon
from peerd.daemon.node import Node
from peerd.daemon.status import status_of
from peerd.local.swarm import LocalSwarm
from peerd.store import admin
from peerd.store.checkpoints import committed_checkpoints

ENDLESS = 1_000_000
TABLE_TASK = """
name = "table"
scheme = "local"
data = { kind = "table", label = "y", classes = [0, 1], numeric = ["x"] }
model = { kind = "mlp" }
training = { rounds = 1000000, round_steps = 20 }
"""


def test_rounds_go_on_through_kills_freezes_pauses_and_a_lost_server(make_swarm):
    swarm = make_swarm("abcd", rounds=ENDLESS)
    swarm.start(signaling=False)
    swarm.attach(seconds=0.2)
    swarm.wait(lambda: swarm.field("a", "state") == "connecting")
    swarm.start_signaling()
    swarm.wait_roster("a", "abcd")

    swarm.signaling_process.kill()
    swarm.wait(lambda: not swarm.field("a", "signaling_connected"))
    swarm.wait_roster("a", "abcd")
    swarm.start_signaling()

    swarm.process("b").send_signal(signal.SIGSTOP)
    swarm.wait_roster("a", "acd")
    swarm.wait(lambda: swarm.peer("a", "b").get("connected") is False)
    swarm.process("b").send_signal(signal.SIGCONT)
    swarm.wait_roster("a", "abcd")

    Client(swarm.home("d")).post("/v1/pause")
    swarm.wait_roster("a", "abc")
    assert swarm.peer("a", "d")["state"] == "paused"
    shown = swarm.field("d", "round")
    swarm.process("d").kill()
    swarm.process("d").wait()
    swarm.start("d")
    assert swarm.field("d", "round") >= shown and swarm.field("d", "state") == "paused"
    Client(swarm.home("d")).post("/v1/resume")
    swarm.wait_roster("a", "abcd")


def test_a_slow_site_is_awaited_then_hurried(make_swarm):
    swarm = make_swarm("abcd", rounds=2, straggler_seconds=3.0)
    swarm.start()
    swarm.attach("d", seconds=1e6)
    swarm.wait(lambda: all(swarm.peer(n, "d").get("state") for n in "abc"))
    swarm.attach("a", "b", "c")
    swarm.wait(lambda: swarm.peer("a", "d").get("awaited") == "is training")
    swarm.wait_finished()
    assert swarm.trainers["d"].hurried >= 2
    assert [report["participants"] for report in swarm.rounds("a")] == [list("abcd")] * 2


def test_latecomers_and_damaged_checkpoints_get_the_final_model(make_swarm):
    swarm = make_swarm("abcd", "keep_rounds = 2\n", rounds=5)
    swarm.start("a", "b", "c")
    swarm.attach("a", "b", "c", size=500_000)
    digest = swarm.wait_finished()["a"]["model_digest"]
    assert [kept.round for kept in committed_checkpoints(swarm.home("a"))] == [5, 4]

    def damage(name):
        newest = committed_checkpoints(swarm.home(name))[0]
        with open(newest.weights, "r+b") as file:
            file.seek(-100, os.SEEK_END)
            file.write(b"rot")
        return newest

    swarm.stop("b")
    stopped, running = damage("b"), damage("c")
    swarm.start("b", "d")
    assert {s["model_digest"] for s in swarm.wait_finished().values()} == {digest}
    for name, checkpoint in (("b", stopped), ("c", running)):
        swarm.wait(lambda name=name: "checkpoint_damaged" in swarm.codes(name))
        swarm.stop(name)
        assert checkpoint.open()[0].head.model_digest.hex() == digest


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "peerd-test", folder]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs root, to mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_gives_a_warning_and_loses_no_round(small_disk, make_swarm):
    swarm = make_swarm(rounds=ENDLESS)
    path = swarm.home("c").path
    subprocess.run(["mv", path, small_disk / "c"], check=True)
    path.symlink_to(small_disk / "c")
    swarm.start()
    swarm.attach(seconds=0.1, size=50_000)
    swarm.wait_round("c", 2)

    def fill_and_look():
        with pytest.raises(OSError), open(small_disk / "filler", "ab", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        return "disk_full" in swarm.codes("c") and swarm.field("c", "state") != "aggregating"

    swarm.wait(fill_and_look)
    shown = swarm.field("c", "round")
    swarm.process("c").kill()
    swarm.process("c").wait()
    swarm.start("c")
    assert swarm.field("c", "round") >= shown
    (small_disk / "filler").unlink()
    swarm.wait_round("c", shown + 3)


@pytest.mark.usefixtures("unforked")
def test_a_log_that_cannot_be_written_stops_nothing(make_swarm):
    swarm = make_swarm("a", scheme="local")
    command = [sys.executable, "-m", "peerd", "run", "--home", swarm.home("a").path]
    daemon = swarm.spawn(command, Path("/dev/full"))
    swarm.wait(lambda: daemon.poll() is not None or swarm.status("a"))
    assert daemon.poll() is None
    swarm.attach()
    swarm.wait_round("a", 3)
    daemon.terminate()
    assert daemon.wait() == 0


FORKING_SCRIPT = """
import os, pathlib, sys, time
from peerd.config.home import Home
from peerd.client.trainer import TrainerSocket

daemon = TrainerSocket.open(Home(pathlib.Path(sys.argv[1])))
daemon.assignment()
if os.fork() == 0:
    time.sleep(1000)
"""


def test_a_dead_scripts_child_does_not_keep_the_next_script_out(make_swarm):
    swarm = make_swarm("a", scheme="local")
    swarm.start()
    command = [sys.executable, "-c", FORKING_SCRIPT, swarm.home("a").path]
    assert swarm.spawn(command, swarm.folder / "script.log").wait() == 0
    swarm.wait(lambda: swarm.codes("a") & {"no_trainer", "worker_silent"})
    swarm.attach()
    swarm.wait(lambda: swarm.trainers["a"].refusal or swarm.field("a", "round"))
    assert not swarm.trainers["a"].refusal


@pytest.mark.usefixtures("unforked")
def test_a_worker_yields_to_its_daemon_and_does_not_outlive_it_even_frozen(tmp_path):
    (table := tmp_path / "table.csv").write_text("x,y\n1,0\n2,1\n")
    with LocalSwarm(tmp_path, TABLE_TASK, {"a": table}) as swarm:
        swarm.start()
        status = swarm.wait(lambda: (now := swarm.status("a"))["round"] and now)
        assert os.getpriority(os.PRIO_PROCESS, status["worker_pid"]) == min(os.nice(0) + 5, 19)
        worker = os.pidfd_open(status["worker_pid"])
        signal.pidfd_send_signal(worker, signal.SIGSTOP)
        swarm.process("a").kill()
        assert select.select([worker], [], [], 60)[0]
        os.close(worker)


@pytest.mark.usefixtures("unforked")
def test_a_killed_worker_is_restarted_and_a_lasting_error_is_not_looped_on(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("x,y\n1,maybe\n")
    with LocalSwarm(tmp_path, TABLE_TASK, {"a": table}) as swarm:
        swarm.start()
        swarm.wait(lambda: "stopped for good" in swarm.log("a"))
        status = swarm.status("a")
        assert (status["state"], status["worker_pid"], status["worker_restarts"]) == (
            "error",
            None,
            0,
        )
        assert "line 2" in status["warnings"][0]["message"].lower()

        table.write_text("x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(50)))
        Client(swarm.home("a")).post("/v1/reload")
        status = swarm.wait(lambda: (now := swarm.status("a"))["round"] >= 2 and now)
        os.kill(status["worker_pid"], signal.SIGKILL)
        swarm.wait(lambda: "SIGKILL" in str(swarm.status("a")["warnings"]))
        stopped_at = swarm.status("a")["round"]
        status = swarm.wait(lambda: (now := swarm.status("a"))["round"] > stopped_at + 1 and now)
        assert (status["worker_restarts"], status["warnings"]) == (1, [])
        assert swarm.stop("a") == 0
        with pytest.raises(ProcessLookupError):
            os.kill(status["worker_pid"], 0)


MOODY_MODEL = """
import pathlib, torch

class Moody(torch.nn.Linear):
    def forward(self, inputs):
        tantrums = pathlib.Path(__file__).with_name("tantrums")
        if self.training and (left := tantrums.read_text().split()):
            tantrums.write_text(" ".join(left[1:]))
            if left[0] == "raise":
                raise RuntimeError("a tantrum")
            return super().forward(inputs) * torch.nan
        return super().forward(inputs)

def build():
    return Moody(2, 2)
"""


def test_a_worker_that_raises_or_yields_nan_gets_three_tries(tmp_path):
    (tmp_path / "moody.py").write_text(MOODY_MODEL)
    (tmp_path / "tantrums").write_text("raise nan raise nan")
    (table := tmp_path / "table.csv").write_text("x,y\n1,0\n2,1\n")
    task = TABLE_TASK.replace('"mlp"', '"custom", factory = "moody:build"')
    with LocalSwarm(
        tmp_path, task, {"a": table}, 'policy.allowed_models = ["moody:build"]\n'
    ) as swarm:
        swarm.environment["PYTHONPATH"] = str(tmp_path)
        swarm.start()
        swarm.wait(lambda: "stopped until the model changes" in swarm.log("a"))
        status = swarm.status("a")
        assert (status["state"], status["round"], status["worker_restarts"]) == ("error", 0, 2)
        assert "a tantrum" in status["warnings"][0]["message"]

        Client(swarm.home("a")).post("/v1/reload")  # one NaN is left, which a restart gets past
        swarm.wait(lambda: swarm.status("a")["round"] > 0)
        assert swarm.status("a")["worker_restarts"] == 1


@pytest.mark.long
@pytest.mark.usefixtures("forked_workers")
async def test_a_frozen_worker_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "FROZEN_SECONDS", trainer_bridge.SILENT_SECONDS + 2)
    (table := tmp_path / "table.csv").write_text("x,y\n1,0\n2,1\n")
    home = Home(tmp_path / "home")
    admin.create(home, TABLE_TASK, "the task", signaling=None, data=table)

    async def until(condition):
        while not condition(status := status_of(node)):
            await asyncio.sleep(0.05)
        return status

    with ThreadPoolExecutor(1) as jobs:
        node, signals = Node(home, jobs), asyncio.Queue()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Daemon(node).run(signals))
            await node.settled.wait()
            before = await until(lambda status: status.round > 0)
            os.kill(before.worker_pid, signal.SIGSTOP)
            silent = await until(lambda status: status.state == "error")
            after = await until(lambda status: status.round > silent.round)
            signals.put_nowait(signal.SIGTERM)
    assert [warning.code for warning in silent.warnings] == ["worker_silent"]
    assert after.worker_pid != before.worker_pid
