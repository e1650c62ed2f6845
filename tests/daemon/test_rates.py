"""Measured rates, and what status says of an exchange and of required sites."""

import signal

import pytest

from peerd.cli.status_view import render_status
from peerd.daemon.rates import SAMPLE_SECONDS, Rates
from peerd.local.swarm import LocalSwarm
from peerd.net.interface import MAX_BULK_BYTES, LinkInfo
from peerd.store import admin
from tests.support.standin import Standin, task_text


def measured(seconds, **links):
    """Each link has a rate and a number of bytes, which go both ways in whole blocks."""

    def at(time):
        blocks = {m: min(rate * time, size) // MAX_BULK_BYTES for m, (rate, size) in links.items()}
        return {m: LinkInfo("tls", "", None, *[n * MAX_BULK_BYTES] * 2) for m, n in blocks.items()}

    rates = Rates()
    rates.begin(at(0), 0)
    for sample in range(1, round(seconds / SAMPLE_SECONDS) + 1):
        rates.sample(at(sample * SAMPLE_SECONDS), sample * SAMPLE_SECONDS)
    return rates


def test_blocks_that_end_together_do_not_make_a_slow_site_look_fast():
    rates = measured(20, **dict.fromkeys("abcde", (250e3, 5e6)))
    assert 0.85 * 1.25e6 < rates.site <= 1.25e6


def test_a_short_burst_shows_that_a_site_is_fast_and_which_link_is_not():
    rates = measured(20, slow=(250e3, 5e6), **dict.fromkeys("abcd", (3e6, 3e6)))
    assert 6e6 < rates.site <= 12.25e6 and rates.slowest == "slow"
    rates.end()
    assert rates.of_link("slow") == pytest.approx(250e3, rel=0.15) and rates.now is None


@pytest.mark.parametrize(("seconds", "size"), [(1.5, 1e9), (30, 3e5)])
def test_a_short_or_small_exchange_measures_nothing(seconds, size):
    assert measured(seconds, a=(1e8, size)).site is None


def test_status_names_required_sites_and_shows_an_exchange_that_outlives_its_links(tmp_path):
    task = task_text(1, required=["north", "south"])
    config = "[network]\nwebrtc = false\nupload_mb_per_second = 1\n"
    with LocalSwarm(tmp_path, task, dict.fromkeys(["west", "north", "suoth"]), config) as swarm:
        west = swarm.home("west")
        west.config.write_text(
            west.config.read_text().replace("[network]", "[network]\nmax_slice = 0")
        )
        swarm.start("west")

        def warnings():
            return {each["code"]: each["message"] for each in swarm.status("west")["warnings"]}

        with Standin(west, 800_000):
            swarm.wait(lambda: "required_missing" in warnings())
            assert "without north," in warnings()["required_missing"]
            assert (
                "no seat has that name (the nearest is 'suoth')" in warnings()["required_unknown"]
            )

            swarm.stop("west")
            admin.publish(west, task_text(1, required=["north"], stall_seconds=600), "next.toml")
            swarm.start()
            with Standin(swarm.home("north"), 800_000), Standin(swarm.home("suoth"), 800_000):

                def exchanging():
                    status = swarm.status("west")
                    now = status["exchange"]
                    return now and now["slowest"] and 0.3 < now["progress"] < 1 and status

                status = swarm.wait(exchanging)
                swarm.process("north").send_signal(signal.SIGSTOP)
                swarm.wait(lambda: not swarm.status("west")["peers"][0]["connected"])
                swarm.process("north").send_signal(signal.SIGCONT)
                final = swarm.wait_finished()["west"]
    assert status["exchange"]["slices"] == {"west": 0, "north": 0.5, "suoth": 0.5}
    assert "/s out" in render_status(status) and "slowest link to" in render_status(status)
    # North's acknowledgements may all be lost with its link, which then proves no rate.
    link_rates = {peer["name"]: peer["link_rate"] for peer in final["peers"]}
    assert 0 < final["rate"] <= 1.2e6 and link_rates["suoth"] > 0
    assert final["exchange"] is None and final["attempts_failed"] == 0
