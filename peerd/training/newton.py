"""A site's part in fitting a linear model: it adds up derivatives, and moves no weight itself."""

import time
from collections.abc import Callable, Iterator

import torch

from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.newton.fit import advance
from peerd.api.reports import Event
from peerd.data.tables.examples import TableExamples
from peerd.models.linear import LinearPredictor
from peerd.task.linear import Design, LinearModel
from peerd.task.schema import Task
from peerd.training.likelihoods import Rows, derivatives
from peerd.training.trainer import Trainer, Work


class NewtonTrainer(Trainer):
    model: LinearPredictor

    def train_round(
        self, base: int, salt: int = 0, hurried: Callable[[], bool] = lambda: False
    ) -> Iterator[Event]:
        """One pass over all the rows, since a part of them would give another fit."""
        assert isinstance(self.examples, TableExamples)
        began, objective = time.perf_counter(), self.objective
        rows = Rows(Design.of(self.task), self.examples, self.indices)
        scores = rows.scores(self.model.coefficients)
        self.sums = derivatives(rows, scores).numbers()
        self.work = work = Work(objective.sums(), steps=1)
        targets = objective.targets(rows.labels())
        objective.score(work.sums, self.model.outputs(scores), targets, len(scores))
        work.seconds = time.perf_counter() - began
        self.position.steps += 1
        self.position.seconds += work.seconds
        step = self.position.steps
        yield Event(
            kind="batch", round=base + 1, step=step, progress=1.0, metrics=self.metrics(work)
        )

    def train_alone(self, stopped: Callable[[], bool] = lambda: False) -> Iterator[Event]:
        design, coefficients, fit = Design.of(self.task), self.model.coefficients.detach(), None
        coefficients.zero_()
        for event in super().train_alone(stopped):
            if event.kind == "batch":
                totals = Derivatives.read(self.sums, design.size)
                fit, point = advance(design, fit, coefficients.cpu().numpy().copy(), totals)
                coefficients.copy_(torch.from_numpy(point))
                self.kept = fit.tensors()
            yield event
            if event.kind == "round" and fit and fit.finished:
                return


def trainer_for(task: Task) -> type[Trainer]:
    return NewtonTrainer if isinstance(task.model, LinearModel) else Trainer
