"""The vector that a secure sum adds up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_VALUES = 1 << 16  # small enough that every pass over a block stays in the cache
# A smaller block is mostly its header. But a short vector is still cut into so many.
WORTHWHILE_VALUES, FEWEST_PARTS = 256, 8

Words = NDArray[Any]  # unsigned integers, which wrap around; or whatever `Ring.combine` takes


def parts_of(count: int, size: int = BLOCK_VALUES) -> Iterator[slice]:
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


@dataclass(frozen=True)
class Ring:
    size: int
    dtype: np.dtype
    # In place of adding: from every member's block, the result's. Masks do not cancel in that.
    combine: Callable[[Sequence[Words]], Words] | None = None

    def cut(self, parts: int) -> list[slice]:
        """Into blocks; into `parts` of them if the vector is short, unless they would be tiny."""
        least = min(WORTHWHILE_VALUES, -(-self.size // FEWEST_PARTS))
        size = min(BLOCK_VALUES, max(least, -(-self.size // parts)))
        return list(parts_of(self.size, size))
