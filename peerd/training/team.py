"""The devices of one site that train together. This base class is a team of one."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import nn

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.api.trainer_messages import Train
from peerd.errors import ConfigError, printable
from peerd.training.failures import first_line, is_mismatch, mismatch_error

PCI_DRIVERS = Path("/sys/bus/pci/drivers")  # visible also where a sandbox hides the devices


class Team:
    rank = 0
    size = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def begin(self, order: Train, model: nn.Module) -> None:
        """Set the whole team to work on an order, from the weights that the first device has."""

    def share(self, model: nn.Module) -> None:
        """Give every device the weights of the first."""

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


def log_problem(problem: Problem) -> None:
    logging.getLogger("peerd").warning("%s %s", problem.message, problem.remedy)


def choose_devices(
    setting: str | list[str], warn: Callable[[Problem], None] = log_problem
) -> list[torch.device]:
    """The devices that `worker.device` names, checked against this machine."""
    names = [setting] if isinstance(setting, str) else setting
    devices = [_best(warn) if name == "auto" else _named(name) for name in names or ["auto"]]
    on_cuda = [device for device in devices if device.type == "cuda"]
    if on_cuda and len(set(on_cuda)) != len(devices):
        raise ConfigError(
            "worker.device in config.toml mixes kinds of device or repeats a GPU; "
            'list each GPU once, as in ["cuda:0", "cuda:1"].'
        )
    return devices


def check_gpu(device: torch.device) -> None:
    """PyTorch lists a GPU that it has no code for, and fails only at the first kernel."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if is_mismatch(error):
            raise mismatch_error(error) from error
        raise


def _best(warn: Callable[[Problem], None]) -> torch.device:
    """The first GPU if it works. Otherwise the CPU, with a warning if a GPU is left idle."""
    if torch.cuda.device_count() and torch.cuda.is_available():
        try:
            check_gpu(gpu := torch.device("cuda:0"))
            return gpu
        except ConfigError as error:
            cause = f"this PyTorch cannot run on the GPU ({first_line(error.__cause__ or error)})"
            fix = "Install a PyTorch and a driver that support the GPU"
    elif not _has_gpu():
        return torch.device("cpu")
    elif torch.backends.cuda.is_built():
        cause = "PyTorch cannot reach this machine's GPU"
        fix = "Check the driver and, for a service, run `sudo peerd service install --gpu`"
    else:
        cause = "this PyTorch was built without support for this machine's GPU"
        fix = "Install a PyTorch with CUDA"
    remedy = f'{fix}; or set worker.device = "cpu" in config.toml. Then restart peerd.'
    warn(kinds.GPU_UNUSED(cause=cause, advice=remedy))
    return torch.device("cpu")


def _has_gpu() -> bool:
    """Many processors hold a small AMD GPU, so those count only with a PyTorch for ROCm."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # hidden on purpose
        return False
    driver = PCI_DRIVERS / ("amdgpu" if torch.version.hip else "nvidia")
    return bool(torch.cuda.device_count()) or any(driver.glob("*:*"))


def _named(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    chosen = "cuda:0" if name == "cuda" else name
    if chosen not in gpus:
        raise ConfigError(
            f"This machine has no device '{printable(name)}'; set worker.device in config.toml "
            f"to one of {', '.join(['auto', 'cpu', *gpus])}."
        )
    return torch.device(chosen)
