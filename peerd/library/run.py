"""The entry point `train`, and the `Run` that it returns."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, Self

from peerd.api.reports import Event
from peerd.config.home import Home
from peerd.errors import ConfigError

if TYPE_CHECKING:
    from peerd.inference.loading import TrainedModel

AnyPath = str | os.PathLike[str]
_FINEST_FIRST = ("batch", "epoch", "round")


class Source(Protocol):
    """Where the training happens."""

    def events(self) -> Iterator[Event]: ...

    def stop(self) -> None: ...

    def trained(self) -> "TrainedModel": ...


def train(
    task: AnyPath | None = None,
    data: AnyPath | None = None,
    *,
    every: Literal["batch", "epoch", "round"] = "round",
    home: AnyPath | None = None,
    device: str | None = None,
    weights: AnyPath | None = None,
) -> "Run":
    """Train the task in the file `task` on `data` in this process, or run the node in `home`.

    Training advances as you iterate over the result, or when you call its `finish`. It yields the
    events of the kind `every` and of coarser kinds. `weights` names a safetensors file to load.
    """
    if every not in _FINEST_FIRST:
        raise ConfigError(f"every is {every!r}; choose 'batch', 'epoch' or 'round'.")
    source: Source
    if home is not None:
        if any(argument is not None for argument in (task, data, device, weights)):
            raise ConfigError(
                "A node takes its task, data, device and weights from its home; pass only home=."
            )
        from peerd.library.node import ChildNode

        source = ChildNode(Home.locate(home))
    elif task is None or data is None:
        raise ConfigError("Give peerd.train a task file and its data, or the home= of a node.")
    else:
        from peerd.library.alone import Alone

        first = None if weights is None else Path(weights)
        source = Alone(Path(task), Path(data), str(device or "auto"), first)
    return Run(source, _FINEST_FIRST[_FINEST_FIRST.index(every) :])


class Run:
    """An iterator over a training run's events. Leaving a `with` statement stops it."""

    def __init__(self, source: Source, kinds: tuple[str, ...]) -> None:
        self._source = source
        self._events = (event for event in source.events() if event.kind in kinds)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return next(self._events)

    def stop(self) -> None:
        """End the run after the current batch. Any thread may call this."""
        self._source.stop()

    def finish(self) -> "TrainedModel":
        """Run to the end, unless stopped, and give the model."""
        for _ in self:
            pass
        return self._source.trained()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
