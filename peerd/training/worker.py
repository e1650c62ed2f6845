"""The worker process, which the daemon starts as `python -m peerd.training.worker HOME`.

It opens the socket before importing torch, so that a slow start is not taken for a frozen one, and
it exits the moment the socket closes. It holds nothing that the next `Train` does not restore.
"""

import ctypes
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from peerd.client.trainer import SocketClosed, TrainerClient, TrainerSocket
from peerd.config.home import Home
from peerd.errors import PeerdError
from peerd.runtime.memory import lasting_imports, reuse_freed_memory
from peerd.training.failures import explain, fail

NICENESS = 5
LARGEST_REUSED_BYTES = 32 << 20  # for a step's activations; glibc allows no more
MAX_IDLE_HEAP_BYTES = 256 << 20
_PR_SET_PDEATHSIG = 1


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("The daemon starts its own worker; run `peerd run`.")
    home = Home(Path(sys.argv[1]))
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a frozen worker would not see the socket close
    with suppress(OSError):  # heartbeats, masking and commands go first when cores are short
        os.nice(NICENESS)
    # Threads that spin while they wait make training many times slower once cores are shared.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    def work(client: TrainerClient) -> None:
        with lasting_imports():
            from peerd.training.service import serve

        serve(home, client)

    try:
        daemon = TrainerSocket.open(home)
    except (SocketClosed, PeerdError):
        sys.exit(
            f"No daemon answers at {home.trainer_socket};"
            " run `peerd run`, which starts its own worker."
        )
    run(daemon, work)


def run(daemon: TrainerSocket, work: Callable[[TrainerClient], None]) -> NoReturn:
    """Do `work` until it fails or the socket closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the daemon, which hangs up
    logging.basicConfig(format="worker %(levelname)s: %(message)s")
    reuse_freed_memory(largest_bytes=LARGEST_REUSED_BYTES, idle_bytes=MAX_IDLE_HEAP_BYTES)
    try:
        client = TrainerClient(daemon)
        threading.Thread(target=_listen, args=(client,), daemon=True).start()
        work(client)
    except SocketClosed:
        os._exit(0)
    except Exception as error:
        fail(daemon, explain(error))
    os._exit(0)


def _listen(client: TrainerClient) -> None:
    try:
        client.listen()
    except SocketClosed:
        os._exit(0)
    except PeerdError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    main()
