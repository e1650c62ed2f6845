"""The worker process, which the daemon starts as `python -m peerd.training.worker HOME`.

It opens the door before importing torch, so that a slow start is not taken for a frozen one, and
it exits the moment the door closes. It holds nothing that the next `Train` does not restore.
"""

import ctypes
import errno
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from peerd.api.trainer_messages import Assignment, Failed
from peerd.client.orders import Orders
from peerd.client.trainer_socket import SocketClosed, TrainerSocket
from peerd.config.home import Home
from peerd.errors import DataError, PeerdError, printable
from peerd.training.device_faults import is_mismatch, is_passing, mismatch_error

MAX_MESSAGE_CHARACTERS = 1000
NICENESS = 5
LARGEST_REUSED_BYTES = 32 << 20  # glibc allows no more
MAX_IDLE_HEAP_BYTES = 256 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_PR_SET_PDEATHSIG = 1
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "Cannot allocate memory", "bad_alloc")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("The daemon starts its own worker; run `peerd run`.")
    home = Home(Path(sys.argv[1]))
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a frozen worker would not see the door close
    with suppress(OSError):  # heartbeats, masking and commands go first when cores are short
        os.nice(NICENESS)
    # Threads that spin while they wait make training many times slower once cores are shared.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    def work(assignment: Assignment, orders: Orders) -> None:
        from peerd.training.service import serve

        serve(home, door, assignment, orders)

    try:
        door = TrainerSocket.open(home)
    except (SocketClosed, PeerdError):
        sys.exit(
            f"No daemon answers at {home.trainer_socket};"
            " run `peerd run`, which starts its own worker."
        )
    run(door, work)


def run(door: TrainerSocket, work: Callable[[Assignment, Orders], None]) -> NoReturn:
    """Do `work` until it fails or the door closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the daemon, which closes the door
    logging.basicConfig(format="worker %(levelname)s: %(message)s")
    _reuse_freed_memory()
    orders = Orders()
    try:
        assignment = door.assignment()
        threading.Thread(target=_listen, args=(door, orders), daemon=True).start()
        work(assignment, orders)
    except SocketClosed:
        os._exit(0)
    except Exception as error:
        fail(door, explain(error))
    os._exit(0)


def _reuse_freed_memory() -> None:
    """By default glibc returns a step's activations to the kernel, and faults them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, MAX_IDLE_HEAP_BYTES)


def _listen(door: TrainerSocket, orders: Orders) -> None:
    try:
        while True:
            orders.post(door.receive())
    except SocketClosed:
        os._exit(0)
    except PeerdError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


def fail(door: TrainerSocket, failure: Failed) -> NoReturn:
    with suppress(SocketClosed):
        door.send(failure)
    os._exit(1)


def explain(error: Exception) -> Failed:
    """Say what went wrong, and whether the same input would make it go wrong again."""
    text = printable(str(error), MAX_MESSAGE_CHARACTERS)
    if isinstance(error, PeerdError):
        passing = isinstance(error.__cause__, OSError | MemoryError)
        return Failed(text, permanent=not passing, about_data=isinstance(error, DataError))
    if is_mismatch(error):
        return Failed(str(mismatch_error(error)), permanent=True)
    if isinstance(error, MemoryError) or any(sign in text for sign in _OUT_OF_MEMORY):
        return Failed(
            "Training ran out of memory; free some, or have the task lower training.batch_size "
            "and raise training.gradient_accumulation.",
            permanent=False,
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failed("The disk is full, so the trainer cannot write; free some space.", False)
    if isinstance(error, OSError):
        return Failed(f"The trainer could not read or write: {text}", permanent=False)
    # Most likely in a site's own model, whose author will want to know where.
    traceback.print_exception(error)
    sys.stderr.flush()
    return Failed(
        f"Training raised {type(error).__name__}: {text.rstrip('.')}; the log has the traceback.",
        permanent=not is_passing(error),
    )


if __name__ == "__main__":
    main()
