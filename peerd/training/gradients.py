"""From a step's samples to a gradient. DP-SGD replaces this class and nothing else."""

import numpy as np
from torch import nn

from peerd.data.examples import Batch, Examples, Indices
from peerd.task.schema import Task
from peerd.training.forward import forward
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
                outputs, targets = forward(self.task, self.model, batch, self.examples.vocabulary)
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
