"""Partitions and packet loss. In a split, both sides still reach the signaling server."""

import re

import numpy as np
import pytest

from tests.support import netns
from tests.support.netns_swarm import SpreadSwarm
from tests.support.standin import task_text

ENDLESS = task_text(rounds=100_000, min_peers=3)


def spread(internet, folder, names, task=ENDLESS, **trainer):
    hosts = {name: internet.public_host() for name in names}
    return SpreadSwarm(folder, task, internet.public_host(), hosts, **trainer)


def shared_round(swarm, names, after=0):
    """Waits for a round of exactly these members that each has committed, with one digest."""

    def found():
        heads = [
            {
                (entry["round"], entry["model_digest"])
                for entry in swarm.rounds(name)
                if entry["round"] > after and sorted(entry["participants"]) == sorted(names)
            }
            for name in names
        ]
        return max(set.intersection(*heads), default=None)

    return swarm.wait(found)[0]


def newest_round(swarm):
    return max(swarm.status(name)["round"] for name in swarm.names)


def split(swarm, left, right):
    swarm.serve()
    swarm.train()
    shared_round(swarm, swarm.names)
    netns.split([swarm.hosts[name] for name in left], [swarm.hosts[name] for name in right])
    for side in (left, right):
        swarm.wait(lambda side=side: all({name, *swarm.links(name)} == set(side) for name in side))
    return newest_round(swarm)


def heal(swarm):
    apart = newest_round(swarm)
    netns.heal(swarm.hosts.values())
    shared_round(swarm, swarm.names, after=apart)


def test_in_a_3_2_split_the_two_wait_and_then_catch_up(internet, tmp_path):
    with spread(internet, tmp_path, "abcde", seconds=0.5) as swarm:
        at_split = split(swarm, "abc", "de")
        swarm.wait(lambda: all(swarm.status(n)["state"] == "waiting_for_peers" for n in "de"))
        stuck = [swarm.status(name)["round"] for name in "de"]
        shared_round(swarm, "abc", after=newest_round(swarm) + 2)
        assert [swarm.status(name)["round"] for name in "de"] == stuck
        assert max(stuck) <= at_split
        assert all(swarm.status(name)["warnings"] for name in "de")
        heal(swarm)


def test_in_a_3_3_split_both_sides_go_on_and_then_settle_on_one_head(internet, tmp_path):
    with spread(internet, tmp_path, "abcdef", seconds=0.5) as swarm:
        at_split = split(swarm, "abc", "def")
        for side in ("abc", "def"):
            shared_round(swarm, side, after=at_split + 1)
        left, right = ({r["round"]: r["model_digest"] for r in swarm.rounds(n)} for n in "ad")
        assert left[at_split + 2] != right[at_split + 2]
        heal(swarm)


def test_a_run_finishes_when_every_host_loses_5_percent(internet, tmp_path):
    with spread(internet, tmp_path, "abc", task_text(rounds=10), size=300_000) as swarm:
        with swarm.home("a").config.open("a") as config:
            config.write("\n[network]\ndirect = false\n")
        netns.lose([swarm.server, *swarm.hosts.values()], percent=5)
        swarm.serve()
        swarm.train()
        assert {status["round"] for status in swarm.wait_finished(120).values()} == {10}
        swarm.wait(lambda: all(np.allclose(t.weights["w"], 20) for t in swarm.trainers.values()))
        assert {lane for lane, _ in swarm.links("a").values()} == {"webrtc"}
        rules = swarm.hosts["a"].run(netns.tool("nft"), "list", "ruleset")
        assert int(re.search(r"counter packets (\d+)", rules)[1]) > 100


def warnings(swarm, name):
    return {warning["code"] for warning in swarm.status(name)["warnings"]}


def test_when_a_path_starts_to_drop_large_packets_links_fall_back_and_stay_back(internet, tmp_path):
    with spread(internet, tmp_path, "abc", size=30_000, seconds=0.5) as swarm:

        def lanes_of_a():
            return {lane for lane, _ in swarm.links("a").values()}

        swarm.serve()
        swarm.train()
        shared_round(swarm, "abc")
        swarm.wait(lambda: lanes_of_a() == {"tls"})
        # Only one direction loses them, which one end of a connection cannot see by itself.
        netns.drop_large_packets([swarm.hosts["a"]], 1280, among=swarm.hosts.values())
        swarm.wait(lambda: all("direct_lane_stalls" in warnings(swarm, name) for name in "abc"))
        swarm.wait(lambda: lanes_of_a() == {"webrtc"})
        before, losses = newest_round(swarm), swarm.log("a").count("lane lost")
        diagnosis = swarm.doctor("a")
        shared_round(swarm, "abc", after=before + 3)
        assert lanes_of_a() == {"webrtc"} and swarm.log("a").count("lane lost") == losses > 0
    for peer in diagnosis["peers"]:
        assert peer["lanes"]["webrtc"]["works"] and not peer["lanes"]["tls"]["works"]
    assert any("MTU" in advice for advice in diagnosis["advice"])


@pytest.mark.long
def test_doctor_forecasts_a_slow_round_and_webrtc_outlives_a_path_that_shrinks(internet, tmp_path):
    with spread(internet, tmp_path, "abc", size=400_000, seconds=0.5) as swarm:
        for name in swarm.names:
            with swarm.home(name).config.open("a") as config:
                config.write("\n[network]\ndirect = false\nupload_mb_per_second = 0.6\n")
        swarm.serve()
        swarm.train()
        shared_round(swarm, "abc", after=1)
        forecast = swarm.doctor("a")["forecast"]
        assert forecast["now"]["bytes_per_round"] == round(400_000 * 4 * 4 / 3)
        assert forecast["now"]["exchange_seconds"] > 3  # rates are lower bounds
        assert forecast["suggestions"][-1]["settings"]["bits"] == 8
        netns.drop_large_packets([swarm.hosts["a"]], 1280, among=swarm.hosts.values())
        shared_round(swarm, "abc", after=newest_round(swarm) + 1)


def test_signals_pass_where_the_servers_path_drops_large_packets_too(internet, tmp_path):
    with spread(internet, tmp_path, "abc", size=30_000, seconds=0.5) as swarm:
        everyone = [swarm.server, *swarm.hosts.values()]
        netns.drop_large_packets(everyone, 1280, among=everyone)
        swarm.serve()
        swarm.train()
        shared_round(swarm, "abc", after=2)
        assert {lane for lane, _ in swarm.links("a").values()} == {"webrtc"}
