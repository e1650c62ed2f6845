"""`peerd.attach` under torchrun: rank 0 talks to the daemon and tells the others what it heard."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import msgspec
import torch
from torch import Tensor, distributed, nn

from peerd.client.waiting import WaitTimeout
from peerd.errors import ConfigError, PeerdError, printable
from peerd.models.tensors import as_bytes, shared_tensors

T = TypeVar("T")

_ERRORS = (WaitTimeout, ConfigError, PeerdError)  # the first that fits is raised on every rank


class Ranks:
    def __init__(self) -> None:
        self.several = distributed.is_available() and distributed.is_initialized()
        if not self.several and os.environ.get("WORLD_SIZE", "1") != "1":
            raise ConfigError(
                "WORLD_SIZE says that this script is one of several processes; "
                "call torch.distributed.init_process_group() before peerd.attach()."
            )
        self.leading = not self.several or distributed.get_rank() == 0

    def agree(self, find_out: Callable[[], T], kind: Any = None) -> T:
        """Run `find_out` on rank 0. Its answer, of type `kind`, or its error reaches every rank.

        A long wait is made of many of these, so that no collective times out.
        """
        if not self.several:
            return find_out()
        if not self.leading:
            error, answer = msgspec.msgpack.decode(self._broadcast(b""))
            if error is not None:
                raise _ERRORS[error](answer)
            return cast(T, msgspec.convert(answer, kind))
        try:
            found = find_out()
        except Exception as error:
            code = next((i for i, known in enumerate(_ERRORS) if isinstance(error, known)), -1)
            self._broadcast(msgspec.msgpack.encode((code, str(error))))
            raise
        self._broadcast(msgspec.msgpack.encode((None, found)))
        return found

    def _broadcast(self, message: bytes) -> bytes:
        device = collective_device()
        size = torch.tensor([len(message)], device=device)
        with ranks_alive():
            distributed.broadcast(size, src=0)
            buffer = bytearray(message if self.leading else int(size))
            data = torch.frombuffer(buffer, dtype=torch.uint8).to(device)
            distributed.broadcast(data, src=0)
        return data.cpu().numpy().tobytes()


@contextmanager
def ranks_alive() -> Iterator[None]:
    """Around collectives, which fail once another rank has gone."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise PeerdError(
            "Another process of this site has ended or does not answer "
            f"({printable(str(error), 200)}); see its output, then start them all again."
        ) from None


def collective_device() -> torch.device:
    """The CPU if the group serves it. A bare init_process_group() serves only the accelerator."""
    kinds = [pair.partition(":")[0] for pair in distributed.get_backend_config().split(",")]
    return torch.device("cpu" if "cpu" in kinds else kinds[0])


def broadcast_weights(model: nn.Module, device: torch.device) -> None:
    """Give every rank the shared tensors of rank 0."""
    for tensor in shared_tensors(model).values():
        broadcast_tensor(tensor, device)


def broadcast_tensor(tensor: Tensor, device: torch.device) -> None:
    """Bytes pass for any type, on any backend."""
    if tensor.numel():
        data = as_bytes(tensor).to(device, copy=True)
        distributed.broadcast(data, src=0)
        tensor.copy_(data.view(tensor.dtype).view(tensor.shape))
