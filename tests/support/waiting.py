"""Waiting for a condition, with a limit that a loaded machine does not reach."""

import asyncio
import time


def wait_for(predicate, timeout=120, explain=lambda: "", pause=0.2):
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s\n{explain()}"
        time.sleep(pause)
    return result


async def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)
    return result
