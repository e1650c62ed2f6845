"""Real meshes and a real signaling server in one event loop, on loopback."""

import asyncio
import contextlib
import os

import pytest

from peerd.config.settings import NetworkConfig
from peerd.membership.keys import SigningKey
from peerd.membership.seats import claim_seat, issue_seat
from peerd.net import mesh
from peerd.net.interface import MAX_BULK_BYTES
from peerd.net.mesh import Mesh
from peerd.net.webrtc.internals import tuning_problem
from peerd.runtime.gate import listen
from peerd.runtime.sockets import split_address
from signaling.server import Server
from signaling.switchboard import Settings
from tests.support.waiting import until

SWITCHES = {"webrtc": "webrtc", "tls": "direct", "relay": "relay"}


def only(*lanes, **settings):
    switches = {switch: lane in lanes for lane, switch in SWITCHES.items()}
    return NetworkConfig(**switches, **settings)


async def cancel(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


class Owner:
    """Issues seats. Their ids rise with their names, so `a` is always the caller."""

    def __init__(self):
        self.key = SigningKey.generate()
        keys = [SigningKey.generate() for _ in range(8)]
        keys.sort(key=lambda key: issue_seat(self.key, "any", key, 1).id)
        self._seat_keys = dict(zip("abcdefgh", keys, strict=True))

    def identity(self, name):
        """Each call claims the seat with a new key."""
        seat_key = self._seat_keys.setdefault(name, SigningKey.generate())
        seat = issue_seat(self.key, name, seat_key, 2**36)
        return claim_seat(seat, seat_key, SigningKey.generate(), 1)


class Node:
    """A mesh, with a listener that records what it is told."""

    def __init__(self, identity, url, config, probe=False):
        self.identity, self.id = identity, identity.id
        self.events, self.messages, self.blocks = [], [], []
        self.reasons, self.credentials_seen = [], set()
        self.refused, self.unwanted = {}, set()
        self.mesh = Mesh(identity, url, config, self, probe=probe)
        self.task = asyncio.create_task(self.mesh.run())

    def refusal(self, credential):
        self.credentials_seen.add(credential)
        return self.refused.get(credential.name)

    def wants(self, credential):
        return credential.name not in self.unwanted

    def link_up(self, credential):
        self.events.append(("up", credential.id))

    def link_down(self, member, reason):
        self.events.append(("down", member))
        self.reasons.append(reason)

    def message(self, member, data):
        self.messages.append(data)

    def bulk(self, member, header, payload):
        self.blocks.append((header, bytes(payload)))

    def lane(self, other):
        info = self.mesh.links().get(other.id)
        return info and info.route != "reconnecting" and info.lane

    def history(self, other):
        return [event for event, member in self.events if member == other.id]

    def problems(self):
        """Apart from the one that every WebRTC lane has under an aiortc that is not tuned."""
        return [problem for problem in self.mesh.problems() if problem != tuning_problem()]

    def problem(self, code):
        return next((problem for problem in self.mesh.problems() if problem.code == code), None)

    @property
    def direct_port(self):
        return split_address(self.mesh.lanes.contact().addresses[-1])[1]

    def advertise(self, *addresses):
        """Name only these addresses for the direct lane."""
        self.mesh.lanes.direct.addresses = lambda seen_as: list(addresses)

    async def hide_behind(self, tap):
        await asyncio.sleep(0)  # the mesh listens from its first step, and greets only later
        tap.target_port = self.direct_port
        self.advertise(f"127.0.0.1:{tap.port}")

    def session(self, other):
        return self.mesh.peers[other.id].session

    def open_lane(self, other, name):
        channels = self.session(other).link.channels
        return next((channel.lane for channel in channels if channel.lane.name == name), None)


class Network:
    def __init__(self):
        self.owner = Owner()
        self.nodes = []
        self._serving = None
        self._listener = listen("127.0.0.1", 0)
        self.port = self._listener.getsockname()[1]
        self.url = f"ws://127.0.0.1:{self.port}"

    def start_server(self, tls=None, **settings):
        listener, self._listener = self._listener or listen("127.0.0.1", self.port), None
        self.server = Server(Settings(**settings), tls)
        self._serving = asyncio.create_task(self.server.serve(listener))
        return self.server

    async def stop_server(self):
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        if self._serving is not None:
            await cancel(self._serving)

    def node(self, who, config=None, url=None, probe=False):
        identity = self.owner.identity(who) if isinstance(who, str) else who
        self.nodes.append(Node(identity, url or self.url, config or only("tls"), probe))
        return self.nodes[-1]

    async def pair(self, config=None, lane=None):
        a, b = self.node("a", config), self.node("b", config)
        await linked(a, b, lane=lane)
        return a, b

    async def close(self):
        await asyncio.gather(*(cancel(node.task) for node in self.nodes))
        await self.stop_server()


async def linked(*nodes, lane=None):
    pairs = [(one, other) for one in nodes for other in nodes if one is not other]
    await until(lambda: all(a.lane(b) and lane in (None, a.lane(b)) for a, b in pairs))


async def ticks(count):
    """Let the nodes' own timers run, for tests that show that something does not happen."""
    for _ in range(count):
        # The nodes sleep as long on the same loop, so under any load they tick before we wake.
        await asyncio.sleep(mesh.TICK_SECONDS)


async def talks(sender, receiver):
    word = os.urandom(8)
    sender.mesh.send(receiver.id, word)
    await until(lambda: word in receiver.messages)


def make_blocks(count, size=MAX_BULK_BYTES):
    return {b"block %d" % number: os.urandom(size) for number in range(count)}


def send_blocks(sender, receiver, blocks):
    for header, payload in blocks.items():
        sender.mesh.send_bulk(receiver.id, header, payload)


def swallow(lane):
    """From now on, what is sent on this lane is lost without a sign."""
    lane.send = lambda *parts, urgent: None


class Tap:
    """A TCP forwarder on loopback that records, and can be slow, frozen or cut.

    Without a target port, it is an HTTP proxy that takes CONNECT.
    """

    def __init__(self, target_port=None, bytes_per_second=None):
        self.target_port, self.bytes_per_second = target_port, bytes_per_second
        self.seen, self.requests = bytearray(), []
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._writers, self._tasks = [], []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*map(cancel, self._tasks))

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _accept(self, reader, writer):
        self._writers.append(writer)
        port = self.target_port
        if port is None:
            self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
            port = int(self.requests[-1].split()[1].rpartition(":")[2])
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            writer.close()
            return
        self._writers.append(far_writer)
        self._tasks.append(asyncio.create_task(self._copy(reader, far_writer)))
        self._tasks.append(asyncio.create_task(self._copy(far_reader, writer)))

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 14):
                await self.flowing.wait()
                self.seen += data
                writer.write(data)
                await writer.drain()
                if self.bytes_per_second:
                    await asyncio.sleep(len(data) / self.bytes_per_second)


async def pair_through(network, tap, config):
    """Two members whose direct lane can only run through the tap."""
    a, b = network.node("a", config), network.node("b", config)
    a.advertise()
    await b.hide_behind(tap)
    await linked(a, b, lane="tls")
    return a, b


@pytest.fixture
async def network():
    network = Network()
    yield network
    await network.close()


@pytest.fixture
def fast_ticks(monkeypatch):
    """Every limit that is counted in ticks passes five times as fast."""
    monkeypatch.setattr("peerd.net.mesh.TICK_SECONDS", 0.1)
