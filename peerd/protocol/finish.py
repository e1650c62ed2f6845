"""The one place that decides whether a task has finished."""

from peerd.aggregation.newton.fit import has_converged
from peerd.protocol.head import Head
from peerd.task.schema import Task
from peerd.weights.values import Weights


def is_finished(task: Task, head: Head | None, weights: Weights | None) -> bool:
    if head is None or weights is None:
        return False
    return head.round >= task.training.rounds or has_converged(weights.kept)
