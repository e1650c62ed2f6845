"""The task: everything that all sites agree on."""

from typing import Literal

from peerd.task.aggregation import Aggregation
from peerd.task.data import ImageData, TableData
from peerd.task.fields import Section
from peerd.task.language import GptModel, TextData
from peerd.task.model import (
    CnnModel,
    CustomModel,
    ExternalModel,
    MlpModel,
    MobileNetModel,
    TimmModel,
)
from peerd.task.privacy import Privacy
from peerd.task.training import Training

Data = TableData | ImageData | TextData
Model = MlpModel | CnnModel | MobileNetModel | TimmModel | CustomModel | ExternalModel | GptModel


class Task(Section, frozen=True, kw_only=True):
    name: str
    title: str = ""
    summary: str = ""
    data_description: str = ""
    scheme: Literal["decentralized", "federated", "local"] = "decentralized"
    data: Data | None = None  # absent for an external model
    model: Model
    training: Training
    aggregation: Aggregation = Aggregation()
    privacy: Privacy | None = None

    @property
    def min_peers(self) -> int:
        return 1 if self.scheme == "local" else self.aggregation.min_peers

    @property
    def secure(self) -> bool:
        """Whether updates travel under masks."""
        return self.scheme != "local" and self.aggregation.kind == "secure"
