"""Moving a site's own weights from one head to the next, in files, whatever it trains with.

The daemon names a *start*: the head, plus what this site has trained and not sent. The trainer's
weights are that start, plus its work since the last snapshot that the daemon took.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.aggregation.ring import parts_of
from peerd.api.trainer_messages import Train
from peerd.client.trainer import Write
from peerd.store.files import make_folder
from peerd.weights.header import write_header
from peerd.weights.rest import read_rest
from peerd.weights.values import Bytes, Weights


@dataclass(frozen=True)
class _Point:
    """Weights, as mapped files. They stay readable after the daemon has deleted them."""

    weights: Weights
    snapshot: str  # the name of the last snapshot that is accounted for in it
    rest: Mapping[str, NDArray[Any]] = field(default_factory=dict)


class Rebaser:
    """No work is counted twice: a snapshot that may have been opened never stays in the weights."""

    def __init__(self, folder: Path) -> None:
        self._scratch = make_folder(folder) / "rebased.safetensors"
        self._start: _Point | None = None
        self._handed_in: _Point | None = None  # until an order says what became of it

    def snapshot(self, weights: Write) -> tuple[str, Write]:
        """A name for the update that is about to be handed in, and the way to write it."""
        name = secrets.token_hex(16)

        def write(path: Path) -> None:
            assert self._start is not None
            weights(path)
            self._handed_in = _Point(Weights(_mapped(path), self._start.weights.layout), name)

        return name, write

    def write_head(self, path: Path) -> bool:
        """The last head, which unlike the site's own weights is not private. False if none."""
        if self._start is not None:
            head, specs = self._start.weights, self._start.weights.layout.tensors
            with path.open("wb") as file:  # without the tensors that are not the model's
                file.write(
                    write_header((s.name, s.dtype, s.shape, s.size * s.item_bytes) for s in specs)
                )
                file.write(head.weight_bytes.data)
        return self._start is not None

    def rebase(self, order: Train, current: Write, load: Callable[[str], None]) -> None:
        """Have `load` take on the weights to go on from. After an error, nothing has changed."""
        rest = read_rest(_mapped(order.rest)) if order.rest else {}
        start = _Point(Weights(_mapped(order.weights)), order.absorbed, rest)
        # Neither fits if the daemon has lost its record. Then all the work may have been opened.
        known = (p for p in (self._handed_in, self._start) if p and p.snapshot == order.absorbed)
        since = next(known, None)
        if since is None and not rest:
            load(order.weights)
        else:
            self._scratch.unlink(missing_ok=True)
            try:
                current(self._scratch)
                own = Weights(_mapped(self._scratch, "r+"), start.weights.layout)
                _move(own, since or _Point(own, ""), start)
                load(str(self._scratch))
            finally:
                self._scratch.unlink(missing_ok=True)
        self._start, self._handed_in = start, None


def _move(own: Weights, old: _Point, new: _Point) -> None:
    """own += new - old, in an order that gives exactly `new` where `own` is `old`."""
    for index, spec in enumerate(own.layout.tensors):
        exact = np.int64 if not spec.floating else np.float64 if spec.dtype == "F64" else np.float32
        for part in parts_of(spec.size):
            now, before = own.read(index, part), old.weights.read(index, part)
            with np.errstate(invalid="ignore", over="ignore"):
                work = np.subtract(now, before, dtype=exact, casting="unsafe")
                if not np.isfinite(work).all():  # as in a mask of -inf
                    work[~np.isfinite(now) & ~np.isfinite(before)] = 0
                if spec.name in old.rest:
                    work -= old.rest[spec.name][part]
                if spec.name in new.rest:
                    work += new.rest[spec.name][part]
                head = new.weights.read(index, part)
                np.add(work, head, out=work, casting="unsafe")
                if spec.floating and not spec.parameter:
                    # A variance that fell both here and in the head must not fall below zero.
                    np.copyto(work, head, where=(work < 0) & (now >= 0) & (head >= 0))
                own.write(index, part, work.clip(0, 1) if spec.dtype == "BOOL" else work)


def _mapped(path: str | Path, mode: Any = "r") -> Bytes:
    return np.asarray(np.memmap(path, np.uint8, mode))
