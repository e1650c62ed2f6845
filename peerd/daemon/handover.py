"""What a trainer hands in: messages on its socket, and the files that they name.

Reading those files is slow, and runs off the event loop.
"""

import asyncio
import errno
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from peerd.aggregation.codecs import wide
from peerd.aggregation.codecs.first import Setup, take_attached
from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.update import MAX_WEIGHT, NotFinite, Update, adds_only
from peerd.api.trainer_messages import Prepared, ToDaemon, ToTrainer, Trained
from peerd.errors import PeerdError, printable
from peerd.net.interface import MAX_MESSAGE_BYTES
from peerd.privacy.budget import PrivacyBudget
from peerd.protocol import messages
from peerd.weights.layout import ADAPTERS, ModelLayout
from peerd.weights.rest import read_rest
from peerd.weights.values import Bytes, Weights, describe

_decoder: msgspec.json.Decoder[ToDaemon] = msgspec.json.Decoder(ToDaemon)


class TrainerConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: ToTrainer) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode(message) + b"\n")

    async def messages(self) -> AsyncIterator[ToDaemon]:
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield _decoder.decode(line)
        except ConnectionError:
            return
        except (msgspec.DecodeError, ValueError) as error:
            raise PeerdError(
                f"The trainer sent a message that the daemon cannot read ({error});"
                " use the same version of peerd for both."
            ) from None

    def close(self) -> None:
        self._writer.close()


class Unfit(PeerdError):
    """The trainer's model cannot take part, and would not on another try."""


class OutOfDescriptors(PeerdError):
    """The daemon's trouble, which passes. The trainer is not refused, so it connects again."""


def read_layout(prepared: Prepared, head: Path | None = None) -> ModelLayout:
    """`head` is the newest round's file. A task that began without adapters' digests stays so."""
    with _reading(prepared.weights):
        frozen = prepared.frozen
        if prepared.adapters and (
            head is None or ADAPTERS in Weights(np.memmap(head, np.uint8, "r")).layout.frozen
        ):
            frozen = frozen | {ADAPTERS: prepared.adapters}
        data = np.memmap(prepared.weights, np.uint8, "r")
        parameters, count = set(prepared.parameters), len(prepared.statistics)
        layout = describe(data, parameters, frozen, count)
        if len(messages.encode(messages.HaveLayout(layout))) > MAX_MESSAGE_BYTES:
            raise ValueError("its tensors' names and shapes fill more than 1 MiB")
    return layout


def read_setup(prepared: Prepared, layout: ModelLayout, files: Mapping[str, Path]) -> Setup:
    """`files` are those attached to the task."""
    inherited, attached = files.get("statistics"), frozenset[int]()
    with _reading(prepared.weights):
        first = Weights(_load(prepared.weights), layout).canonical()
        if "weights" in files:
            data = np.memmap(files["weights"], np.uint8, "r")
            attached = take_attached(first, data)
        statistics, added = prepared.statistics, 0
        if inherited is not None:
            statistics = msgspec.json.decode(inherited.read_bytes(), type=list[float])
            if layout.statistics - len(statistics) == prepared.counted_classes:
                added = prepared.counted_classes
                statistics += prepared.statistics[len(statistics) :]
        if len(statistics) != layout.statistics:
            raise ValueError("the task came with statistics of other columns")
        if not all(abs(value) < wide.MAX_VALUE for value in statistics):
            raise ValueError("the sum of a column is too large")
    return Setup(first, first.digests()[1], statistics, inherited is not None, attached, added)


def read_update(
    trained: Trained, head: Weights, budget: PrivacyBudget, rest: str | None = None
) -> Update:
    """`rest` is the file that the trainer was told to add to the head."""
    if not 1 <= trained.samples <= MAX_WEIGHT:
        raise Unfit(f"An update needs 1 to {MAX_WEIGHT} samples; it came with {trained.samples}.")
    with _reading(trained.weights):
        if trained.sums:
            if len(trained.sums) != Derivatives.length(head.layout.size):
                raise ValueError("its derivatives are of another model")
            if not all(abs(value) < wide.MAX_VALUE for value in trained.sums):
                raise ValueError("its derivatives are too large to sum; check [data.scaling]")
            return Update(head, 1, (), sums=trained.sums)
        local = Weights(_load(trained.weights), head.layout)
        update = budget.prepare(head, local, trained.samples)
        if rest and adds_only(read_rest(np.memmap(rest, np.uint8, "r")), head, local):
            return replace(update, idle=True)
        return update


def _load(path: str) -> Bytes:
    return np.fromfile(path, np.uint8)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except NotFinite as error:
        raise Unfit(
            f"Tensor '{printable(str(error))}' became NaN or infinite, so the update was not"
            " contributed; lower the learning rate, or check the data."
        ) from None
    except (ValueError, msgspec.DecodeError) as error:
        raise Unfit(f"The trainer's model cannot be shared: {printable(str(error))}.") from None
    except (OSError, MemoryError) as error:
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
            raise OutOfDescriptors(f"The daemon could not open {path}: {error}.") from None
        raise PeerdError(f"{path} could not be read: {error or 'out of memory'}.") from None
