"""What runs at one site of `benchmarks.slow_links`: plain TCP, or a script that only sleeps.

Each says a line when it is set up, begins on a line of input, and ends with a line of JSON.
"""

import json
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

PORT = 9000
SIDE = 1000  # of each matrix
POLL_SECONDS = 0.1


def wait_for_the_others() -> None:
    print(flush=True)
    sys.stdin.readline()


def plain_tcp(address: str, others: list[str], size: int) -> float:
    """Seconds until `size` bytes have come from each other site, while as many go to each."""

    def send(other: str) -> None:
        with socket.create_connection((other, PORT)) as connection:
            connection.sendall(bytes(size))

    def receive() -> None:
        with server.accept()[0] as connection:
            count = sum(map(len, iter(lambda: connection.recv(1 << 20), b"")))
        if count != size:
            raise OSError(f"{count} of {size} bytes came")

    with socket.create_server((address, PORT)) as server:
        wait_for_the_others()
        began = time.monotonic()
        with ThreadPoolExecutor(2 * len(others)) as pool:
            flows = [pool.submit(send, other) for other in others]
            for flow in flows + [pool.submit(receive) for _ in others]:
                flow.result()
        return time.monotonic() - began


def script(home: str, values: int, seconds: float, same_start: bool) -> dict[str, Any]:
    """Time in `poll` and `average` is idle. All sites' monotonic clocks are this machine's."""
    import torch

    import peerd

    torch.manual_seed(0 if same_start else os.getpid())
    model = torch.nn.ParameterList(0.02 * torch.randn(SIDE, SIDE) for _ in range(values // SIDE**2))
    torch.seed()
    attach, trained, idle = peerd.attach, [], []
    wait_for_the_others()
    called = time.monotonic()
    with attach(model, home=home) as swarm:
        attached = time.monotonic()
        while not swarm.finished:
            began, polling = time.monotonic(), 0.0
            with torch.no_grad():
                for matrix in model.parameters():
                    matrix.add_(torch.randn_like(matrix), alpha=1e-3)
            while time.monotonic() - began - polling < seconds and not swarm.should_stop:
                time.sleep(POLL_SECONDS)
                before = time.monotonic()
                swarm.poll()
                polling += time.monotonic() - before
            trained.append(time.monotonic() - began - polling)
            swarm.average(samples=100)
            idle.append(time.monotonic() - began - trained[-1])
    return {"called": called, "attached": attached, "trained": trained, "idle": idle}


if __name__ == "__main__":
    role: Any = {"tcp": plain_tcp, "script": script}[sys.argv[1]]
    print(json.dumps(role(*json.loads(sys.argv[2]))))
