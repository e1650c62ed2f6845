"""The one place that decides which objective a task has."""

from peerd.data.examples import Examples
from peerd.objectives.classes import Classification
from peerd.objectives.custom import NamedOutputs, WithOwnLoss
from peerd.objectives.labels import SeveralLabels
from peerd.objectives.next_token import NextToken
from peerd.objectives.objective import Objective
from peerd.objectives.regression import Regression
from peerd.objectives.segmentation import Segmentation
from peerd.objectives.survival import Survival
from peerd.task.schema import Task

# The first that applies is chosen, so a special case stands before the general one.
OBJECTIVES: list[type[Objective]] = [
    NamedOutputs,
    NextToken,
    Segmentation,
    Classification,
    SeveralLabels,
    Regression,
    Survival,
]


def objective_for(task: Task, examples: Examples | None = None) -> Objective:
    """For a task with data. Without `examples` it serves to build and export a model."""
    kind = next(kind for kind in OBJECTIVES if kind.applies(task))
    if task.objective is not None:
        kind = type(kind.__name__, (WithOwnLoss, kind), {})
    return kind(task, Examples() if examples is None else examples)
