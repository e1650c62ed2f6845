"""GPUs that are simulated at PyTorch's public functions, with the texts of its real errors."""

import pytest
import torch
from torch import distributed

from peerd.client.ranks import collective_device
from peerd.errors import ConfigError
from peerd.training import team
from peerd.training.failures import explain
from peerd.training.service import build_trainer
from peerd.training.team import Team, choose_devices
from tests.support.sites import ScriptedDaemon, table_task

CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
TOO_OLD = (
    "CUDA error: no kernel image is available for execution on the device\n"
    "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def machine(*, driver=None, built=True, listed=0, available=False, error=None):
        def ones(*size, device):
            if error:
                raise RuntimeError(error)
            return torch.full(size, 1.0)

        if driver:
            (tmp_path / driver / "0000:01:00.0").mkdir(parents=True)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(team, "PCI_DRIVERS", tmp_path)
        monkeypatch.setattr(torch.version, "hip", None)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: listed)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch, "ones", ones)

    return machine


@pytest.mark.parametrize(
    ("gpu", "said"),
    [
        ({"listed": 1, "available": True, "error": TOO_OLD}, "no kernel image"),
        ({"listed": 1}, "cannot reach"),
        ({"driver": "nvidia"}, "cannot reach"),
        ({"driver": "nvidia", "built": False}, "built without"),
    ],
    ids=["too old", "no nvidia_uvm", "hidden by the sandbox", "a PyTorch for CPUs"],
)
def test_a_fall_back_to_the_cpu_is_reported(machine, gpu, said):
    machine(**gpu)
    problems = []
    assert choose_devices("cpu", problems.append) == [CPU] and not problems
    assert choose_devices("auto", problems.append) == [CPU]
    (problem,) = problems
    assert problem.code == "gpu_unused" and said in problem.message


@pytest.mark.parametrize(
    ("gpu", "chosen"),
    [({}, CPU), ({"driver": "amdgpu"}, CPU), ({"listed": 1, "available": True}, GPU)],
)
def test_the_best_device_that_there_is_gets_no_warning(machine, gpu, chosen):
    machine(**gpu)
    problems = []
    assert choose_devices("auto", problems.append) == [chosen] and not problems


def test_a_busy_gpu_is_waited_for(machine):
    machine(listed=1, available=True, error="CUDA error: CUDA-capable device(s) is/are busy")
    with pytest.raises(RuntimeError) as caught:
        choose_devices("auto")
    assert not explain(caught.value).permanent


def test_a_named_gpu_that_is_too_old_fails_for_good_before_training(machine, tmp_path):
    machine(listed=1, available=True, error=TOO_OLD)
    with ScriptedDaemon(tmp_path, table_task()) as daemon, pytest.raises(ConfigError) as caught:
        build_trainer(daemon.assignment, Team(*choose_devices("cuda")))
    failure = explain(caught.value)
    assert failure.permanent and "no kernel image" in failure.message


@pytest.mark.parametrize(
    ("text", "permanent"),
    [
        (TOO_OLD, True),
        ("HIP error: invalid device function", True),
        ("cuDNN error: CUDNN_STATUS_ARCH_MISMATCH", True),
        ("The NVIDIA driver on your system is too old (found version 11040).", True),
        ("CUDA error: device-side assert triggered", True),
        ("CUDA error: unspecified launch failure" + TOO_OLD[TOO_OLD.index("\n") :], False),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", False),
        ("HIP error: unspecified launch failure", False),
        ("miopenStatusInternalError", False),
    ],
)
def test_only_device_faults_that_can_pass_restart_the_worker(text, permanent):
    assert explain(RuntimeError(text)).permanent == permanent


@pytest.mark.parametrize(
    ("backend", "kind"), [(None, "cuda"), ("gloo", "cpu"), ("cuda:gloo,cpu:gloo", "cpu")]
)
def test_ranks_talk_on_a_device_that_their_group_serves(monkeypatch, tmp_path, backend, kind):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("torch._C._get_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setitem(distributed.Backend.default_device_backend_map, "cuda", "gloo")
    meeting = (tmp_path / "meeting").as_uri()
    distributed.init_process_group(backend, init_method=meeting, rank=0, world_size=1)
    try:
        assert collective_device().type == kind
        if backend is None:
            with pytest.raises(RuntimeError, match="device type cpu"):
                distributed.broadcast(torch.zeros(1), src=0)
    finally:
        distributed.destroy_process_group()
