"""Pairs of real WebRTC lanes on loopback."""

import asyncio
import os

import pytest

from peerd.net.webrtc import IceSettings, WebRtcLane
from peerd.net.webrtc.sctp import CHUNK_AT, DATA_CHUNK
from tests.support.waiting import until

LOOPBACK = IceSettings(addresses=["127.0.0.1"])


class Inbox:
    def __init__(self, lane):
        self.frames = []
        self.reasons = []
        self.times_heard = 0
        lane.start(self)

    def frame(self, data):
        self.frames.append(bytes(data))

    def heard(self):
        self.times_heard += 1

    def closed(self, reason):
        self.reasons.append(reason)

    async def holds(self, count):
        await until(lambda: len(self.frames) >= count or self.reasons)
        assert not self.reasons
        return self.frames


class Lanes:
    def __init__(self):
        self._made = []

    def new(self, ice=LOOPBACK):
        self._made.append(WebRtcLane(ice))
        return self._made[-1]

    async def pair(self, ice=LOOPBACK, edit=lambda sdp: sdp):
        a, b = self.new(ice), self.new(ice)
        await a.accept(edit(await b.answer(edit(await a.offer()))))
        await asyncio.gather(a.opened(), b.opened())
        return a, b

    async def close(self):
        for lane in self._made:
            lane.close()
        for lane in self._made:
            await lane.wait_closed()


def tamper(lane, route):
    """Passes each SCTP packet that the lane's first connection sends to `route(packet, send)`."""
    pipe = lane.first.pipe
    transmit = pipe.transmit

    def tampered(packets):
        for packet in packets:
            route(packet, lambda packet: transmit([packet]))

    pipe.transmit = tampered


async def largest_fragment(sender, receiver):
    """Of the packets in which a few bulk frames travel, one after the other."""
    sizes, inbox, frame = [], Inbox(receiver), os.urandom(100_000)
    tamper(sender, lambda packet, send: (sizes.append(len(packet)), send(packet)))
    for count in range(1, 5):
        sender.send(frame, urgent=False)
        assert await inbox.holds(count) == [frame] * count
    return max(sizes) - CHUNK_AT - DATA_CHUNK.size


@pytest.fixture
async def lanes():
    made = Lanes()
    yield made
    await made.close()
