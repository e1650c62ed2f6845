"""The task's [model] table for a regression that is fitted exactly, and the terms that it has."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any, Literal, Self

from peerd.task.data import TableData
from peerd.task.fields import Complaint, NonNegative, Section
from peerd.task.inputs import TableInput, inputs_of

MAX_INPUTS = 500  # each step sums a matrix of this side

Family = Literal["logistic", "linear", "cox"]
FAMILIES: dict[str, Family] = {"class": "logistic", "number": "linear", "time": "cox"}
EXACT = 'with a "linear" model, which is fitted exactly'


class LinearModel(Section, frozen=True, kw_only=True, tag="linear", tag_field="kind"):
    penalty: NonNegative = 0.0  # half of this, times the squared coefficients, joins the mean loss

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if task.privacy is not None:
            yield "kind", "sums exact figures, which [privacy] does not cover; remove one of them"
        if not isinstance(data := task.data, TableData) or not data.targets:
            return
        instead = 'use kind = "mlp" with hidden = []'
        if len(data.class_names) > 2:
            yield "kind", f"tells two classes apart; group the classes into two, or {instead}"
        if data.targets[0].kind not in FAMILIES:
            yield "kind", f"fits one outcome; name one label, or {instead}"
        if data.width > MAX_INPUTS:
            yield (
                "kind",
                f"takes {MAX_INPUTS} inputs, and the columns give {data.width:,} with their "
                f"categories and missing flags; name fewer, or {instead}",
            )


@dataclass(frozen=True)
class Design:
    """There is a coefficient for each input, and then one for the intercept, except in Cox's."""

    family: Family
    inputs: list[TableInput]
    penalty: float

    @classmethod
    def of(cls, task: Any) -> Self:
        return cls(FAMILIES[task.data.targets[0].kind], inputs_of(task.data), task.model.penalty)

    @property
    def has_intercept(self) -> bool:
        return self.family != "cox"

    @property
    def size(self) -> int:
        return len(self.inputs) + self.has_intercept

    @property
    def penalised(self) -> list[bool]:
        return [at < len(self.inputs) for at in range(self.size)]

    @property
    def order(self) -> list[int]:
        """Of collinear terms, the last in this order is left out: so a missing flag goes first."""
        inputs = sorted(range(len(self.inputs)), key=lambda at: self.inputs[at].kind == "missing")
        return [*range(len(inputs), self.size), *inputs]

    @property
    def categories(self) -> list[list[int]]:
        """The places of each categorical column's values."""
        places: dict[str, list[int]] = {}
        for at, each in enumerate(self.inputs):
            if each.kind == "equals":
                places.setdefault(each.column, []).append(at)
        return list(places.values())
