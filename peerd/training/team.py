"""The devices of one site that train together. This base class is a team of one."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from peerd.errors import ConfigError, printable
from peerd.protocol.door import Train


class Team:
    rank = 0
    size = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def begin(self, order: Train, model: nn.Module) -> None:
        """Set the whole team to work on an order, from the weights that the first device has."""

    def wrap(self, model: nn.Module) -> nn.Module:
        """The module to train through, so that backward() averages over the team."""
        return model

    def backward_pass(self, wrapped: nn.Module, *, last: bool) -> AbstractContextManager[None]:
        """Surrounds a batch; gradients are exchanged only after the last of a step."""
        return nullcontext()

    def total(self, *values: float) -> list[float]:
        """Each value summed over the team."""
        return list(values)

    def leaders(self, *values: float) -> list[float]:
        """The values as the first device has them."""
        return self.total(*(value if self.rank == 0 else 0.0 for value in values))


def choose_devices(setting: str | list[str]) -> list[torch.device]:
    """The devices that `worker.device` names, checked against this machine."""
    names = [setting] if isinstance(setting, str) else setting
    devices = [_choose_device(name) for name in names or ["auto"]]
    on_cuda = [device for device in devices if device.type == "cuda"]
    if on_cuda and len(set(on_cuda)) != len(devices):
        raise ConfigError(
            "worker.device in config.toml mixes kinds of device or repeats a GPU; "
            'list each GPU once, as in ["cuda:0", "cuda:1"].'
        )
    return devices


def _choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        return torch.device("cuda:0" if gpus and torch.cuda.is_available() else "cpu")
    chosen = "cuda:0" if name == "cuda" else name
    if chosen not in gpus:
        raise ConfigError(
            f"This machine has no device '{printable(name)}'; set worker.device in config.toml "
            f"to one of {', '.join(['auto', 'cpu', *gpus])}."
        )
    return torch.device(chosen)
