"""`peerd.attach` under torchrun: rank 0 talks to the daemon and tells the others what it heard."""

import os
from collections.abc import Callable

import msgspec
import torch
from torch import distributed, nn

from peerd.errors import ConfigError, PeerdError
from peerd.models.tensors import as_bytes, shared_tensors

MAX_NEWS_BYTES = 8192
MAX_ERROR_CHARACTERS = 1000


class RankNews(msgspec.Struct):
    """What every rank must learn together. A wait is made of many of these, so none times out."""

    round: int | None = None  # of the weights that follow; absent while still waiting
    seed: int = 0
    finished: bool = False
    should_stop: bool = False
    error: str | None = None


class Ranks:
    def __init__(self) -> None:
        self._several = distributed.is_available() and distributed.is_initialized()
        if not self._several and os.environ.get("WORLD_SIZE", "1") != "1":
            raise ConfigError(
                "WORLD_SIZE says that this script is one of several processes; "
                "call torch.distributed.init_process_group() before peerd.attach()."
            )
        self.leading = not self._several or distributed.get_rank() == 0

    def agree(self, find_out: Callable[[], RankNews]) -> RankNews:
        """Run `find_out` on rank 0. Its answer, or its error, reaches every rank."""
        if not self.leading:
            news = self._broadcast(RankNews())
            if news.error is not None:
                raise PeerdError(news.error)
            return news
        try:
            news = find_out()
        except Exception as error:
            self._broadcast(RankNews(error=str(error)[:MAX_ERROR_CHARACTERS]))
            raise
        return self._broadcast(news)

    def share_weights(self, model: nn.Module) -> None:
        if self._several:
            broadcast_weights(model, collective_device())

    def _broadcast(self, news: RankNews) -> RankNews:
        if not self._several:
            return news
        padded = bytearray(msgspec.json.encode(news).ljust(MAX_NEWS_BYTES))
        data = torch.frombuffer(padded, dtype=torch.uint8).to(collective_device())
        distributed.broadcast(data, src=0)
        return msgspec.json.decode(data.cpu().numpy().tobytes(), type=RankNews)


def collective_device() -> torch.device:
    """The CPU if the group serves it. A bare init_process_group() serves only the accelerator."""
    kinds = [pair.partition(":")[0] for pair in distributed.get_backend_config().split(",")]
    return torch.device("cpu" if "cpu" in kinds else kinds[0])


def broadcast_weights(model: nn.Module, device: torch.device) -> None:
    """Give every rank the shared tensors of rank 0. Bytes pass for any type, on any backend."""
    for tensor in shared_tensors(model).values():
        if tensor.numel():
            data = as_bytes(tensor).to(device, copy=True)
            distributed.broadcast(data, src=0)
            tensor.copy_(data.view(tensor.dtype).view(tensor.shape))
