"""The range of a scan's values that reaches the model."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from peerd.task.fields import Complaint

Level = Annotated[float, Meta(ge=-1e12, le=1e12)]
Window = tuple[Level, Level]  # the values that become 0 and 1, in the files' own units


def window_complaints(window: Window | str | None) -> Iterator[Complaint]:
    if isinstance(window, tuple) and window[0] >= window[1]:
        fix = "for a centre of 40 and a width of 80, write [0, 80]"
        yield "window", f"is not [lowest, highest]; {fix}"
