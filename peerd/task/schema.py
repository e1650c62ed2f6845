"""The task: everything that all sites agree on."""

from collections.abc import Iterator, Sequence, Set
from typing import Annotated, Any, Literal

from msgspec import Meta

from peerd.task.aggregation import Aggregation
from peerd.task.data import ImageData, Labelled, TableData
from peerd.task.fields import Complaint, Section, one_of, unused
from peerd.task.language import GptModel, TextData
from peerd.task.linear import LinearModel
from peerd.task.model import (
    CnnModel,
    CustomModel,
    ExternalModel,
    MlpModel,
    MobileNetModel,
    TimmModel,
)
from peerd.task.objective import OwnObjective
from peerd.task.privacy import Privacy
from peerd.task.segmentation import SegmentationData, UnetModel
from peerd.task.study import Study
from peerd.task.training import Training
from peerd.task.transformers import TransformersModel

MAX_NAME_CHARACTERS = 100

Data = TableData | ImageData | SegmentationData | TextData
Model = (
    MlpModel
    | LinearModel
    | CnnModel
    | MobileNetModel
    | TimmModel
    | UnetModel
    | CustomModel
    | ExternalModel
    | GptModel
    | TransformersModel
)

FITTING_MODELS: dict[str, tuple[str, ...]] = {
    "table": ("mlp", "linear", "transformers", "custom"),
    "image": ("cnn", "mobilenet", "timm", "mlp", "custom"),
    "segmentation": ("unet", "custom"),
    "text": ("gpt", "transformers", "custom"),
}


class Task(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARACTERS)]
    title: str = ""
    summary: str = ""
    data_description: str = ""
    scheme: Literal["decentralized", "federated", "local"] = "decentralized"
    data: Data | None = None  # absent for an external model
    model: Model
    objective: OwnObjective | None = None
    training: Training
    aggregation: Aggregation = Aggregation()
    privacy: Privacy | None = None
    study: Study = Study()

    @property
    def min_peers(self) -> int:
        return 1 if self.scheme == "local" else self.aggregation.min_peers

    @property
    def secure(self) -> bool:
        """Whether updates travel under masks."""
        return self.scheme != "local" and self.aggregation.kind == "secure"

    @property
    def counted_classes(self) -> int:
        """How many counts end the task's statistics: each class's, or each label's no and yes."""
        if self.training.class_weights != "balanced":
            return 0
        assert isinstance(self.data, Labelled)
        return len(self.data.class_names) or 2 * len(self.data.targets)

    def split_statistics(self, statistics: Sequence[float]) -> tuple[list[float], list[float]]:
        """The sums that scale the columns, and the counts that balance the classes."""
        end = len(statistics) - self.counted_classes
        return list(statistics[:end]), list(statistics[end:])

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        unjoined = self.name.replace("\u200c", "").replace("\u200d", "")  # as in Persian or emoji
        if not unjoined.strip() or not unjoined.isprintable():
            yield "name", "must be visible text on one line; rewrite it"
        if isinstance(self.model, ExternalModel):
            yield from unused(
                ["data"], given, "with an external model, whose script reads the data"
            )
        elif self.data is None:
            yield "data", 'is missing; add a [data] table with kind = "table", "image" or "text"'
        elif self.model.tag not in (fitting := FITTING_MODELS[self.data.tag]):
            own = [kind for kind, models in FITTING_MODELS.items() if self.model.tag in models]
            fix = f"use {one_of(fitting)}, or data.kind = {one_of(own)}"
            yield "model.kind", f"does not fit {self.data.tag} data; {fix}"
        if self.scheme == "federated" and self.aggregation.hub is None:
            yield "scheme", 'needs a hub; name its seat, as in hub = "owner" under [aggregation]'
