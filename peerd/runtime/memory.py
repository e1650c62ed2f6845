"""What a long-running process tells its allocator and its garbage collector."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory(*, largest_bytes: int = 2 << 20, idle_bytes: int = 32 << 20) -> None:
    """Keep freed pieces of up to `largest_bytes`. The defaults suit the blocks of a sum.

    By default glibc returns freed memory to the kernel, and faults it in again a moment later.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, largest_bytes)
        mallopt(_M_TRIM_THRESHOLD, idle_bytes)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Modules stay to the end, so the collector skips them, while they load and afterwards."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
