"""From a step's samples to a gradient. DP-SGD replaces this class and nothing else."""

import numpy as np
from torch import nn

from peerd.data.examples import Batch, Indices
from peerd.objectives.objective import Objective, Sums
from peerd.training.team import Team


class Gradients:
    """Gives the gradient of the mean loss over a step, however devices and batches divide it."""

    def __init__(
        self, objective: Objective, model: nn.Module, indices: Indices, team: Team
    ) -> None:
        self.objective, self.task, self.examples = objective, objective.task, objective.examples
        self.indices = indices  # the site's training samples
        self.team = team
        self.model = team.wrap(model)

    def draw(self, planned: Indices) -> Indices:
        """The samples of one step, given the next stretch of the shuffle."""
        return planned

    def backward(self, samples: Indices, augment: np.random.Generator, scale: float) -> Sums:
        """Leave `scale` times the gradient of the mean loss in each parameter's `grad`."""
        objective, batches = self.objective, self.batches(samples, augment)
        targets = [objective.targets(batch.labels) for batch in batches]
        # One mean over the whole step, so that a token weighs the same in every batch.
        (counted,) = self.team.total(sum(map(objective.count, targets)))
        factor = scale * self.team.size / max(counted, 1)
        sums = objective.sums()
        for batch, wanted in zip(batches, targets, strict=True):
            with self.team.backward_pass(self.model, last=batch is batches[-1]):
                outputs, scored = objective.forward(self.model, batch.inputs, wanted)
                (objective.score(sums, outputs, scored, len(wanted)) * factor).backward()
        sums.vector[:] = self.team.total(*sums.vector.tolist())
        return sums

    def weight(self, sums: Sums) -> int:
        """The weight of an update: the targets behind it, such as samples or tokens."""
        return max(1, int(sums["counted"]))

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
