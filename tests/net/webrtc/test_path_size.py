"""Packets grow only as far as a probe has shown that the path and the peer take them."""

import subprocess
import sys

import pytest

from peerd.net.webrtc import internals
from peerd.net.webrtc.path_size import TRIES, PathSize
from peerd.net.webrtc.sctp import DATA_CHUNK, FRAGMENT_BYTES
from tests.support import netns
from tests.support.webrtc_lanes import largest_fragment

needs_tuning = pytest.mark.skipif(not internals.is_tuned(), reason="this aiortc runs untuned")
UNDER_EACH_MTU = """
import subprocess, sys, uvloop
from tests.support.webrtc_lanes import Lanes, largest_fragment

async def main():
    for mtu in sys.argv[1:]:
        subprocess.run(["ip", "link", "set", "lo", "up", "mtu", mtu], check=True)
        lanes = Lanes()
        print(await largest_fragment(*await lanes.pair()))
        await lanes.close()

uvloop.run(main())
"""


def test_a_lost_probe_is_repeated_a_few_times_and_only_a_probed_size_is_believed():
    path = PathSize()
    path.echoed(DATA_CHUNK.size + 8120)
    (greeting,) = path.probes(0)
    path.echoed(len(greeting))
    path.echoed(DATA_CHUNK.size + 5000)
    assert path.fragment_bytes == FRAGMENT_BYTES
    smallest, *larger = path.probes(0)
    path.echoed(len(smallest))
    assert path.fragment_bytes == 1356 and not path.probes(0.5)
    assert [probes for now in range(1, 9) if (probes := path.probes(now))] == [larger] * (TRIES - 1)


@needs_tuning
@pytest.mark.parametrize(("peer_is_tuned", "size"), [(True, 16240), (False, FRAGMENT_BYTES)])
async def test_only_a_tuned_peer_gets_large_packets(lanes, monkeypatch, peer_is_tuned, size):
    monkeypatch.setattr(internals, "is_tuned", iter((True, peer_is_tuned)).__next__)
    ends = sorted(await lanes.pair(), key=lambda end: not hasattr(end.first.pipe, "transmit"))
    assert await largest_fragment(*ends) == size


@needs_tuning
def test_a_probe_that_would_be_cut_up_proves_nothing():
    if reason := netns.unavailable():
        pytest.skip(reason)
    command = ["unshare", "--net", sys.executable, "-c", UNDER_EACH_MTU, "1400", "1500", "9000"]
    found = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert found.stdout.split() == ["1160", "1356", "8120"], found.stderr
