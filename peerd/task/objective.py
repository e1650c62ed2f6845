"""The task's [objective] table: a loss that each site has installed as code of its own."""

from collections.abc import Iterator, Set
from typing import Annotated, Any

from msgspec import Meta, field

from peerd.task.data import Labelled
from peerd.task.fields import Complaint, Section
from peerd.task.linear import EXACT, LinearModel
from peerd.task.model import Arguments, FactoryName

Name = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,39}\Z")]
Names = Annotated[tuple[Name, ...], Meta(max_length=100)]

# What `evaluate`, `predict` and the report already use.
TAKEN_NAMES = frozenset(
    {"sample", "samples", "skipped", "round", "model_digest", "sites", "local", "loss", "accuracy"}
    | {"auroc", "auroc_interval", "auroc_samples", "auprc", "classes", "labels", "confusion"}
    | {"positive", "thresholds", "calibration", "rmse", "mae", "r2", "events", "concordance"}
)


class OwnObjective(Section, frozen=True, kw_only=True):
    """The names are the task's, so that predicting, exporting and reporting need no code."""

    factory: FactoryName  # package.module:Class
    arguments: Arguments = field(default_factory=dict)
    outputs: Names = ()  # in place of the outputs that the data's own kind of task has
    scores: Names = ()

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if not isinstance(task.data, Labelled):
            yield "", 'is for data of the kind "table" or "image"; remove it'
        if isinstance(task.model, LinearModel):
            yield "", f'has no effect {EXACT}; use kind = "mlp" with hidden = []'
        for key in ("class_weights", "label_smoothing"):
            if getattr(task.training, key):
                yield "", f"replaces the loss that training.{key} changes; remove that setting"
        for key, names in (("outputs", self.outputs), ("scores", self.scores)):
            if len(set(names)) < len(names):
                yield key, "lists a name twice; remove one"
            if taken := sorted(TAKEN_NAMES.intersection(names)):
                yield key, f'lists "{taken[0]}", which peerd uses itself; choose another name'
