"""The site has the last word: whether its [policy] lets it run a task, or talk to a member."""

from collections.abc import Sequence
from typing import NamedTuple

from peerd.config.settings import Policy
from peerd.errors import printable
from peerd.task.data import Labelled
from peerd.task.model import CustomModel, TimmModel
from peerd.task.schema import Task
from peerd.task.transformers import TunedModel


class TaskRefusal(NamedTuple):
    message: str
    remedy: str


def model_names(task: Task) -> list[str]:
    """The entries of `allowed_models` that admit the task's model, the narrowest first."""
    model = task.model
    if isinstance(model, CustomModel):
        return [model.factory]  # never the kind, which would let the owner name any function
    if isinstance(model, TunedModel) and model.pretrained:
        return [model.pretrained] if _reads_this_machine(task) else [model.pretrained, model.tag]
    return [f"timm/{model.name}", model.tag] if isinstance(model, TimmModel) else [model.tag]


def names_to_allow(task: Task) -> list[str]:
    """For a caller who chose the task, and so its code or its folder."""
    return model_names(task) + ([task.objective.factory] if task.objective else [])


def _reads_this_machine(task: Task) -> bool:
    """Whether the task names code or a folder here, which only the site may allow."""
    model = task.model
    if isinstance(model, TunedModel):
        return (model.pretrained or "").startswith("/")
    return isinstance(model, CustomModel)


def model_refusal(task: Task, allowed_models: Sequence[str] | None) -> str | None:
    """Why this site does not build the task's model, and how to change that."""
    refusal = _model_refusal(task, allowed_models)
    return refusal and f"{refusal.message} {refusal.remedy}"


def _model_refusal(task: Task, allowed_models: Sequence[str] | None) -> TaskRefusal | None:
    names = model_names(task)
    if allowed_models is None and not _reads_this_machine(task):
        return None
    if any(name in names for name in allowed_models or ()):
        return None
    name = printable(names[0])
    return TaskRefusal(
        f'The task needs the model "{name}", which this site does not allow.',
        f'If you trust it, add "{name}" to policy.allowed_models in config.toml '
        "and run `peerd reload`.",
    )


def objective_refusal(task: Task, allowed_models: Sequence[str] | None) -> TaskRefusal | None:
    if task.objective is None or task.objective.factory in (allowed_models or ()):
        return None
    name = f'"{printable(task.objective.factory)}"'
    # Once there is a list, it must name the model too.
    model = f' and "{printable(model_names(task)[0])}"' if allowed_models is None else ""
    return TaskRefusal(
        f"The task needs the objective {name}, which this site does not allow.",
        f"If you trust it, add {name}{model} to policy.allowed_models in config.toml "
        "and run `peerd reload`.",
    )


def task_refusal(task: Task, policy: Policy) -> TaskRefusal | None:
    """Why this site holds the task, if it does."""
    allowed = policy.allowed_models
    if refusal := objective_refusal(task, allowed) or _model_refusal(task, allowed):
        return refusal
    if task.scheme == "local":
        return None  # nothing leaves the site
    if policy.min_peers is not None and task.min_peers < policy.min_peers:
        return _floor(
            f"sets min_peers = {task.min_peers}, below this site's {policy.min_peers}", "min_peers"
        )
    if policy.secure_only and not task.secure:
        return _floor(
            f'sends updates unmasked (aggregation.kind = "{task.aggregation.kind}"), '
            "and this site allows secure aggregation only",
            "secure_only",
        )
    if not policy.pooled_figures and (task.study.pools or task.model.tag == "linear"):
        return _floor("pools figures of the sites' data, which this site refuses", "pooled_figures")
    if not policy.pooled_figures and task.counted_classes:
        return _floor(
            'pools the counts of its classes (training.class_weights = "balanced"), '
            "and this site refuses pooled figures",
            "pooled_figures",
        )
    if policy.max_epsilon is None:
        return None
    if task.privacy is None:
        return _floor("has no [privacy] table, and this site has a privacy budget", "max_epsilon")
    # Shared noise is only as good as the others' honesty, which is for the site to judge.
    if task.privacy.honest_members > (policy.min_peers or 1):
        return _floor(
            f"shares its noise among {task.privacy.honest_members} honest members, and this "
            f"site's budget counts on {policy.min_peers or 1}",
            "min_peers",
        )
    if columns := summed_columns(task):
        return _floor(
            f"sums exact statistics of {printable(', '.join(columns), 80)} instead of fixing them "
            "in [data.scaling], and this site has a privacy budget",
            "max_epsilon",
        )
    return None


def _floor(breach: str, key: str) -> TaskRefusal:
    return TaskRefusal(
        f"The task {breach}.",
        f"Ask the swarm's owner to publish a changed task, or change policy.{key} in "
        "config.toml and run `peerd reload`.",
    )


def summed_columns(task: Task) -> list[str]:
    """The columns whose exact statistics go into a sum, with no noise."""
    return task.data.summed if isinstance(task.data, Labelled) else []


def member_allowed(policy: Policy, fingerprint: str) -> bool:
    """Only whole fingerprints count: a key that matches a short one can be found by trying."""
    return policy.members is None or _digits(fingerprint) in map(_digits, policy.members)


def _digits(fingerprint: str) -> str:
    return fingerprint.replace("-", "").replace(" ", "").upper()
