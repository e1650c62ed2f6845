"""Swarms finish across NATs and firewalls. Each needs all three members for every round."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.netns_swarm import SpreadSwarm
from tests.support.standin import task_text

ROUNDS = 3
TASK = task_text(rounds=ROUNDS, min_peers=3)
WEIGHTS = 300_000
MEAN_STEP = 2


def finish(swarm):
    swarm.train()
    statuses = swarm.wait_finished(120)
    assert {status["round"] for status in statuses.values()} == {ROUNDS}
    for trainer in swarm.trainers.values():
        swarm.wait(lambda t=trainer: np.allclose(t.weights["w"], ROUNDS * MEAN_STEP))


def checks(diagnosis):
    return {check["name"]: check for check in diagnosis["checks"]}


def working_lanes(diagnosis):
    return {
        peer["name"]: {lane for lane, tried in peer["lanes"].items() if tried["works"]}
        for peer in diagnosis["peers"]
    }


def test_two_members_behind_separate_nats(internet, tmp_path):
    hosts = {
        "home": internet.host_behind_nat(),
        "office": internet.host_behind_nat(),
        "cloud": internet.public_host(),
    }
    with SpreadSwarm(tmp_path, TASK, internet.public_host(), hosts, size=WEIGHTS) as swarm:
        swarm.serve()
        finish(swarm)
        assert swarm.links("home")["office"] == swarm.links("office")["home"] == ("webrtc", "stun")
        swarm.wait(lambda: swarm.links("home")["cloud"][0] == "tls")
        shown = swarm.peerd("home", "status").stdout.splitlines()
        assert any("office" in line and "webrtc" in line for line in shown)
        assert any("cloud" in line and "tls" in line for line in shown)


def test_a_member_behind_a_symmetric_nat_goes_through_coturn(internet, tmp_path):
    hosts = {
        "strict": internet.host_behind_nat(symmetric=True),
        "home": internet.host_behind_nat(),
        "office": internet.host_behind_nat(),
    }
    with SpreadSwarm(tmp_path, TASK, internet.public_host(), hosts, size=WEIGHTS) as swarm:
        swarm.serve_with_turn()
        finish(swarm)
        assert swarm.links("strict") == dict.fromkeys(["home", "office"], ("webrtc", "turn"))

        diagnosis = swarm.doctor("strict")
        seen = f"seen as {hosts['strict'].public_address}, behind a symmetric NAT"
        assert checks(diagnosis)["stun"]["detail"] == seen
        assert checks(diagnosis)["turn"]["result"] == "ok"
        assert working_lanes(diagnosis) == {"home": {"webrtc"}, "office": {"webrtc"}}
        assert "link down" not in swarm.log("strict")


@pytest.mark.long
def test_a_member_with_only_tcp_443_through_a_proxy_uses_the_relay(internet, tmp_path):
    server, proxy = internet.public_host(), internet.public_host()
    hosts = {name: internet.public_host() for name in ("locked", "lab", "cloud")}
    hosts["locked"].firewall(
        incoming="meta protocol ip ct state established accept; drop",
        outgoing=f"ip daddr {proxy.address} tcp dport 443 accept; drop",
    )
    with SpreadSwarm(tmp_path, TASK, server, hosts, tls=True, size=WEIGHTS) as swarm:
        script = Path(__file__).parents[1] / "support/connect_proxy.py"
        proxy.spawn(sys.executable, script, "443", f"{server.address}:443")
        swarm.wait_listening(proxy, 443)
        swarm.variables["locked"] = [f"HTTPS_PROXY=http://{proxy.address}:443"]
        swarm.serve("--relay")
        finish(swarm)
        assert [lane for lane, _ in swarm.links("locked").values()] == ["relay", "relay"]
        swarm.wait(lambda: swarm.links("lab")["cloud"][0] == "tls")

        # As under sudo, which passes on none of the unit's variables.
        with_proxy = swarm.variables.pop("locked")
        assert checks(swarm.doctor("locked"))["signaling"]["detail"].endswith("through the proxy")
        swarm.variables["locked"] = with_proxy

        swarm.stop("locked")
        diagnosis = swarm.doctor("locked")
        assert diagnosis["ok"]
        assert checks(diagnosis)["signaling"]["detail"].endswith("through the proxy")
        assert checks(diagnosis)["stun"]["result"] == "failed"
        assert working_lanes(diagnosis) == {"lab": {"relay"}, "cloud": {"relay"}}
        assert f"outgoing UDP to {server.address}:443" in diagnosis["advice"][0]
