"""Joins two TUN devices, `left` and `right`, by a line that delays packets and loses some.

Usage: python -m benchmarks.delay_line ONE_WAY_SECONDS LOSS. Prints a line once the devices exist.
"""

import fcntl
import os
import random
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def open_tun(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return device


def main(delay: float, loss: float) -> None:
    left, right = open_tun("left"), open_tun("right")
    print(flush=True)
    line: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(0, line[0][0] - time.monotonic()) if line else None
        for source in select.select([left, right], [], [], wait)[0]:
            try:
                while packet := os.read(source, 2048):
                    if random.random() >= loss:
                        line.append((time.monotonic() + delay, left + right - source, packet))
            except BlockingIOError:
                pass
            except OSError:
                return  # the device went with its namespace
        while line and line[0][0] <= time.monotonic():
            _, target, packet = line.popleft()
            try:
                os.write(target, packet)
            except OSError:
                continue  # the far device is not up yet


if __name__ == "__main__":
    main(float(sys.argv[1]), float(sys.argv[2]))
