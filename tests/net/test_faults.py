"""Lanes, peers and the server fail, and the mesh goes on."""

import asyncio
import time

import pytest

from peerd.config.settings import NetworkConfig
from peerd.net import direct, link
from peerd.runtime.gate import listen
from tests.support.meshes import (
    Tap,
    cancel,
    linked,
    make_blocks,
    only,
    pair_through,
    send_blocks,
    swallow,
    talks,
    ticks,
)
from tests.support.waiting import until


def start_transfer(sender, receiver):
    blocks, messages = make_blocks(12), [b"%d" % number for number in range(100)]
    send_blocks(sender, receiver, blocks)
    for message in messages:
        sender.mesh.send(receiver.id, message)
    return blocks, messages


async def finish_transfer(sender, receiver, blocks, messages):
    await until(lambda: dict(receiver.blocks) == blocks and len(receiver.messages) >= len(messages))
    assert receiver.messages == messages
    assert sender.history(receiver) == receiver.history(sender) == ["up"]


@pytest.mark.parametrize("reserve", ["webrtc", "relay"])
@pytest.mark.parametrize("fault", ["reset", "silence"])
async def test_a_transfer_survives_the_loss_of_the_direct_lane(network, fast_ticks, fault, reserve):
    network.start_server(relay=True)
    async with Tap(bytes_per_second=2e6) as tap:
        a, b = await pair_through(network, tap, only("tls", reserve))
        if reserve == "webrtc":
            await until(lambda: a.open_lane(b, "webrtc") and b.open_lane(a, "webrtc"))
        transfer = start_transfer(b, a)
        await until(lambda: a.blocks)
        tap.flowing.clear()
        if fault == "reset":
            tap.cut()
        await finish_transfer(b, a, *transfer)
        await linked(a, b, lane=reserve)

        tap.flowing.set()
        await linked(a, b, lane="tls")
        await talks(a, b)


@pytest.mark.parametrize("lane", ["webrtc", "tls", "relay"])
async def test_a_lane_that_answers_but_moves_no_bulk_is_replaced(network, monkeypatch, lane):
    monkeypatch.setattr(link, "NO_PROGRESS_TICKS", 3)
    network.start_server(relay=True)
    a, b = await network.pair(only(lane))
    stuck = a.open_lane(b, lane)
    send = stuck.send
    stuck.send = lambda *parts, urgent: urgent and send(*parts, urgent=True)
    await finish_transfer(a, b, *start_transfer(a, b))
    assert a.open_lane(b, lane) is not stuck


async def test_a_silent_peer_is_given_up_on_both_sides_and_found_again(network, fast_ticks):
    network.start_server()
    a, b = await network.pair()
    for channel in b.session(a).link.channels:
        swallow(channel.lane)
    await until(lambda: a.history(b) == b.history(a) == ["up", "down", "up"])
    assert a.reasons == ["it stopped answering"]
    await talks(b, a)


async def test_neither_a_stall_of_our_own_nor_a_slow_link_raises_an_alarm(network, fast_ticks):
    network.start_server()
    async with Tap(bytes_per_second=120_000) as tap:
        a, b = await pair_through(network, tap, only("tls"))
        time.sleep(0.1 * link.DEAD_TICKS + 0.2)
        send_blocks(a, b, make_blocks(1))  # takes longer than a dead peer is given
        await until(lambda: b.blocks)
        await ticks(link.DEAD_TICKS + 2)
        assert a.history(b) == b.history(a) == ["up"]


@pytest.mark.parametrize("restarted", [0, 1])
async def test_a_restarted_peer_replaces_its_link_at_once(network, monkeypatch, restarted):
    monkeypatch.setattr(link, "DEAD_TICKS", 10**6)
    monkeypatch.setattr(link, "PROBE_TICKS", 10**6)
    network.start_server()
    nodes = await network.pair()
    old, other = nodes[restarted], nodes[1 - restarted]
    for _ in range(2):
        for channel in old.session(other).link.channels:
            swallow(channel.lane)  # it crashes, so there is no goodbye
        await cancel(old.task)
        old = network.node(old.identity)
        await linked(old, other)
        await talks(other, old)
    assert other.history(old) == ["up", "down", "up", "down", "up"]


async def test_nodes_start_before_the_server_and_outlive_it(network):
    await network.stop_server()
    a, b = network.node("a", only("webrtc")), network.node("b", only("webrtc"))
    problem = await until(lambda: a.problem("signaling_unreachable"))
    assert network.url in problem.message and "connection refused" in problem.message

    network.start_server()
    await linked(a, b)
    await network.stop_server()
    await until(lambda: not a.mesh.signaling_connected)
    await talks(a, b)

    network.start_server()
    await linked(a, b, network.node("c", only("webrtc")))
    assert a.history(b) == ["up"] and a.problems() == []


@pytest.mark.parametrize("lane", ["webrtc", "tls"])
async def test_without_the_server_neighbours_pass_offers_along_a_chain(network, fast_ticks, lane):
    network.start_server()
    a, b, c, d = nodes = [network.node(name, only(lane)) for name in "abcd"]
    a.unwanted, b.unwanted, c.unwanted, d.unwanted = {"c", "d"}, {"d"}, {"a"}, {"a", "b"}
    await asyncio.gather(linked(a, b), linked(b, c), linked(c, d))
    await network.stop_server()
    await until(lambda: not any(node.mesh.signaling_connected for node in nodes))
    assert not a.lane(c) and not a.lane(d)

    for node in nodes:
        node.unwanted = set()
    await linked(*nodes)
    await talks(d, a)


async def test_the_relay_steps_in_when_no_other_lane_opens(network):
    network.start_server(relay=True)
    a, b = network.node("a", NetworkConfig()), network.node("b", NetworkConfig())

    def no_udp():
        raise ConnectionError("blocked")

    b.mesh.lanes.new_webrtc = no_udp
    for node in (a, b):
        node.advertise()
    await linked(a, b, lane="relay")
    await talks(a, b)


async def test_a_member_that_is_present_but_out_of_reach_is_named(network, fast_ticks):
    network.start_server()
    a, b, c = network.node("a"), network.node("b"), network.node("c", only("relay"))
    for node in (a, b):
        node.advertise("no port")
    await until(lambda: len(a.problems()) == 2)
    about_b, about_c = sorted(a.problems(), key=lambda problem: "common" in problem.message)
    assert about_b.message.startswith("b is online") and "tls: no port" in about_b.message
    assert "--relay" in about_b.remedy
    assert about_c.message == "This node and c have no lane in common."

    await asyncio.gather(cancel(b.task), cancel(c.task))
    await until(lambda: a.problems() == [])


async def test_a_taken_direct_port_is_reported_and_the_node_dials_out(network):
    network.start_server()
    a, b = network.node("a", only("tls", direct_port=network.port)), network.node("b")
    await linked(a, b)
    assert f"127.0.0.1:{network.port}" in a.problem("direct_port_unavailable").message


async def test_a_direct_port_is_taken_up_once_it_is_free(network, monkeypatch):
    monkeypatch.setattr(direct, "LISTEN_AGAIN_SECONDS", 0.05)
    network.start_server()
    with listen("127.0.0.1", 0) as occupant:
        port = occupant.getsockname()[1]
        a = network.node("a", only("tls", direct_port=port))
        await until(lambda: a.problem("direct_port_unavailable"))
    await until(lambda: not a.problem("direct_port_unavailable"))

    b = network.node("b", only("tls", direct_port=network.port))  # it can only dial out
    await linked(a, b)
    assert a.direct_port == port


async def test_a_lane_lost_right_after_its_handshake_is_replaced(network, monkeypatch):
    for limit in ("DEAD_TICKS", "NO_PROGRESS_TICKS"):
        monkeypatch.setattr(link, limit, 10**6)
    monkeypatch.setattr(link, "PROBE_TICKS", 10**5)
    network.start_server()
    a, b = network.node("a"), network.node("b")
    a.advertise()
    dial, dialed = a.mesh.lanes.direct.dial, []

    async def lose_the_first(*arguments):
        dialed.append(await dial(*arguments))
        dialed[0].lost("the connection was reset")
        await asyncio.sleep(0)
        return dialed[-1]

    a.mesh.lanes.direct.dial = lose_the_first
    await until(lambda: len(dialed) > 1)
    await linked(a, b)
    await talks(a, b)
