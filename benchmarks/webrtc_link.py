"""Goodput of one WebRTC link, stock aiortc beside peerd's lane. Needs root.

Sender and receiver are processes in two network namespaces, joined by a bridge ("clean") or by a
delay line with a 50 ms round trip that loses 1% each way ("lossy"). The receiver counts whole
messages for a fixed time from the first one, so slow start and opening stripes count too.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

from tests.support import netns

# Name: one-way delay, loss, seconds per run, runs.
CASES = {"clean": (0.0, 0.0, 3.0, 3), "lossy": (0.025, 0.01, 15.0, 1), "long": (0.025, 0.0, 8.0, 1)}
STOCK_MESSAGE_BYTES = 16 << 10  # stock aiortc was no faster with 4 or 64 KiB
STOCK_QUEUE_BYTES = 1 << 20
FRAME_BYTES = 256 << 10
CREDIT_FRAMES = 32


def say(value: Any) -> None:
    print(json.dumps(value), flush=True)


async def hear() -> Any:
    return json.loads(await asyncio.to_thread(sys.stdin.readline))


class Meter:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.started = asyncio.Event()
        self.bytes = 0

    def count(self, data: Any) -> None:
        self.bytes += len(data) if self.started.is_set() else 0
        self.started.set()

    async def measure(self) -> dict[str, float]:
        await asyncio.wait_for(self.started.wait(), 60)
        before, wall, cpu = self.bytes, time.monotonic(), time.process_time()
        await asyncio.sleep(self.seconds)
        megabytes = (self.bytes - before) / 1e6
        return {
            "mb_per_second": megabytes / (time.monotonic() - wall),
            "cpu_seconds_per_mb": (time.process_time() - cpu) / megabytes,
        }


async def stock(sends: bool, meter: Meter) -> None:
    from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    channel = peer.createDataChannel("bulk", negotiated=True, id=0)
    message = os.urandom(STOCK_MESSAGE_BYTES)

    def fill() -> None:
        while channel.bufferedAmount < STOCK_QUEUE_BYTES:
            channel.send(message)
            meter.count(message)

    if sends:
        channel.bufferedAmountLowThreshold = STOCK_QUEUE_BYTES // 2
        channel.on("open", fill)
        channel.on("bufferedamountlow", fill)
    else:
        channel.on("message", meter.count)
        await peer.setRemoteDescription(RTCSessionDescription(await hear(), "offer"))
    await peer.setLocalDescription()
    say(peer.localDescription.sdp)
    if sends:
        await peer.setRemoteDescription(RTCSessionDescription(await hear(), "answer"))
    say(await meter.measure())
    await hear()


async def ours(sends: bool, meter: Meter) -> None:
    from peerd.net.webrtc import IceSettings, WebRtcLane

    lane = WebRtcLane(IceSettings())
    frame = os.urandom(FRAME_BYTES)

    class Listener:
        def frame(self, data: memoryview) -> None:
            """The receiver returns a credit for each frame, as a link does."""
            meter.count(frame if sends else data)
            lane.send(frame if sends else b"credit", urgent=not sends)

        def heard(self) -> None: ...

        def closed(self, reason: str) -> None:
            print(reason, file=sys.stderr)

    if sends:
        say(await lane.offer())
        await lane.accept(await hear())
    else:
        say(await lane.answer(await hear()))
    await lane.opened()
    lane.start(Listener())
    for _ in range(CREDIT_FRAMES if sends else 0):
        lane.send(frame, urgent=False)
    say(await meter.measure() | {"route": lane.route})
    await hear()


def two_hosts(network: netns.Network, delay: float, loss: float) -> list[netns.Host]:
    if not delay:
        return [network.public_host(), network.public_host()]
    middle, *ends = (network.isolated_host() for _ in range(3))
    line = [sys.executable, "-m", "benchmarks.delay_line", str(delay), str(loss)]
    middle.spawn(*line, stdout=subprocess.PIPE).stdout.readline()
    for number, (host, device) in enumerate(zip(ends, ("left", "right"), strict=True), 1):
        middle.ip(f"link set {device} txqueuelen 4096 netns {host.pid}")
        host.configure(device, f"{netns.PUBLIC}.{number}")
    return ends


def run(stack: str, delay: float, loss: float, seconds: float) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.webrtc_link", "--end", stack]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with netns.Network() as network:
        left, right = two_hosts(network, delay, loss)
        sender = left.spawn(*command, "send", str(seconds), **pipes)
        receiver = right.spawn(*command, "receive", str(seconds), **pipes)
        receiver.stdin.write(sender.stdout.readline())
        sender.stdin.write(receiver.stdout.readline())
        sent, received = (json.loads(end.stdout.readline()) for end in (sender, receiver))
    return received | {
        "cpu_seconds_per_mb": sent["cpu_seconds_per_mb"] + received["cpu_seconds_per_mb"]
    }


def compare(delay: float, loss: float, seconds: float, repeats: int) -> dict[str, Any]:
    runs = [{s: run(s, delay, loss, seconds) for s in ("stock", "peerd")} for _ in range(repeats)]
    result: dict[str, Any] = {
        stack: {
            key: round(statistics.median(pair[stack][key] for pair in runs), 3)
            for key in ("mb_per_second", "cpu_seconds_per_mb")  # CPU of both ends together
        }
        for stack in ("stock", "peerd")
    }
    ratio = result["peerd"]["mb_per_second"] / result["stock"]["mb_per_second"]
    return result | {"ratio": round(ratio, 1), "route": runs[-1]["peerd"]["route"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["clean", "lossy"])
    parser.add_argument("--end", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.end:
        stack, role, seconds = arguments.end
        if stack == "stock":
            asyncio.run(stock(role == "send", Meter(float(seconds))))
        else:
            import uvloop  # as in the daemon

            uvloop.run(ours(role == "send", Meter(float(seconds))))
    elif reason := netns.unavailable():
        sys.exit(reason)
    else:
        print(json.dumps({case: compare(*CASES[case]) for case in arguments.cases}, indent=2))


if __name__ == "__main__":
    main()
