"""What the mesh promises the daemon, on each lane alone."""

import os

import pytest

from peerd.net.interface import MAX_BULK_BYTES, MAX_MESSAGE_BYTES
from tests.net.harness import cancel, linked, only, until

LANES = ["webrtc", "tls", "relay"]


@pytest.mark.parametrize("lane", LANES)
async def test_three_members_exchange_messages_and_bulk_and_say_goodbye(network, lane):
    network.start_server(relay=True)
    a, b, c = (network.node(name, only(lane)) for name in "abc")
    await linked(a, b, c, lane=lane)

    messages = [b"", b"short", os.urandom(MAX_MESSAGE_BYTES), *(b"%d" % n for n in range(50))]
    sizes = [0, 1, 16_384, MAX_BULK_BYTES - 1, *[MAX_BULK_BYTES] * 20]
    blocks = [(b"block %d" % n, os.urandom(size)) for n, size in enumerate(sizes)]
    for header, payload in blocks:
        c.mesh.send_bulk(a.id, header, payload)
    for message in messages:
        c.mesh.send(a.id, message)
        a.mesh.send(b.id, message)
    await c.mesh.drained(0)
    await until(lambda: len(set(a.blocks)) == len(blocks))
    await until(lambda: len(a.messages) == len(b.messages) == len(messages))
    assert set(a.blocks) == set(blocks)
    assert a.messages == b.messages == messages
    assert c.mesh.bytes_sent > sum(sizes) and a.mesh.bytes_received > sum(sizes)
    assert a.mesh.problems() == [] and a.mesh.signaling_connected

    await cancel(c.task)
    await until(lambda: a.history(c) == b.history(c) == ["up", "down"])
    assert "shutting down" in a.reasons[0]
    assert a.history(b) == ["up"]
