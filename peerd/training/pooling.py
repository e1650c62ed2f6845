"""This site's terms of the task's pooled figures, which the daemon adds to a secure sum."""

from collections.abc import Iterator

from peerd.api.trainer_messages import Tallied, Train
from peerd.objectives.objective import Sums
from peerd.study.cohort_terms import cohort_terms
from peerd.study.scores import score_terms
from peerd.training.trainer import Trainer


class Pooling:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._described = trainer, False

    def tallies(self, order: Train, sums: Sums | None) -> Iterator[Tallied]:
        """`sums` are the scores of the order's head, unless scoring it was given up."""
        trainer, study = self._trainer, self._trainer.task.study
        holds_out = len(trainer.held_out) > 0
        if study.describe and not self._described:
            self._described = True
            totals = cohort_terms(trainer.task, trainer.examples, trainer.validation)
            yield Tallied(totals=totals, holds_out=holds_out)
        if study.evaluate and sums is not None:
            totals = score_terms(trainer.objective, sums)
            yield Tallied(totals=totals, holds_out=holds_out, ticket=order.ticket)
