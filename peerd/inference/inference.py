"""Run a model over data in order, one batch in memory at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from peerd.data.examples import Examples, Indices
from peerd.errors import PeerdError
from peerd.task.data import TableData
from peerd.task.schema import Task
from peerd.training.forward import run_model

TABLE_BATCH_ROWS = 512


def run_in_batches(
    model: nn.Module, task: Task, examples: Examples
) -> Iterator[tuple[Indices, Tensor, Tensor]]:
    """Indices, outputs and targets, on the CPU."""
    # Any other batch is as large as in training, which is known to fit in memory.
    size = TABLE_BATCH_ROWS if isinstance(task.data, TableData) else task.training.batch_size
    model.eval()
    for start in range(0, len(examples), size):
        indices = np.arange(start, min(start + size, len(examples)))
        inputs, targets = examples.batch(indices)
        with torch.no_grad():
            outputs = run_model(task, model, inputs, examples.vocabulary).float().cpu()
        # A class can be ruled out with a logit of -inf, so only the largest must be finite.
        if not outputs.reshape(len(indices), -1).amax(dim=1).isfinite().all():
            raise PeerdError(
                f"The model gives NaN or infinity at or after sample {examples.name(start)}; "
                "look there for extreme values, or use an earlier round."
            )
        yield indices, outputs, targets
