"""Several devices at one site, through DistributedDataParallel.

The worker leads, on the first device, and starts one follower for each of the others. Followers
get their orders through a socket of their own, so they exit when the worker does, however it ends.
They meet through a file and talk over loopback, so nothing listens beyond this machine.
"""

import os
import socket
import subprocess
import sys
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import cast

import msgspec
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from peerd.api.trainer_messages import Assignment, Failed, Train
from peerd.client.ranks import broadcast_weights
from peerd.client.trainer import SocketClosed, TrainerSocket
from peerd.store.files import make_folder
from peerd.training.failures import fail
from peerd.training.team import Team, choose_devices

# How long one device waits for another, which may be reading a large data set for the first time.
COLLECTIVE_TIMEOUT = timedelta(hours=1)
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class Devices(Team):
    """One process's place in a team of several. All of them make the same calls in one order."""

    def __init__(
        self, devices: list[torch.device], rank: int, meeting: Path, followers: list[TrainerSocket]
    ) -> None:
        super().__init__(devices[rank])
        self.rank, self.size, self._followers = rank, len(devices), followers
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = LOOPBACK
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        distributed.init_process_group(
            "nccl" if self.device.type == "cuda" else "gloo",
            store=distributed.FileStore(str(meeting), self.size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=self.size,
            timeout=COLLECTIVE_TIMEOUT,
        )

    def begin(self, order: Train, model: nn.Module) -> None:
        for follower in self._followers:
            with suppress(SocketClosed):  # the watcher reports it
                follower.send(order)
        self.share(model)

    def share(self, model: nn.Module) -> None:
        broadcast_weights(model, self.device)

    def wrap(self, model: nn.Module) -> nn.Module:
        # Layer drop leaves some parameters unused.
        return DistributedDataParallel(model, find_unused_parameters=True)

    def backward_pass(self, wrapped: nn.Module, *, last: bool) -> AbstractContextManager[None]:
        return nullcontext() if last else cast(DistributedDataParallel, wrapped).no_sync()

    def total(self, *values: float) -> list[float]:
        sums = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(sums)
        return sums.tolist()


def lead(daemon: TrainerSocket, assignment: Assignment, devices: list[torch.device]) -> Team:
    meeting = _meeting_place(assignment)
    meeting.unlink(missing_ok=True)
    followers = [_start_follower(daemon, assignment, rank) for rank in range(1, len(devices))]
    return Devices(devices, 0, meeting, followers)


def _meeting_place(assignment: Assignment) -> Path:
    return make_folder(Path(assignment.cache)) / "devices"


def _start_follower(daemon: TrainerSocket, assignment: Assignment, rank: int) -> TrainerSocket:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-m", "peerd.training.follower", str(rank)]
        subprocess.Popen(command, stdin=theirs.fileno())
    follower = TrainerSocket(ours)
    with suppress(SocketClosed):  # the watcher reports it
        follower.send(assignment)
    threading.Thread(target=_watch, args=(daemon, follower, rank), daemon=True).start()
    return follower


def _watch(daemon: TrainerSocket, follower: TrainerSocket, rank: int) -> None:
    """A follower speaks only to fail, and then the whole team stops."""
    failure = Failed(f"The process of device {rank + 1} died; check for lack of memory.", False)
    with suppress(SocketClosed):
        failure = msgspec.json.decode(follower.read_line(), type=Failed)
    fail(daemon, failure)


def join(rank: int, assignment: Assignment) -> Team:
    devices = choose_devices(assignment.config.worker.device)
    return Devices(devices, rank, _meeting_place(assignment), [])
