"""A running daemon whose config or data is changed, well or badly."""

import os
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from peerd.api.client import Client
from peerd.errors import ConfigError
from peerd.local.swarm import LocalSwarm, free_port

TABLE_TASK = """
name = "table"
scheme = "local"
data = { kind = "table", label = "y", classes = [0, 1], numeric = ["x"], validation_split = 0 }
model = { kind = "mlp" }
training = { rounds = 1000000 }
"""


def test_a_revocation_takes_effect_beside_a_broken_config(make_swarm):
    swarm = make_swarm()
    swarm.start()
    swarm.wait(lambda: swarm.peer("b", "c").get("connected") and swarm.peer("a", "b")["connected"])
    home = swarm.home("a")
    home.config.write_text("oops = 1\n" + home.config.read_text())
    command = [sys.executable, "-m", "peerd", "revoke", "c", "--home", home.path]
    assert "oops" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    swarm.wait(lambda: not swarm.peer("b", "c"))


def test_reload_moves_the_metrics_within_a_port_and_keeps_what_works(make_swarm):
    swarm, port = make_swarm(), free_port()
    swarm.start("a")
    home = swarm.home("a")
    good = home.config.read_text()

    def reload(text):
        home.config.write_text(text)
        Client(home).post("/v1/reload")

    for host in ("127.0.0.1", "localhost"):
        reload(f'metrics_listen = "{host}:{port}"\n{good}')
    with pytest.raises(ConfigError, match="cannot be used"):
        reload(f'metrics_listen = "192.0.2.1:{port}"\n{good}')  # no address of this machine
    with pytest.raises(ConfigError, match="names no server"):
        reload("")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics") as page:
        assert b"peerd_round" in page.read()


def test_an_address_for_metrics_that_comes_late_is_waited_for(make_swarm):
    with socket.create_server(("127.0.0.1", 0)) as in_the_way:
        address = f"127.0.0.1:{in_the_way.getsockname()[1]}"
        swarm = make_swarm("a", f'metrics_listen = "{address}"\n', scheme="local")
        swarm.start()
        swarm.attach()
        swarm.wait_finished()
        Client(swarm.home("a")).post("/v1/reload")
        assert swarm.codes("a") == {"metrics_unavailable"}
    swarm.wait(lambda: swarm.field("a", "warnings") == [])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as page:
        assert b"peerd_round 3" in page.read()


def test_changed_data_is_read_at_a_reload_and_never_in_silence(tmp_path):
    table = tmp_path / "table.csv"

    def write(rows):
        table.write_text("x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(rows)))

    def trained_on(rows):
        def seen():
            status = swarm.status("a")
            return status and status["metrics"].get("samples") == rows and status

        return swarm.wait(seen)

    write(50)
    with LocalSwarm(tmp_path, TABLE_TASK, {"a": table}) as swarm:
        client = Client(swarm.home("a"))
        swarm.start()
        worker = trained_on(50)["worker_pid"]
        client.post("/v1/reload")
        assert client.get("/v1/status")["worker_pid"] == worker

        write(60)
        client.post("/v1/reload")
        status = trained_on(60)
        assert status["warnings"] == []

        write(70)
        os.kill(status["worker_pid"], signal.SIGKILL)
        assert [warning["code"] for warning in trained_on(70)["warnings"]] == ["data_changed"]
        client.post("/v1/reload")
        assert client.get("/v1/status")["warnings"] == []
        assert swarm.log("a").count("the data has changed") == 2
