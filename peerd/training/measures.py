"""Figures about a model and its process: held-out scores, per-tensor statistics and memory."""

import resource
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from peerd.api.reports import Metrics
from peerd.data.examples import Examples, Indices
from peerd.models.state import plain
from peerd.task.language import TextData
from peerd.task.schema import Task
from peerd.training.forward import forward
from peerd.training.objective import Tally, finite, guesses, score

MAX_CONFUSION_CLASSES = 100  # a larger matrix would swamp the status


class Validation(NamedTuple):
    metrics: Metrics
    confusion: list[list[int]] | None = None  # rows are true classes


@torch.no_grad()
def validate(
    task: Task,
    model: nn.Module,
    examples: Examples,
    held_out: Indices,
    abandoned: Callable[[], bool],
) -> Validation:
    """Score the model on held-out samples. Without any, or once abandoned, there is no figure."""
    data, size = task.data, task.training.batch_size
    classes = 0 if data is None or isinstance(data, TextData) else len(data.class_names)
    counts = (
        torch.zeros(classes**2, dtype=torch.int64) if classes <= MAX_CONFUSION_CLASSES else None
    )
    tally = Tally()
    model.eval()
    for start in range(0, len(held_out), size):
        if abandoned():
            return Validation({})
        batch = examples.batch(held_out[start : start + size])
        outputs, targets = forward(task, model, batch, examples.vocabulary)
        tally.add(Tally.of(score(outputs, targets), len(batch.targets)))
        if classes and counts is not None:
            cells = (targets * classes + guesses(outputs)).cpu()
            counts += torch.bincount(cells, minlength=classes**2)
    metrics = {f"validation_{name}": value for name, value in tally.metrics(task).items()}
    if not metrics or not classes or counts is None:
        return Validation(finite(metrics))
    return Validation(finite(metrics), counts.view(classes, classes).tolist())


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
