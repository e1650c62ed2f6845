"""The tuned sender and receiver over a simulated path."""

import dataclasses
import heapq
import itertools
import random

import pytest
from aiortc.rtcsctptransport import parse_packet

from peerd.errors import PeerError
from peerd.net.webrtc.path_size import LARGER_FRAGMENTS
from peerd.net.webrtc.sctp import (
    FRAGMENT_BYTES,
    MAX_AHEAD_PACKETS,
    TSN_MODULUS,
    WINDOW_BYTES,
    Association,
    Congestion,
    Receiver,
    Sender,
)

NEAR_THE_WRAP = Association(5000, 5000, 1, TSN_MODULUS - 100, TSN_MODULUS - 100)


class Path:
    """Reads each packet with aiortc's parser, which also checks that it is standard."""

    def __init__(self, seed=0, loss=0.0, jitter=0.0, repeats=0.0, packets_per_second=1e9):
        self.chance = random.Random(seed)
        self.loss, self.jitter, self.repeats = loss, jitter, repeats
        self.spacing = 1 / packets_per_second
        self.sender, self.receiver = Sender(NEAR_THE_WRAP), Receiver(NEAR_THE_WRAP)
        self.now = self.busy_until = 100.0
        self.longest_queue = 0.0
        self.data_sent = self.data_lost = 0
        self.travelling, self.order = [], itertools.count()

    def carry(self, packet, is_data):
        self.data_sent += is_data
        if self.chance.random() < self.loss:
            self.data_lost += is_data
            return
        leaves = self.now
        if is_data:
            leaves = self.busy_until = max(self.busy_until, self.now) + self.spacing
            self.longest_queue = max(self.longest_queue, leaves - self.now)
        for _ in range(1 + (self.chance.random() < self.repeats)):
            arrives = leaves + 0.025 + self.chance.random() * self.jitter
            heapq.heappush(self.travelling, (arrives, next(self.order), is_data, packet))

    def transfer(self, count):
        messages = [self.chance.randbytes(self.chance.randint(1, 16_000)) for _ in range(count)]
        for message in messages:
            self.sender.queue(message)
        received = []
        while not self.sender.is_idle:
            assert self.now < 1000
            for packet in self.sender.packets_to_send(self.now):
                self.carry(packet, True)
            if not self.travelling or self.sender.probe_time < self.travelling[0][0]:
                self.now = self.sender.probe_time
                self.carry(self.sender.probe(self.now), True)
                continue
            self.now, _, is_data, packet = heapq.heappop(self.travelling)
            (chunk,) = parse_packet(packet)[3]
            if is_data:
                received += self.receiver.receive(chunk.tsn, chunk.flags, chunk.user_data)
                self.carry(self.receiver.acknowledgement(), False)
            else:
                self.sender.acknowledge(
                    chunk.cumulative_tsn, chunk.advertised_rwnd, chunk.gaps, self.now
                )
        assert received == messages
        return self


@pytest.mark.parametrize("loss", [0, 0.05, 0.4])
def test_messages_survive_loss_reordering_and_repeats(loss):
    for seed in range(20):
        Path(seed, loss, jitter=0.02 * (seed % 3), repeats=0.05).transfer(30)


@pytest.mark.parametrize("size", LARGER_FRAGMENTS)
def test_larger_packets_survive_them_too(size):
    path = Path(loss=0.1, jitter=0.02, repeats=0.05).transfer(5)
    path.sender.fragment_bytes = size
    path.transfer(60)


def test_a_lost_packet_is_resent_about_once():
    clean, lossy = Path().transfer(500), Path(loss=0.02).transfer(500)
    assert lossy.data_lost > 50
    assert lossy.data_sent - clean.data_sent < 1.1 * lossy.data_lost
    assert lossy.sender.congestion.is_long_and_lossy
    assert not clean.sender.congestion.is_long_and_lossy


def test_a_slow_link_with_a_deep_buffer_is_filled_but_its_queue_stays_short():
    path = Path(packets_per_second=1000).transfer(1000)
    assert path.now - 100 < 1.1 * path.data_sent / 1000
    assert path.longest_queue < 0.2


def test_connections_that_share_a_line_come_to_equal_rates_and_fill_it():
    line, empty = 3000, 0.05  # packets a second, and the round trip with no queue
    early, late = flows = Congestion(), Congestion()
    late.measured(empty)
    for step in range(1000):
        sending = flows if step >= 400 else [early]
        round_trip = max(empty, sum(flow.window for flow in sending) / line)
        for flow in sending:
            flow.measured(round_trip)
            flow.delivered(flow.window / 8)
    assert late.window == pytest.approx(early.window, rel=0.1)
    assert empty < round_trip < 2.1 * empty


@pytest.mark.parametrize(
    ("size", "kept"), [(1, MAX_AHEAD_PACKETS - 1), (8120, WINDOW_BYTES // 8120)]
)
def test_packets_too_far_ahead_are_not_kept(size, kept):
    receiver = Receiver(NEAR_THE_WRAP)
    for ahead in range(1, 3 * MAX_AHEAD_PACKETS):
        receiver.receive((NEAR_THE_WRAP.first_received_tsn + ahead) % TSN_MODULUS, 0, bytes(size))
    (chunk,) = parse_packet(receiver.acknowledgement())[3]
    assert chunk.gaps == [(2, kept + 1)]


@pytest.mark.parametrize(
    ("advance", "gaps"), [(50, []), (0, [(2, 60_000)]), (0, [(3, 2)]), (0, [(2, 4), (3, 4)])]
)
def test_an_impossible_acknowledgement_is_the_peers_error(advance, gaps):
    sender = Sender(NEAR_THE_WRAP)
    sender.queue(bytes(10_000))
    sender.packets_to_send(0)
    with pytest.raises(PeerError):
        sender.acknowledge(NEAR_THE_WRAP.first_sent_tsn - 1 + advance, 1 << 20, gaps, 1)


def test_no_more_is_on_its_way_than_the_peer_has_room_for():
    sender = Sender(dataclasses.replace(NEAR_THE_WRAP, remote_window_bytes=3 * FRAGMENT_BYTES))
    sender.queue(bytes(100 * FRAGMENT_BYTES))
    newest, counts = NEAR_THE_WRAP.first_sent_tsn - 1, []
    for window_packets in (5, 0, 0, 8, 8):
        counts.append(len(sender.packets_to_send(1) + sender.packets_to_send(1)))
        newest += counts[-1]
        sender.acknowledge(newest, window_packets * FRAGMENT_BYTES, [], 1)
    assert counts == [3, 5, 1, 1, 8]
