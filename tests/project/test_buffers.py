import numpy as np

from peerd.buffers import MIN_BYTES, zero_bytes


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    first = zero_bytes(MIN_BYTES)
    first[:], address = 7, first.ctypes.data
    queued = first.view(np.uint32)[5:9].view(np.uint8).data  # as a block that waits to be sent
    del first
    second = zero_bytes(MIN_BYTES)
    assert second.ctypes.data != address and bytes(queued) == bytes([7] * 16)

    del queued
    third = zero_bytes(MIN_BYTES)
    assert third.ctypes.data == address and not third.any()
