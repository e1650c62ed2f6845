"""The kinds of model that transformers also opens: how each is built, exported and described."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import nn

from peerd.data.examples import Site
from peerd.task.schema import Task


class PublishedKind(NamedTuple):
    build: Callable[..., nn.Module]  # (task, site, *, pretrained)
    # (model, task, site, folder, merge) -> the files that peerd needs to open the export, by role
    export: Callable[[nn.Module, Task, Site, Path, bool], dict[str, Path]]
    usage: Callable[[Task], str]  # for the model card
    has_onnx: bool


def _gpt() -> PublishedKind:
    from peerd.models.gpt import build, export

    return PublishedKind(build.build_gpt, export.export_gpt, export.usage, has_onnx=True)


def _transformers() -> PublishedKind:
    from peerd.models.transformers import build, export

    return PublishedKind(
        build.build_transformers, export.export_transformers, export.usage, has_onnx=False
    )


# Functions, so that only a task which needs them imports the tokenizers.
KINDS = {"gpt": _gpt, "transformers": _transformers}


def published_kind(task: Task) -> PublishedKind | None:
    return KINDS[task.model.tag]() if task.model.tag in KINDS else None
