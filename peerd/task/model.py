"""The task's [model] table for tables, images and a site's own models."""

from peerd.task.fields import Count, Fraction, Section


class MlpModel(Section, frozen=True, kw_only=True, tag="mlp", tag_field="kind"):
    hidden: list[Count] = [64, 32]
    dropout: Fraction = 0.0


class CnnModel(Section, frozen=True, kw_only=True, tag="cnn", tag_field="kind"):
    filters: list[Count] = [16, 32]
    hidden: list[Count] = [64]
    dropout: Fraction = 0.0


class MobileNetModel(Section, frozen=True, kw_only=True, tag="mobilenet", tag_field="kind"):
    dropout: Fraction = 0.0


class TimmModel(Section, frozen=True, kw_only=True, tag="timm", tag_field="kind"):
    name: str


class CustomModel(Section, frozen=True, kw_only=True, tag="custom", tag_field="kind"):
    factory: str  # package.module:function


class ExternalModel(Section, frozen=True, kw_only=True, tag="external", tag_field="kind"):
    """Each site runs its own script through `peerd.attach`."""
