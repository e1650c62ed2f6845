"""Real meshes and a real signaling server in one event loop, on loopback."""

import asyncio
import contextlib
import time

from peerd.membership.keys import SigningKey
from peerd.membership.seats import claim_seat, issue_seat
from peerd.net.gate import listen
from peerd.net.mesh import Mesh
from peerd.task.config import NetworkConfig
from signaling.server import Server
from signaling.settings import Settings

SWITCHES = {"webrtc": "webrtc", "tls": "direct", "relay": "relay"}


def only(*lanes, **settings):
    switches = {switch: lane in lanes for lane, switch in SWITCHES.items()}
    return NetworkConfig(**switches, **settings)


async def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)
    return result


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

    def problem(self, code):
        return next((problem for problem in self.mesh.problems() if problem.code == code), None)

    def session(self, other):
        return self.mesh._peers[other.id].session

    def open_lane(self, other, name):
        channels = self.session(other).link._channels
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
