"""Routes between TUN devices `site0`, `site1`, ..., each behind a line of its own rate.

Usage: python -m benchmarks.access_lines ONE_WAY_SECONDS LOSS BYTES_PER_SECOND...
Prints a line once the devices exist. The address of site i ends in i + 1.
"""

import heapq
import itertools
import os
import random
import select
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.delay_line import open_tun

QUEUE_SECONDS = 0.1  # of a line's buffer, which drops what comes on top
SHORTEST_SLEEP_SECONDS = 0.001
READS_PER_TURN = 256


@dataclass
class Direction:
    rate: float
    free_at: float = 0.0

    def carry(self, size: int, now: float) -> float | None:
        """When the packet's last bit is through, unless it is dropped."""
        if self.free_at - now > QUEUE_SECONDS:
            return None
        self.free_at = max(self.free_at, now) + size / self.rate
        return self.free_at


class Router:
    def __init__(self, delay: float, loss: float, rates: list[float]) -> None:
        self._delay, self._loss = delay, loss
        self._devices = [open_tun(f"site{index}") for index in range(len(rates))]
        self._up = dict(zip(self._devices, map(Direction, rates), strict=True))
        self._down = dict(zip(self._devices, map(Direction, rates), strict=True))
        self._travelling: list[tuple[float, int, int, bytes]] = []  # to a site's line
        self._arriving: list[tuple[float, int, int, bytes]] = []  # on it
        self._order = itertools.count()

    def run(self) -> None:
        while True:
            dues = [queue[0][0] for queue in (self._travelling, self._arriving) if queue]
            wait = max(min(dues) - time.monotonic(), SHORTEST_SLEEP_SECONDS) if dues else None
            for device in select.select(self._devices, [], [], wait)[0]:
                with suppress(BlockingIOError):
                    self._take_from(device, time.monotonic())
            self._pass_on(time.monotonic())

    def _take_from(self, device: int, now: float) -> None:
        for _ in range(READS_PER_TURN):
            packet = os.read(device, 2048)
            if packet[0] >> 4 == 4 and 0 <= (site := packet[19] - 1) < len(self._devices):
                sent = self._up[device].carry(len(packet), now)
                if sent is not None and random.random() >= self._loss:
                    entry = sent + self._delay, next(self._order), self._devices[site], packet
                    heapq.heappush(self._travelling, entry)

    def _pass_on(self, now: float) -> None:
        while self._travelling and self._travelling[0][0] <= now:
            due, order, device, packet = heapq.heappop(self._travelling)
            if (through := self._down[device].carry(len(packet), due)) is not None:
                heapq.heappush(self._arriving, (through, order, device, packet))
        while self._arriving and self._arriving[0][0] <= now:
            *_, device, packet = heapq.heappop(self._arriving)
            with suppress(OSError):  # the device is not up yet
                os.write(device, packet)


if __name__ == "__main__":
    os.nice(-10)  # a line that waits for a core adds delay of its own
    one_way, lost, *speeds = map(float, sys.argv[1:])
    router = Router(one_way, lost, speeds)
    print(flush=True)
    with suppress(OSError):  # a device went with its namespace
        router.run()
