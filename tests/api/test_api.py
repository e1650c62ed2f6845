"""The local socket and the metrics port under long logs and many clients."""

import os
import resource
import socket
import tracemalloc
import urllib.request
from contextlib import ExitStack

import msgspec
import pytest

from peerd.api.client import Client
from peerd.config.home import Home
from peerd.daemon.api import MAX_LISTENERS, ROUNDS_A_WRITE
from peerd.errors import ConfigError
from peerd.local.swarm import free_port
from peerd.store.round_log import RoundIndex, append_round
from tests.support.dashboards import Scoring, skip_to, write_history
from tests.support.reports import sample_round

DESCRIPTORS = 128
CLIENTS = 140


def line(number, loss=1.0):
    return msgspec.json.encode(sample_round(number, loss)) + b"\n"


def test_the_index_follows_replaced_torn_and_removed_lines(tmp_path):
    home = Home(tmp_path)
    other_task = line(4).replace(b'"task_version":1', b'"task_version":2')
    home.round_log.write_bytes(line(1) + line(3) + other_task + line(5)[:30])
    index = RoundIndex(home, 1)

    def rounds():
        return [(r.round, r.metrics["validation_loss"]) for r in index.read(index.select())]

    assert rounds() == [(1, 1), (3, 1)]
    append_round(home, sample_round(2, 0.5))
    append_round(home, sample_round(3, 0.25))
    assert rounds() == [(1, 1), (2, 0.5), (3, 0.25)]
    home.round_log.write_bytes(line(7))
    assert rounds() == [(7, 1)]
    home.round_log.unlink()
    assert rounds() == []


def test_the_index_does_not_hold_the_log(tmp_path):
    home, count = Home(tmp_path), 10_000
    home.round_log.write_bytes(b"".join(map(line, range(1, count + 1))))
    tracemalloc.start()
    try:
        index = RoundIndex(home, 1)
        (newest,) = index.read(index.select(last=1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert newest.round == count and peak < home.round_log.stat().st_size / 4


def test_rounds_come_whole_in_ranges_and_thinned(make_swarm):
    swarm = make_swarm("a", scheme="local", rounds=9)
    swarm.start()
    swarm.attach()
    swarm.wait_finished()
    client = Client(swarm.home("a"))
    append_round(swarm.home("a"), sample_round(10, 1.0))  # beyond the head, so not committed
    for query, expected in {
        "": [1, 2, 3, 4, 5, 6, 7, 8, 9],
        "from=3&to=5": [3, 4, 5],
        "from=8&to=99": [8, 9],
        "from=5&to=2": [],
        "last=2": [8, 9],
        "to=4&last=99": [1, 2, 3, 4],
        "points=3": [1, 5, 9],
        "points=1": [9],
        "last=5&points=2": [5, 9],
    }.items():
        assert [r["round"] for r in client.get(f"/v1/rounds?{query}")] == expected, query
    for query in ("last=0", "from=-1", "points=x", "since=3"):
        with pytest.raises(ConfigError, match=query.partition("=")[0] + "`"):
            client.get(f"/v1/rounds?{query}")


def test_a_list_of_rounds_longer_than_one_write_is_whole(make_swarm):
    last = ROUNDS_A_WRITE + 2
    swarm = make_swarm("a", scheme="local", rounds=last)
    swarm.start()
    with Scoring(swarm.home("a"), limit=1):
        swarm.wait_round("a", 1)
    swarm.stop("a")
    write_history(swarm.home("a"), range(2, last + 1), lambda number: 1.0)
    skip_to(swarm.home("a"), last)
    swarm.start()
    assert [report["round"] for report in swarm.rounds("a")] == [*range(1, last + 1)]


def test_idle_clients_leave_room_for_the_trainer_and_for_other_clients(make_swarm):
    port = free_port()
    swarm = make_swarm("a", f'metrics_listen = "127.0.0.1:{port}"\n', scheme="local", rounds=10**6)
    swarm.start()
    home, pid = swarm.home("a"), swarm.process("a").pid
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    with ExitStack() as stack:

        def connect():
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(str(home.socket))
            client.settimeout(60)
            return client

        def listen():
            client = connect()
            client.sendall(b"GET /v1/events HTTP/1.1\r\nHost: peerd\r\n\r\n")
            lines = stack.enter_context(client.makefile("rb"))
            return int(lines.readline().split()[1]), client, lines

        listeners = [listen() for _ in range(CLIENTS)]
        codes = [code for code, _, _ in listeners]
        assert codes == [200] * MAX_LISTENERS + [503] * (CLIENTS - MAX_LISTENERS)
        for _ in range(CLIENTS):
            connect()
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))

        swarm.attach(seconds=0.1)
        swarm.wait_round("a", 3)
        assert len(os.listdir(f"/proc/{pid}/fd")) < DESCRIPTORS - 32
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics") as page:
            assert b"peerd_round" in page.read()
        _, oldest, lines = listeners[0]
        assert b"event: round\n" in lines
        oldest.shutdown(socket.SHUT_RDWR)
        swarm.wait(lambda: listen()[0] == 200)
