import os
import re
import socket
import subprocess
import time

import pytest
from aioice import stun

from peerd.local.swarm import free_port
from peerd.net.webrtc import IceSettings
from signaling import stun as server
from signaling.switchboard import TURN_CREDENTIAL_SECONDS, turn_credentials
from tests.support import coturn
from tests.support.waiting import until
from tests.support.webrtc_lanes import Inbox

REQUEST = bytes(stun.Message(stun.Method.BINDING, stun.Class.REQUEST))


@pytest.mark.parametrize(
    ("source", "seen"),
    [("192.0.2.7",) * 2, ("2001:db8::7",) * 2, ("::ffff:192.0.2.7", "192.0.2.7")],
)
def test_the_answer_names_the_source(source, seen):
    answer = stun.parse_message(server.binding_response(REQUEST, source, 4321))
    assert answer.attributes == {"XOR-MAPPED-ADDRESS": (seen, 4321)}
    assert answer.transaction_id == REQUEST[8:]


def test_nothing_else_is_answered():
    allocate = bytes(stun.Message(stun.Method.ALLOCATE, stun.Class.REQUEST))
    answer = server.binding_response(REQUEST, "127.0.0.1", 1)
    for data in (b"", REQUEST[:-1], REQUEST + b"x", REQUEST[:4] + bytes(16), allocate, answer):
        assert server.binding_response(data, "127.0.0.1", 1) is None


def test_answers_are_limited_by_source_and_in_all():
    limit = server.RateLimit()
    assert sum(limit.allows("a", 5.0) for _ in range(999)) == 200
    assert sum(limit.allows(str(n), 5.5) for n in range(20_000)) == 10_000 - 200
    assert limit.allows("a", 6.0)


async def test_a_lane_learns_its_address_from_the_server(lanes):
    running = await server.serve_stun("127.0.0.1", 0)
    ice = IceSettings(["127.0.0.1"], stun_url=f"stun:127.0.0.1:{running.port}")
    offer = await lanes.new(ice).offer()
    running.close()
    addresses = dict(map(reversed, re.findall(r"udp \d+ (\S+ \d+) typ (\w+)", offer)))
    assert addresses["srflx"] == addresses["host"]


@pytest.fixture(scope="module")
def turn_port(tmp_path_factory):
    port = free_port()
    command = coturn.command("127.0.0.1", port, tmp_path_factory.mktemp("coturn"))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        yield port
        process.kill()


async def turn_settings(port, transport="udp", secret=coturn.SECRET, age=0):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await until(listening)
    username, password = turn_credentials(secret, "member", time.time() - age)
    url = f"turn:127.0.0.1:{port}?transport={transport}"
    return IceSettings(["127.0.0.1"], turn_url=url, turn_username=username, turn_password=password)


@pytest.mark.parametrize("transport", ["udp", "tcp"])
async def test_frames_pass_through_coturn(turn_port, lanes, transport):
    ice = await turn_settings(turn_port, transport)
    a, b = await lanes.pair(ice, edit=lambda sdp: re.sub("a=candidate.*typ host\r\n", "", sdp))
    frame = os.urandom(500_000)
    a.send(frame, urgent=False)
    assert await Inbox(b).holds(1) == [frame]
    assert a.route == b.route == "turn"


@pytest.mark.parametrize("fault", [{"secret": "another"}, {"age": TURN_CREDENTIAL_SECONDS + 60}])
async def test_coturn_refuses_wrong_and_expired_credentials(turn_port, lanes, fault):
    offer = await lanes.new(await turn_settings(turn_port, **fault)).offer()
    assert "typ host" in offer and "typ relay" not in offer
