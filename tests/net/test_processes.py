"""A member in a process of its own, under uvloop, is frozen and killed."""

import asyncio
import signal
import sys
from pathlib import Path

import pytest

from peerd.net import wire
from tests.support.meshes import only
from tests.support.waiting import until

MEMBER = """
import sys, msgspec, uvloop
from peerd.membership.keys import SigningKey
from peerd.membership.seats import Credential, Identity
from tests.support.meshes import Node, only

async def echo(url, lane):
    given = sys.stdin.buffer.read()
    secret, credential = msgspec.msgpack.decode(given, type=tuple[bytes, Credential])
    node = Node(Identity(SigningKey(secret), credential), url, only(lane))
    node.message = node.mesh.send
    await node.task

uvloop.run(echo(*sys.argv[1:]))
"""


@pytest.mark.parametrize("lane", ["webrtc", "tls"])
async def test_a_frozen_peer_is_noticed_and_comes_back_and_a_killed_one_is_noticed(network, lane):
    network.start_server()
    a, b = network.node("a", only(lane)), network.owner.identity("b")
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-c", MEMBER, network.url, lane],
        stdin=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        process.stdin.write(wire.encode((b.key.secret, b.credential)))
        process.stdin.close()
        await until(lambda: a.history(b) == ["up"])
        process.send_signal(signal.SIGSTOP)
        await until(lambda: a.history(b) == ["up", "down"])

        process.send_signal(signal.SIGCONT)
        await until(lambda: a.history(b) == ["up", "down", "up"])
        a.mesh.send(b.id, b"echo")
        await until(lambda: a.messages == [b"echo"])
    finally:
        process.kill()
        await process.wait()
    await until(lambda: a.history(b) == ["up", "down", "up", "down"])
