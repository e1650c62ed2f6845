"""The task's [privacy] table: differential privacy."""

from typing import Literal

from peerd.task.fields import Positive, Section


class Privacy(Section, frozen=True, kw_only=True):
    unit: Literal["site", "record"]
    radius: Positive
