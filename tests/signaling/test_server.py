"""Whom the server admits, what it passes on, and its limits, seen from raw WebSockets."""

import asyncio
import contextlib
import os

import aiohttp
import pytest
from msgspec.structs import replace

from peerd.membership.keys import SigningKey
from peerd.membership.seats import Identity
from peerd.net import wire
from peerd.runtime.gate import GateLimits
from signaling.switchboard import turn_credentials
from tests.support.meshes import Owner, make_blocks, only, send_blocks, talks, ticks
from tests.support.waiting import until


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def log_in(network, http):
    async def log_in(identity, nonce=None, version=wire.SIGNALING_VERSION):
        socket = await http.ws_connect(network.url)
        challenge = wire.decode_challenge(await socket.receive_bytes())
        signature = identity.key.sign(wire.LOGIN_PURPOSE, nonce or challenge.nonce)
        await socket.send_bytes(wire.encode(wire.Login(version, identity.credential, signature)))
        return socket, wire.decode_to_member(await socket.receive_bytes())

    return log_in


async def next_packet(socket, kind):
    while not isinstance(packet := wire.decode_to_member(await socket.receive_bytes()), kind):
        pass
    return packet


async def is_closed(socket):
    async for _ in socket:
        pass
    return socket.closed


def relay_packet(member, size=60_000):
    header = wire.RELAY_HEADER.pack(wire.RELAY_MARK, bytes.fromhex(member.id), bytes(8), 1)
    return header + bytes(size)


async def test_health_is_served_under_any_prefix(network, http):
    network.start_server()
    for path, status in [("/healthz", 200), ("/peerd/healthz", 200), ("/metrics", 404)]:
        async with http.get(f"http://127.0.0.1:{network.port}{path}") as response:
            assert response.status == status


async def test_only_the_holder_of_a_genuine_seat_is_admitted(network, log_in):
    server = network.start_server()
    honest, foreign = network.owner.identity("a"), Owner().identity("b")
    claimed = replace(foreign.credential.seat, swarm=honest.swarm)
    for identity, nonce in [
        (honest, os.urandom(32)),  # a recorded login
        (Identity(SigningKey.generate(), honest.credential), None),
        (Identity(foreign.key, replace(foreign.credential, seat=claimed)), None),
    ]:
        socket, answer = await log_in(identity, nonce)
        assert "not genuine" in answer.reason and await is_closed(socket)
    assert server.switchboard.swarms == {}
    assert isinstance((await log_in(honest))[1], wire.Services)


async def test_presence_and_signals_stay_inside_a_swarm(network, log_in):
    switchboard = network.start_server().switchboard
    a, b, outsider = network.owner.identity("a"), network.owner.identity("b"), Owner().identity("x")
    (to_a, _), (to_outsider, _), (to_b, _) = [await log_in(who) for who in (a, outsider, b)]
    assert await next_packet(to_b, wire.Presence) == wire.Presence(a.id, [a.credential])

    await to_outsider.send_bytes(wire.encode(wire.Forward(b.id, b"from outside")))
    await until(lambda: switchboard.signals["dropped"])
    await to_a.send_bytes(wire.encode(wire.Forward(b.id, b"an offer")))
    assert (await next_packet(to_b, wire.Forward)).signal == b"an offer"
    await to_a.close()
    assert await next_packet(to_b, wire.Presence) == wire.Presence(a.id, [])

    await asyncio.gather(to_b.close(), to_outsider.close())
    await until(lambda: not switchboard.connections)
    assert switchboard.swarms == {} and switchboard.budget.used_bytes == 0


@pytest.mark.parametrize(
    "flag", ["--swarm", "--max-connections", "--max-per-address", "--max-per-swarm"]
)
async def test_a_refused_node_learns_which_flag_to_ask_for(network, log_in, flag):
    first = network.owner.identity("a")
    if flag == "--swarm":
        first = Owner().identity("x")
        network.start_server(swarms={first.swarm})
    else:
        network.start_server(**{flag[2:].replace("-", "_"): 1})
    socket, answer = await log_in(first)
    assert isinstance(answer, wire.Services)
    node = network.node("b")
    assert flag in (await until(lambda: node.problem("signaling_refused"))).remedy
    assert not socket.closed


async def test_one_seat_cannot_fill_the_server(network, log_in):
    network.start_server()
    identity = network.owner.identity("a")
    logins = [await log_in(identity) for _ in range(wire.MAX_PROCESSES_PER_SEAT + 1)]
    assert [type(answer) for _, answer in logins] == [*[wire.Services] * 4, wire.Refused]


async def test_a_version_mismatch_names_who_must_upgrade(network, log_in, monkeypatch):
    network.start_server()
    for version, behind in [(0, "this node"), (2, "the server")]:
        _, answer = await log_in(network.owner.identity("a"), version=version)
        assert answer.remedy == f"Upgrade peerd on {behind}."

    challenge = wire.Challenge
    monkeypatch.setattr(wire, "Challenge", lambda version, nonce: challenge(version + 1, nonce))
    node = network.node("b")
    assert (await until(lambda: node.problem("version_mismatch"))).remedy == "Upgrade peerd on b."


@pytest.mark.parametrize(
    "packet",
    [
        b"",
        b"\xc1",
        b"\0",
        "text",
        bytes(wire.MAX_PACKET_BYTES + 1),
        b"\x81\xa1x" + b"\x91" * 30_000,
    ],
    ids=["empty", "malformed", "short relay", "text", "oversized", "nested"],
)
async def test_a_bad_packet_ends_only_its_own_connection(network, http, log_in, packet, capsys):
    switchboard = network.start_server().switchboard
    a, b = await network.pair()
    member, _ = await log_in(network.owner.identity("c"))
    for socket in (member, await http.ws_connect(network.url)):
        await (socket.send_str if isinstance(packet, str) else socket.send_bytes)(packet)
        assert await is_closed(socket)
    await talks(a, b)
    assert switchboard.connections == 2 and "connection failed" not in capsys.readouterr().out


async def test_strangers_are_bounded_in_number_time_and_bytes(network, monkeypatch):
    monkeypatch.setattr("signaling.server.STRANGERS", GateLimits(4, 10**6, seconds=1000))
    gate = network.start_server().gate

    async def is_cut(reader):
        with contextlib.suppress(ConnectionError):
            await reader.read()
        return True

    idle = [await asyncio.open_connection("127.0.0.1", network.port) for _ in range(10)]
    assert await is_cut(idle[5][0]) and gate.strangers == 4
    await network.pair()  # members still get in

    reader, writer = idle[-1]
    writer.write(b"GET / HTTP/1.1\r\n" + b"Filler: %s\r\n" % (b"x" * 1000) * 40)
    assert await is_cut(reader)

    await network.stop_server()
    monkeypatch.setattr("signaling.server.STRANGERS", GateLimits(100, 10**6, seconds=0.05))
    network.start_server()
    idle.append(await asyncio.open_connection("127.0.0.1", network.port))
    assert await is_cut(idle[-1][0])
    for _, writer in idle:
        writer.close()


async def test_a_flood_of_signals_is_slowed_down(network, log_in, monkeypatch):
    monkeypatch.setattr("signaling.server.SIGNAL_BURST", 10)
    monkeypatch.setattr("signaling.server.SIGNALS_PER_SECOND", 0.01)
    switchboard = network.start_server().switchboard
    socket, _ = await log_in(network.owner.identity("c"))
    for _ in range(100):
        await socket.send_bytes(wire.encode(wire.Forward("0" * 32, b"")))
    await network.pair()
    assert switchboard.signals["dropped"] == 11


async def test_turn_credentials_are_renewed(network, log_in, monkeypatch):
    monkeypatch.setattr("signaling.server.SERVICES_SECONDS", 0.1)
    network.start_server(turn_url="turn:127.0.0.1:3478", turn_secret="secret")
    identity = network.owner.identity("a")
    socket, first = await log_in(identity)
    while (later := await next_packet(socket, wire.Services)) == first:
        pass
    assert later.turn_url == "turn:127.0.0.1:3478" and later.turn_username > first.turn_username
    issued = int(later.turn_username.split(":")[0]) - 6 * 3600
    assert later.turn_password == turn_credentials("secret", identity.id, issued)[1]


async def test_nothing_is_relayed_without_the_flag(network, log_in):
    switchboard = network.start_server().switchboard
    a, b = network.owner.identity("a"), network.owner.identity("b")
    (to_a, services), (to_b, _) = await log_in(a), await log_in(b)
    await to_a.send_bytes(relay_packet(b))
    await to_a.send_bytes(wire.encode(wire.Forward(b.id, b"after it")))
    assert (await next_packet(to_b, wire.Forward)).signal == b"after it"
    assert not services.relay and switchboard.relayed_bytes == 0


async def test_a_sender_is_held_back_while_its_recipient_does_not_read(network, log_in):
    switchboard = network.start_server(relay=True, max_buffered_mb=1).switchboard
    c, d = network.owner.identity("c"), network.owner.identity("d")
    (to_c, _), (to_d, _) = await log_in(c), await log_in(d)
    count = 600

    async def flood():
        for _ in range(count):
            await to_c.send_bytes(relay_packet(d))

    flooding = asyncio.create_task(flood())
    await until(lambda: switchboard.budget.is_spent)
    a, b = await network.pair(only("relay"))  # others are still served
    await talks(a, b)
    await ticks(1)
    assert (
        not flooding.done()
        and switchboard.budget.used_bytes < (1 << 20) + 3 * wire.MAX_PACKET_BYTES
    )

    while count:
        count -= await to_d.receive_bytes() == relay_packet(c)
    await flooding


async def test_a_member_that_never_reads_is_cut_off(network, log_in, monkeypatch):
    monkeypatch.setattr("signaling.switchboard.STALL_SECONDS", 0.2)
    switchboard = network.start_server(relay=True).switchboard
    c, d = network.owner.identity("c"), network.owner.identity("d")
    (to_c, _), _unread = await log_in(c), await log_in(d)
    while switchboard.connections == 2:
        await to_c.send_bytes(relay_packet(d))
        await asyncio.sleep(0.001)
    assert [member.id for member in switchboard.members()] == [c.id]
    await until(lambda: switchboard.budget.used_bytes == 0)


async def test_the_relay_keeps_to_its_rate_and_its_daily_quota(network):
    switchboard = network.start_server(
        relay=True, relay_mb_per_second=4, relay_gb_per_day=0.006
    ).switchboard
    a, b = await network.pair(only("relay"))
    began = asyncio.get_running_loop().time()
    send_blocks(a, b, make_blocks(40))
    await until(lambda: b.mesh.bytes_received > 4e6)
    assert b.mesh.bytes_received < 4e6 * (asyncio.get_running_loop().time() - began) + 1.1e6
    await until(lambda: a.problem("relay_quota_spent") and not a.mesh.links())
    assert switchboard.relayed_bytes < 6.1e6

    switchboard.start_new_day()
    for member in switchboard.members():
        switchboard.tell_services(member)
    await until(lambda: a.lane(b) and b.lane(a))
    await talks(a, b)
