"""Many members on one real signaling server, all from one address: drops, memory and delays.

Each member logs in with the daemon's own client, and sends every other member of its swarm a
signal the size of an offer. All then stay for longer than the server's ping interval.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import psutil
import structlog
import uvloop

from peerd.membership.keys import SigningKey
from peerd.membership.seats import Credential, Identity, claim_seat, issue_seat
from peerd.net import wire
from peerd.net.client import SignalingClient

OFFER_BYTES = 1500
PATIENCE_SECONDS = 120


@contextlib.contextmanager
def signaling_server(*flags: str) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "signaling", "--listen", f"127.0.0.1:{port}", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"ws://127.0.0.1:{port}", psutil.Process(server.pid)
        finally:
            server.terminate()


def new_identity(owner: SigningKey, name: str) -> Identity:
    seat_key = SigningKey.generate()
    return claim_seat(issue_seat(owner, name, seat_key, 2**36), seat_key, SigningKey.generate(), 0)


def log_only_errors() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))


class Member:
    def __init__(self, identity: Identity, url: str) -> None:
        self.id = identity.id
        self.client = SignalingClient(identity, url, None, self)
        self.others: set[str] = set()
        self.signals = self.drops = 0

    def services_changed(self, services: wire.Services | None) -> None:
        self.drops += services is None

    def presence(self, member: str, credentials: list[Credential]) -> None:
        if member != self.id:
            (self.others.add if credentials else self.others.discard)(member)

    def signal(self, sealed: bytes) -> None:
        self.signals += 1

    def relayed(self, packet: bytes) -> None: ...


async def seconds_until(condition: Callable[[], bool]) -> float:
    began = time.monotonic()
    while not condition() and time.monotonic() - began < PATIENCE_SECONDS:
        await asyncio.sleep(0.05)
    return round(time.monotonic() - began, 2)


async def measure(url: str, server: psutil.Process, options: argparse.Namespace) -> None:
    size = options.members // options.swarms
    owners = [SigningKey.generate() for _ in range(options.swarms)]
    members = [Member(new_identity(owner, str(n)), url) for owner in owners for n in range(size)]
    tasks = [asyncio.create_task(member.client.run()) for member in members]
    joining = await seconds_until(lambda: all(len(m.others) == size - 1 for m in members))
    for member in members:
        for other in member.others:
            member.client.send(other, wire.encode(wire.Forward(other, bytes(OFFER_BYTES))))
    signaling = await seconds_until(lambda: all(m.signals == size - 1 for m in members))
    await asyncio.sleep(options.hold_seconds)
    with open(f"/proc/{server.pid}/status") as status:
        peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    report = {
        "members": len(members),
        "swarms": options.swarms,
        "connected": sum(member.client.services is not None for member in members),
        "dropped": sum(member.drops for member in members),
        "signals_expected": len(members) * (size - 1),
        "signals_delivered": sum(member.signals for member in members),
        "seconds_to_join": joining,
        "seconds_to_signal": signaling,
        "hold_seconds": options.hold_seconds,
        "server_peak_rss_mb": round(peak_kb * 1024 / 1e6, 1),
        "server_cpu_seconds": round(sum(server.cpu_times()[:2]), 1),
    }
    print(json.dumps(report, indent=2))
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=2000)
    parser.add_argument("--swarms", type=int, default=200)
    parser.add_argument("--hold-seconds", type=float, default=45)
    options = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    log_only_errors()
    with signaling_server() as (url, server):
        uvloop.run(measure(url, server, options))


if __name__ == "__main__":
    main()
