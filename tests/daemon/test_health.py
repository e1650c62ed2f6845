"""What status warns of, and when its check fails."""

import socket

import msgspec
from click.testing import CliRunner

from peerd.api import warning_kinds as kinds
from peerd.api.client import Client
from peerd.api.trainer_messages import Warned
from peerd.cli.main import cli
from peerd.config.home import socket_address
from peerd.store import admin


def check(swarm, name):
    return CliRunner().invoke(cli, ["status", "--check", "--home", str(swarm.home(name).path)])


def test_a_site_in_no_round_fails_every_check_and_a_latecomer_fails_none(make_swarm):
    swarm = make_swarm("abcd", kind="mean", min_peers=2)
    swarm.start("a", "b", "c")
    swarm.wait(lambda: all(swarm.peer(name, "c").get("connected") for name in "ab"))
    for name in "ab":  # each round waits until c has seen the one before

        def train(weights, order):
            swarm.wait(lambda: swarm.field("c", "round") == order.round)
            return {"w": weights["w"] + 1}

        swarm.attach(name, train=train)
    swarm.wait_finished()
    swarm.stop("a")
    swarm.start("a", "d")
    swarm.wait_finished()
    swarm.wait(lambda: swarm.peer("a", "d"))

    assert swarm.codes("c") == {"never_contributed"} and check(swarm, "c").exit_code == 3
    (warning,) = swarm.field("a", "warnings")
    assert warning["message"] == "c took part in none of the rounds that this site saw (3 of 3)."
    owner = check(swarm, "a")
    assert owner.exit_code == 3 and owner.stdout.count("in no round") == 1
    assert [swarm.peer("a", name)["contributed"] for name in "bcd"] == [True, False, None]
    assert [report["absent"] for report in swarm.rounds("a")] == [["c"]] * 3
    assert check(swarm, "d").exit_code == 0


def test_nobody_is_told_to_start_a_revoked_hub_and_a_new_one_takes_its_place(make_swarm):
    swarm = make_swarm(["a", "hub"], scheme="federated", hub="hub")
    swarm.start("a")
    swarm.attach("a")

    def remedy():
        warnings = swarm.field("a", "warnings") or ()
        return next((w["remedy"] for w in warnings if w["code"] == "hub_missing"), None)

    assert "Start the hub" in swarm.wait(remedy)
    owner, hub = swarm.home("a"), swarm.home("hub")
    admin.revoke(owner, "hub")
    Client(owner).post("/v1/reload")
    assert "invite a new hub" in swarm.wait(remedy)

    hub.path.rename(hub.path.with_name("revoked"))
    admin.join(hub, admin.invite(owner, "hub"), "the invitation", data=None)
    swarm.start("hub")
    swarm.wait(lambda: swarm.codes("a") == {"below_min_peers"})


def test_the_check_shows_an_informative_warning_and_fails_only_on_a_serious_one(make_swarm):
    swarm = make_swarm("a", scheme="local")
    swarm.start("a")
    swarm.wait(lambda: swarm.codes("a") == {"no_trainer"})
    warned = Warned(kinds.GPU_UNUSED(cause="the GPU is too old", advice="Use the CPU."))
    with socket.socket(socket.AF_UNIX) as trainer:
        with socket_address(swarm.home("a").trainer_socket) as address:
            trainer.connect(address)
        trainer.sendall(msgspec.json.encode(warned) + b"\n")
        swarm.wait(lambda: "gpu_unused" in swarm.codes("a"))
    swarm.wait(lambda: swarm.codes("a") == {"no_trainer", "gpu_unused"})
    assert [warning["severity"] for warning in swarm.field("a", "warnings")] == ["error", "info"]
    assert check(swarm, "a").exit_code == 3

    swarm.attach("a")
    swarm.wait_finished()
    result = check(swarm, "a")
    assert result.exit_code == 0 and "gpu_unused" in result.stdout
