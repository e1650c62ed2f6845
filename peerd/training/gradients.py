"""From a step's samples to a gradient. DP-SGD replaces this class and nothing else."""

import numpy as np
import torch
from torch import Tensor, nn

from peerd.data.examples import IGNORED, Batch, Examples, Indices
from peerd.errors import ConfigError
from peerd.task.language import GptModel
from peerd.task.schema import Task
from peerd.training.objective import Tally, count_targets, score
from peerd.training.team import Team


class Gradients:
    def __init__(
        self, task: Task, model: nn.Module, examples: Examples, indices: Indices, team: Team
    ) -> None:
        self.task = task
        self.examples = examples
        self.indices = indices  # the site's training samples
        self.team = team
        self.model = team.wrap(model)

    def draw(self, planned: Indices) -> Indices:
        """The samples of one step, given the next stretch of the shuffle."""
        return planned

    def backward(self, samples: Indices, augment: np.random.Generator, scale: float) -> Tally:
        """Leave `scale` times the gradient of the mean loss in each parameter's `grad`."""
        batches = self.batches(samples, augment)
        # One mean over the whole step, so that a token weighs the same in every batch.
        (counted,) = self.team.total(sum(count_targets(batch.targets) for batch in batches))
        factor = scale * self.team.size / max(counted, 1)
        tally = Tally()
        for batch in batches:
            with self.team.backward_pass(self.model, last=batch is batches[-1]):
                outputs, targets = forward(self.task, self.model, batch)
                self._check_vocabulary(outputs)
                scored = score(outputs, targets, self.task.training.label_smoothing)
                (scored.objective * factor).backward()
            tally.add(Tally.of(scored, len(batch.targets)))
        return Tally(*self.team.total(tally.loss, tally.correct, tally.counted, tally.samples))

    def weight(self, steps: int, tally: Tally) -> int:
        """The weight of an update: the samples behind it or, for text, the tokens."""
        return max(1, int(tally.counted))

    def cost(self, steps: int) -> list[float]:
        """The Renyi divergence that so many steps spend at each order; empty without privacy."""
        return []

    def batches(self, samples: Indices, augment: np.random.Generator) -> list[Batch]:
        """This device's share of a step, cut into batches of even size."""
        share = samples[self.team.rank :: self.team.size]
        size = -(-self.task.training.batch_size // self.team.size)
        count = -(-len(share) // size)
        if size > 1:  # BatchNorm cannot train on a batch of one
            count = min(count, len(share) // 2)
        parts = np.array_split(share, count) if count > 1 else [share]
        return [self.examples.batch(part, augment) for part in parts]

    def _check_vocabulary(self, outputs: Tensor) -> None:
        """Special tokens are rare, so a model that lacks them would fail only much later."""
        needed = self.examples.vocabulary
        if needed and isinstance(outputs, Tensor) and outputs.shape[-1] < needed:
            raise ConfigError(
                f"The model gives {outputs.shape[-1]} logits for a token, and the tokenizer has "
                f"{needed} with its special ones; make the model read and predict them all."
            )


def forward(task: Task, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """Outputs (B, classes), (B, T, vocab), (N, vocab) or (B,), and the targets that match them."""
    first = next(model.parameters())
    alike = batch.inputs.is_floating_point() and first.is_floating_point()
    inputs = batch.inputs.to(first.device, first.dtype if alike else None)
    targets = batch.targets.to(first.device)
    precision = task.training.precision
    half = torch.float16 if precision == "float16" else torch.bfloat16
    with torch.autocast(first.device.type, half, enabled=precision != "float32"):
        if isinstance(task.model, GptModel) and not (wanted := targets != IGNORED).all():
            return model(inputs, wanted), targets[wanted]  # logits cost most, so skip the unscored
        outputs = model(inputs)
    classes = len(getattr(task.data, "class_names", ()))
    if classes and isinstance(outputs, Tensor) and outputs.shape[1:] != (classes,):
        raise ConfigError(
            f"The model returned the shape {list(outputs.shape)} for {len(inputs)} samples of "
            f"{classes} classes; make it return one logit for each class."
        )
    return outputs, targets
