"""A running daemon whose config is changed, well or badly."""

import subprocess
import sys
import urllib.request

import pytest

from peerd.cli.client import Client
from peerd.cli.local_swarm import free_port
from peerd.errors import ConfigError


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
