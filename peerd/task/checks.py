"""Whether [training] and [aggregation] agree with the rest of the task."""

from collections.abc import Iterator, Set
from typing import Any

from peerd.membership.seats import MAX_ROSTER
from peerd.task.aggregation import Aggregation
from peerd.task.data import Labelled
from peerd.task.fields import Complaint, Section, unused
from peerd.task.model import ExternalModel
from peerd.task.schema import Task
from peerd.task.training import Training

FEWEST_PEERS = {"secure": 3, "mean": 2, "robust": 3}


def check(section: Section, task: Any, given: Set[str]) -> Iterator[Complaint]:
    if isinstance(section, Training):
        return _training(section, task, given)
    if isinstance(section, Aggregation):
        return _aggregation(section, task, given)
    return iter(())


def _training(training: Training, task: Task, given: Set[str]) -> Iterator[Complaint]:
    if isinstance(task.model, ExternalModel):
        yield from _only({"rounds"}, given, "with an external model, whose script trains it")
    bounds = [key for key in given if key in ("round_epochs", "round_steps", "round_seconds")]
    if len(bounds) > 1:
        yield bounds[1], f"and {bounds[0]} both set the length of a round; keep one"
    other = "betas" if training.optimizer == "sgd" else "momentum"
    yield from unused([other], given, f'with the optimizer "{training.optimizer}"')
    if (training.min_learning_rate or 0) > training.learning_rate:
        yield "min_learning_rate", f"is above learning_rate; set {training.learning_rate} or less"
    if isinstance(task.data, Labelled) and task.data.classes is None:
        yield from unused(["label_smoothing"], given, "on a task without classes")


def _aggregation(aggregation: Aggregation, task: Task, given: Set[str]) -> Iterator[Complaint]:
    if task.scheme == "local":
        # These values say what one site does anyway; any other would promise more.
        true = {"min_peers": aggregation.min_peers == 1, "kind": aggregation.kind == "mean"}
        read = {"outer", "max_update", *filter(true.get, true)}
        yield from _only(read, given, 'with scheme = "local"')
        return
    if task.scheme != "federated":
        yield from unused(["hub"], given, 'unless scheme is "federated"')
    elif not (aggregation.hub or "").strip():
        yield "hub", "is empty; give the name of the hub's seat"
    if aggregation.kind != "robust":
        yield from unused(["trim"], given, 'unless kind is "robust"')
    else:
        if aggregation.bits == 16:
            yield from unused(["bits"], given, 'with kind = "robust"')
        if aggregation.weights == "samples":
            yield from unused(
                ["weights"], given, 'with kind = "robust", which weighs sites equally'
            )
    if aggregation.min_peers < (fewest := FEWEST_PEERS[aggregation.kind]):
        if aggregation.min_peers == 1:
            instead = 'scheme = "local" for one site'
        else:
            instead = 'kind = "mean", which is not private, for two sites'
        needs = f'is too low for kind = "{aggregation.kind}"'
        yield "min_peers", f"{needs}; set {fewest} or more, or use {instead}"
    if aggregation.min_peers > MAX_ROSTER:
        yield "min_peers", f"is more than a round can hold; set {MAX_ROSTER} or less"


def _only(read: Set[str], given: Set[str], reason: str) -> Iterator[Complaint]:
    """Name all the unread keys at once, so that one edit is enough."""
    if unread := [key for key in given if key not in read]:
        others = f", and also {', '.join(unread[1:])}" if len(unread) > 1 else ""
        yield unread[0], f"has no effect {reason}; remove it{others}"
