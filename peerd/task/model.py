"""The task's [model] table for tables, images and a site's own models."""

from collections.abc import Iterator, Set
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from peerd.task.fields import Complaint, Fraction, Section, unused

MAX_LAYERS = 32
MAX_LAYER_WIDTH = 4096  # units or filters

Widths = Annotated[
    list[Annotated[int, Meta(ge=1, le=MAX_LAYER_WIDTH)]], Meta(max_length=MAX_LAYERS)
]
# Batch statistics mix samples, which DP-SGD forbids, and differ widely between skewed sites.
Norm = Literal["batch", "group", "none"]
# No colon or slash: timm would read those as a hub repository or a local folder.
TimmName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,199}\Z")]
FactoryName = Annotated[str, Meta(pattern=r"\A\w+(\.\w+)*:\w+\Z")]
Arguments = dict[str, str | int | float | bool | list[int]]
Pattern = Annotated[str, Meta(min_length=1, max_length=200)]


class NetworkModel(Section, frozen=True, kw_only=True):
    """A model that is trained by gradients."""

    local: Annotated[tuple[Pattern, ...], Meta(max_length=64)] = ()  # tensors that stay at a site


class MlpModel(NetworkModel, frozen=True, kw_only=True, tag="mlp", tag_field="kind"):
    hidden: Widths = field(default_factory=lambda: [64, 32])
    norm: Norm = "none"
    dropout: Fraction = 0.0

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if not self.hidden:
            yield from unused(("norm", "dropout"), given, "without hidden layers")


class CnnModel(NetworkModel, frozen=True, kw_only=True, tag="cnn", tag_field="kind"):
    filters: Widths = field(default_factory=lambda: [16, 32])  # each halves the image
    kernel: Literal[3, 5, 7] = 3
    hidden: Widths = field(default_factory=lambda: [64])
    norm: Norm = "none"
    dropout: Fraction = 0.0

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if not self.filters:
            yield "filters", 'is empty; list at least one, or use kind = "mlp"'
        if size := getattr(task.data, "size", None):
            most = min(size).bit_length() - 1
            if len(self.filters) > most:
                yield "filters", f"halves the image too often; list at most {most} filters"


class MobileNetModel(NetworkModel, frozen=True, kw_only=True, tag="mobilenet", tag_field="kind"):
    version: Literal[1, 2] = 2
    width: Annotated[float, Meta(ge=0.1, le=4)] = 1.0
    norm: Norm = "batch"
    dropout: Fraction = 0.0


class TimmModel(NetworkModel, frozen=True, kw_only=True, tag="timm", tag_field="kind"):
    name: TimmName
    pretrained: bool = True
    freeze: bool = False  # train and send only the classifier

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if self.freeze and not self.pretrained:
            yield "freeze", "would keep random weights; remove it or set pretrained = true"


class CustomModel(NetworkModel, frozen=True, kw_only=True, tag="custom", tag_field="kind"):
    factory: FactoryName  # package.module:function
    arguments: Arguments = field(default_factory=dict)


class ExternalModel(NetworkModel, frozen=True, kw_only=True, tag="external", tag_field="kind"):
    """Each site runs its own script through `peerd.attach`."""

    settings: dict[str, Any] = field(default_factory=dict)  # for the scripts; peerd reads none

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if self.local:
            fix = "attach only the module that is shared, and store the rest as `state`"
            yield "local", f"needs a model that peerd builds; in a script, {fix}"
