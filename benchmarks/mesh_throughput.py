"""What the mesh alone costs on one lane: every process sends to every other, and then idles.

The defaults move the bytes of one round of 8 peers with 10M parameters, with no masking.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import statistics
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

import uvloop

from benchmarks.signaling_load import log_only_errors, new_identity, signaling_server
from peerd.config.settings import NetworkConfig
from peerd.membership.keys import SigningKey
from peerd.membership.seats import Credential
from peerd.net.interface import MAX_BULK_BYTES
from peerd.net.mesh import Mesh

PATIENCE_SECONDS = 600


class Counter:
    def __init__(self) -> None:
        self.blocks = asyncio.Event()
        self.expected = 0
        self.links_lost = 0

    def refusal(self, credential: Credential) -> None: ...

    def wants(self, credential: Credential) -> bool:
        return True

    def link_up(self, credential: Credential) -> None: ...

    def link_down(self, member: str, reason: str) -> None:
        self.links_lost += 1

    def message(self, member: str, data: bytes) -> None: ...

    def bulk(self, member: str, header: bytes, payload: memoryview) -> None:
        self.expected -= 1
        if not self.expected:
            self.blocks.set()


async def peer(
    owner: bytes, url: str, options: argparse.Namespace, barrier: Barrier
) -> dict[str, list[float]]:
    lane, counter = options.lane, Counter()
    config = NetworkConfig(webrtc=lane == "webrtc", direct=lane == "tls", relay=lane == "relay")
    config = NetworkConfig() if lane == "all" else config
    mesh = Mesh(new_identity(SigningKey(owner), str(os.getpid())), url, config, counter)
    running = asyncio.create_task(mesh.run())
    payload = memoryview(os.urandom(int(options.mb_per_link * 1e6)))
    starts = range(0, len(payload), MAX_BULK_BYTES)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while len(mesh.links()) < options.peers - 1:
            await asyncio.sleep(0.1)
    found: dict[str, list[float]] = {"began": [], "ended": [], "cpu": [], "sent": []}
    found["joining"] = [time.process_time()]
    for _ in range(options.rounds):
        counter.expected = len(starts) * (options.peers - 1)
        counter.blocks.clear()
        await asyncio.to_thread(barrier.wait)
        cpu, sent = time.process_time(), mesh.bytes_sent
        found["began"].append(time.monotonic())
        for start in starts:
            for member in mesh.links():
                mesh.send_bulk(member, bytes(32), payload[start : start + MAX_BULK_BYTES])
        await asyncio.wait_for(counter.blocks.wait(), PATIENCE_SECONDS)
        found["ended"].append(time.monotonic())
        await asyncio.to_thread(barrier.wait)
        found["cpu"].append(time.process_time() - cpu)
        found["sent"].append(mesh.bytes_sent - sent)
    cpu = time.process_time()
    await asyncio.sleep(options.idle_seconds)
    found |= {"idle": [time.process_time() - cpu], "lost": [counter.links_lost]}
    await asyncio.to_thread(barrier.wait)
    running.cancel()
    await asyncio.wait([running])
    return found


def run_peer(
    owner: bytes, url: str, options: argparse.Namespace, barrier: Barrier, results: SimpleQueue
) -> None:
    log_only_errors()
    results.put(uvloop.run(peer(owner, url, options, barrier)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, default=8)
    parser.add_argument("--lane", choices=["tls", "webrtc", "relay", "all"], default="tls")
    parser.add_argument("--mb-per-link", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--idle-seconds", type=float, default=6)
    options = parser.parse_args()
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(options.peers, timeout=PATIENCE_SECONDS)
    results = context.SimpleQueue()
    with signaling_server("--relay") as (url, _):
        arguments = (SigningKey.generate().secret, url, options, barrier, results)
        for _ in range(options.peers):
            context.Process(target=run_peer, args=arguments, daemon=True).start()
        found = [results.get() for _ in range(options.peers)]

    def across(key: str, combine=sum) -> list[float]:
        return [combine(values) for values in zip(*(one[key] for one in found), strict=True)]

    link_ends = options.peers * (options.peers - 1)
    moved_mb = link_ends * options.mb_per_link
    spans = zip(across("began", min), across("ended", max), strict=True)
    report = {
        "lane": options.lane,
        "peers": options.peers,
        "mb_per_round": moved_mb,
        "seconds_per_round": round(statistics.median(end - start for start, end in spans), 3),
        "peers_cpu_seconds_per_round": round(statistics.median(across("cpu")), 3),
        "overhead_percent": round(
            100 * (statistics.median(across("sent")) / moved_mb / 1e6 - 1), 3
        ),
        "idle_cpu_percent_per_peer": round(
            100 * across("idle")[0] / options.idle_seconds / options.peers, 3
        ),
        "cpu_seconds_to_link_per_peer": round(across("joining")[0] / options.peers, 2),
        "links_lost": across("lost")[0],
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
