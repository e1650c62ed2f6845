"""What the daemon tells terminals, the journal, systemd and Prometheus."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import click
import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from peerd.cli.status_view import render_status
from peerd.daemon.metrics import render_metrics
from peerd.runtime.service import Notifier
from tests.support.machines import CHECKOUT
from tests.support.reports import MARKUP, sample_round, sample_status

pytestmark = pytest.mark.usefixtures("no_node_of_this_machine")

LOGGING = """
import logging, structlog
from peerd.runtime.service import configure_logging
configure_logging()
log = structlog.get_logger()
log.debug("hidden")
log.info("linked", peer="a\\n<0>forged\\x1b[2J b=1")
logging.getLogger("aioice").info("a password")
logging.getLogger("aioice").warning("100%% of %s", "checks")
try:
    raise ValueError("x\\n<0>forged")
except ValueError:
    log.exception("broke")
"""


def test_status_shows_time_left_the_trend_and_every_member():
    rounds = [sample_round(number, loss) for number, loss in enumerate([1.0, 0.5, 0.25], 1)]
    text = click.unstyle(render_status(*msgspec.to_builtins([sample_status(), rounds])))
    for part in (
        "round 3 of 10, about 1 h 6 min left",
        "█▃▁ held-out loss 1 to 0.25",
        "held-out accuracy 87.5%",
        "epsilon 1.5 of 3 spent per record",
        f"Start {MARKUP}.",
    ):
        assert part in text
    assert re.search(r"south\\x1b\[2J\\n +1111-2222 +training +3 .* 25 ms +awaited: still", text)
    assert re.search("7777-8888 +offline", text)
    assert text.replace("\n", "").isprintable()


def test_metrics_parse_and_hold_every_series_that_an_alert_uses():
    text = render_metrics(sample_status(), sample_round(3, 0.25)).decode()
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = {(s.name, *s.labels.values()): s.value for s in samples}
    assert values["peerd_round",] == 3
    assert values["peerd_sent_bytes_total",] == 1_500_000
    assert values["peerd_state", "waiting_for_peers"] == 1
    assert values["peerd_state", "error"] == 0
    assert values["peerd_last_round_phase_seconds", "waiting"] == 1
    assert {s.labels["peer"]: s.value for s in samples if s.name == "peerd_peer_connected"} == {
        "south\x1b[2J\n": 1,
        MARKUP: 0,
    }
    alerted = set(re.findall(r"peerd_\w+", (CHECKOUT / "docs/alerts.yml").read_text()))
    assert len(alerted) > 5 and alerted <= {s.name for s in samples}


@pytest.mark.parametrize("journal", [True, False])
def test_logs_carry_priorities_only_into_the_journal(journal):
    with open("log", "w") as log:
        file = os.fstat(log.fileno())
        stream = f"{file.st_dev}:{file.st_ino if journal else 0}"
        environment = {**os.environ, "JOURNAL_STREAM": stream}
        subprocess.run([sys.executable, "-c", LOGGING], stderr=log, env=environment, check=True)
    info, warning, *error = Path("log").read_text().splitlines()
    assert info.endswith('linked peer="a\\n<0>forged\\x1b[2J b=1"')
    assert warning.endswith("100% of checks library=aioice")
    starts = [line[:3] for line in (info, warning, *error)]
    if journal:
        assert starts == ["<6>", "<4>"] + ["<3>"] * len(error)
    else:
        assert not any(start.startswith("<") for start in starts)


@pytest.fixture(params=["notify.sock", "@peerd-test-{}"])
def manager(request, monkeypatch):
    """Stands where systemd would listen."""
    address = request.param.format(uuid.uuid4())
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address.replace("@", "\0"))
        listener.setblocking(False)
        yield listener


def test_notify_speaks_the_protocol(manager):
    notifier = Notifier()
    notifier.ready()
    notifier.status("waiting for a\nMAINPID=1")
    notifier.status("waiting for a\nMAINPID=1")
    notifier.reloading()
    notifier.stopping()
    assert manager.recv(999) == b"READY=1"
    assert manager.recv(999) == b"STATUS=waiting for a\\nMAINPID=1"
    assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", manager.recv(999))
    assert manager.recv(999) == b"STOPPING=1"


async def test_the_watchdog_is_fed_only_by_the_watched_process(manager, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "40000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    await Notifier().feed_watchdog()
    with pytest.raises(BlockingIOError):
        manager.recv(999)
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    feeding = asyncio.create_task(Notifier().feed_watchdog())
    for _ in range(3):
        assert await asyncio.get_running_loop().sock_recv(manager, 999) == b"WATCHDOG=1"
    feeding.cancel()
