"""The one place that calls a model: for training, private training, scores and exports alike."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from peerd.data.examples import IGNORED, Batch
from peerd.errors import ConfigError, printable
from peerd.task.language import GptModel, TextData
from peerd.task.schema import Task


def run_model(
    task: Task, model: nn.Module, inputs: Tensor, vocabulary: int = 0, wanted: Tensor | None = None
) -> Tensor:
    """Logits (B, classes) or (B, T, vocab), or values (B,), on the model's device.

    A text model must cover `vocabulary` tokens. With the mask `wanted`, the built-in GPT gives
    only the logits (N, vocab) of those places.
    """
    first = next(model.parameters(), inputs)
    alike = inputs.is_floating_point() and first.is_floating_point()
    inputs = inputs.to(first.device, first.dtype if alike else None)
    try:
        outputs = model(inputs) if wanted is None else model(inputs, wanted)
    except IndexError as error:
        if not vocabulary:
            raise
        raise ConfigError(
            f"The model cannot read this text ({printable(str(error))}); make it read "
            f"{inputs.shape[1]} positions, and the tokenizer's {vocabulary} tokens with its "
            "special ones."
        ) from None
    if not isinstance(outputs, Tensor):
        raise ConfigError(
            f"The model returned a {type(outputs).__name__}; make its forward return a tensor."
        )
    if wanted is not None:
        return outputs
    if not isinstance(task.data, TextData):
        if classes := len(getattr(task.data, "class_names", ())):
            return _shaped(outputs, (inputs.shape[0], classes), "one logit for each class")
        return _shaped(outputs, (inputs.shape[0],), "one value for each sample")
    logits = outputs.shape[-1] if outputs.dim() else 1
    outputs = _shaped(outputs, (*inputs.shape, logits), "one row of logits for each token")
    if logits < vocabulary:  # special tokens are rare, so it would fail only much later
        raise ConfigError(
            f"The model gives {logits} logits for a token, and the tokenizer has "
            f"{vocabulary} with its special ones; make the model read and predict them all."
        )
    return outputs


def forward(task: Task, model: nn.Module, batch: Batch, vocabulary: int) -> tuple[Tensor, Tensor]:
    """A batch's outputs in the task's precision, and the targets that match them."""
    device = next(model.parameters()).device
    targets, precision = batch.targets.to(device), task.training.precision
    half = torch.float16 if precision == "float16" else torch.bfloat16
    with torch.autocast(device.type, half, enabled=precision != "float32"):
        if isinstance(task.model, GptModel) and not (wanted := targets != IGNORED).all():
            # Logits cost most, so skip the unscored.
            return run_model(task, model, batch.inputs, vocabulary, wanted), targets[wanted]
        return run_model(task, model, batch.inputs, vocabulary), targets


def _shaped(outputs: Tensor, shape: Sequence[int], wish: str) -> Tensor:
    """Dimensions of size one do not count: a model that ends in squeeze() drops a batch of one."""
    if [size for size in outputs.shape if size != 1] != [size for size in shape if size != 1]:
        raise ConfigError(
            f"The model returned the shape {list(outputs.shape)} where {list(shape)} is needed; "
            f"make it return {wish}."
        )
    return outputs.reshape(shape)
