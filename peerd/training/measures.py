"""Figures about a model and its process: per-tensor statistics and memory."""

import resource
import sys

import torch
from torch import nn

from peerd.api.reports import Metrics, finite
from peerd.models.tensors import plain


def tensor_statistics(model: nn.Module) -> Metrics:
    """For each trained tensor, a summary of its weights and of its latest gradient."""
    metrics: Metrics = {}
    for name, parameter in model.named_parameters():
        if parameter.grad is None or not parameter.numel():
            continue
        for kind, tensor in (("weight", parameter), ("gradient", parameter.grad.to_dense())):
            values = plain(tensor).float()
            deviation, mean = torch.std_mean(values, correction=0)
            summary = {"mean": mean, "std": deviation, "norm": values.norm()}
            summary["max"] = values.abs().max()
            metrics |= {f"{kind}_{key}/{name}": value.item() for key, value in summary.items()}
    return finite(metrics)


def peak_memory(device: torch.device) -> Metrics:
    unit = 1 if sys.platform == "darwin" else 1024
    peak = {"peak_memory_bytes": float(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)}
    if device.type == "cuda":
        peak["peak_device_memory_bytes"] = torch.cuda.max_memory_allocated(device)
    return peak
