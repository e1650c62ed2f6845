"""Run a model over data in order, one batch in memory at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from peerd.data.examples import Examples, Indices
from peerd.errors import PeerdError
from peerd.task.data import TableData
from peerd.task.schema import Task

TABLE_BATCH_ROWS = 512


def run_in_batches(
    model: nn.Module, task: Task, examples: Examples
) -> Iterator[tuple[Indices, Tensor, Tensor]]:
    """Indices, outputs and targets, on the CPU."""
    # Any other batch is as large as in training, which is known to fit in memory.
    size = TABLE_BATCH_ROWS if isinstance(task.data, TableData) else task.training.batch_size
    weights = next(model.eval().parameters(), torch.empty(0))
    for start in range(0, len(examples), size):
        indices = np.arange(start, min(start + size, len(examples)))
        inputs, targets = examples.batch(indices)
        dtype = weights.dtype if inputs.is_floating_point() else None
        with torch.no_grad():
            outputs = model(inputs.to(weights.device, dtype)).float().cpu()
        if len(indices) == 1 and outputs.dim() < targets.dim() + (not targets.is_floating_point()):
            outputs = outputs[None]  # a model that ends in squeeze() drops a batch of one
        # A class can be ruled out with a logit of -inf, so only the largest must be finite.
        if not outputs.reshape(len(indices), -1).amax(dim=1).isfinite().all():
            raise PeerdError(
                f"The model gives NaN or infinity at or after sample {examples.name(start)}; "
                "look there for extreme values, or use an earlier round."
            )
        yield indices, outputs, targets
