"""Small tools for rates, retries and taking turns."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Bucket:
    """A token bucket that starts full."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._tokens = burst
        self._filled_at = time.monotonic()

    def allows(self, cost: float = 1) -> bool:
        if self._level() < cost:
            return False
        self._tokens -= cost
        return True

    def borrow(self, cost: float) -> float:
        """Take the tokens in any case, and return the seconds until they are paid for."""
        self._tokens = self._level() - cost
        return max(0.0, -self._tokens / self._per_second)

    def _level(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._per_second)
        self._filled_at = now
        return self._tokens


class Backoff:
    """Delays that double up to a cap, jittered so that members do not retry in step."""

    def __init__(self, first_seconds: float, cap_seconds: float) -> None:
        self._first = self._next = first_seconds
        self._cap = cap_seconds

    def delay(self) -> float:
        longest, self._next = self._next, min(self._cap, 2 * self._next)
        return random.SystemRandom().uniform(longest / 2, longest)

    def reset(self) -> None:
        self._next = self._first


class FairQueue(Generic[Item]):
    """Serves its keys in turn, so that one busy stream cannot silence the others."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, deque[Item]] = {}
        self._filled = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def put(self, key: Hashable, item: Item) -> None:
        self._queues.setdefault(key, deque()).append(item)
        self._filled.set()

    async def get(self) -> Item:
        while not self._queues:
            self._filled.clear()
            await self._filled.wait()
        key = next(iter(self._queues))
        queue = self._queues.pop(key)
        item = queue.popleft()
        if queue:
            self._queues[key] = queue
        return item

    def clear(self) -> list[Item]:
        queues, self._queues = self._queues, {}
        return [item for queue in queues.values() for item in queue]


class Throttle:
    """The site's upload limit, which its links share in turn."""

    BURST_SECONDS = 0.05

    def __init__(self) -> None:
        self._bytes_per_second: float | None = None
        self._free_at = 0.0
        self._waiting: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def set_limit(self, mb_per_second: float | None) -> None:
        self._bytes_per_second = None if mb_per_second is None else mb_per_second * 1e6
        self._free_at = 0.0
        if self._timer is not None:
            self._timer.cancel()
            self._release()

    def admits(self, size: int, retry: Callable[[], None]) -> bool:
        """Whether `size` bytes may go now. If not, `retry` is called when its turn comes."""
        if self._bytes_per_second is None:
            return True
        now = time.monotonic()
        if now < self._free_at:
            self._waiting[retry] = None
            self._schedule()
            return False
        self._free_at = max(self._free_at, now - self.BURST_SECONDS) + size / self._bytes_per_second
        return True

    def _schedule(self) -> None:
        if self._timer is None and self._waiting:
            delay = max(0.001, self._free_at - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay, self._release)

    def _release(self) -> None:
        while self._waiting and time.monotonic() >= self._free_at:
            retry = next(iter(self._waiting))
            del self._waiting[retry]
            retry()
        self._timer = None
        self._schedule()
