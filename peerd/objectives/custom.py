"""A site's own objective: the public base class, and how it takes the place of a built-in loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from peerd.config.factories import call_factory, describe_failure
from peerd.config.policy import objective_refusal
from peerd.data.examples import Examples
from peerd.errors import ConfigError
from peerd.objectives.objective import Figures, Loss, Objective, Ranked, Sums
from peerd.task.objective import OwnObjective
from peerd.task.schema import Task


class CustomObjective(ABC):
    """Subclass this, and name the class as `factory` under the task's [objective].

    Both methods get a batch: the model's float32 outputs and the targets, on one device. The
    constructor gets `objective.arguments` as keywords. Keep no state: it is neither stored nor
    shared.
    """

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each sample, of the shape (B,)."""

    def scores(self, outputs: Tensor, targets: Tensor) -> Mapping[str, Tensor]:
        """For each name in `objective.scores`, one value for each sample. peerd takes the mean."""
        return {}


class NamedOutputs(Objective):
    """Numbers that only a site's own loss gives a meaning. Targets stay as they were read."""

    expected = "one number for each name in objective.outputs"
    column_prefix = ""

    def __init__(self, task: Task, examples: Examples) -> None:
        super().__init__(task, examples)
        assert task.objective is not None
        self._names = task.objective.outputs
        self.shape, (self.predicted, *self.classes) = (len(self._names),), self._names

    @classmethod
    def applies(cls, task: Task) -> bool:
        return task.objective is not None and bool(task.objective.outputs)

    def targets(self, labels: Tensor) -> Tensor:
        return labels.long() if getattr(self.task.data, "classes", None) else labels.float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        raise NotImplementedError  # `WithOwnLoss` always stands in front

    def predict(self, outputs: Tensor) -> Iterable[tuple[str | float, Sequence[float]]]:
        return ((first, others) for first, *others in outputs.tolist())

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        return {"kind": "named", "names": self._names}


class WithOwnLoss(Objective):
    """Stands in front of another kind, whose outputs, figures and predictions it keeps."""

    _own: CustomObjective

    def __init__(self, task: Task, examples: Examples) -> None:
        super().__init__(task, examples)
        assert task.objective is not None
        self._spec: OwnObjective = task.objective
        # Last of all sums, where `peerd.study.headlines` finds them.
        self.details = {**self.details, "own_scores": (len(self._spec.scores),)}
        self.headlines = (*self.headlines, *self._spec.scores)

    def load_code(self, allowed: Sequence[str] | None) -> None:
        if refusal := objective_refusal(self.task, allowed):
            raise ConfigError(" ".join(refusal))
        spec = self._spec
        self._own = call_factory("objective", spec.factory, spec.arguments)
        if not isinstance(self._own, CustomObjective):
            raise self._fault(f"gave a {type(self._own).__name__}; subclass peerd.CustomObjective")

    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        losses = self._checked("loss", self._call(self._own.loss, outputs, targets), targets)
        if outputs.requires_grad and not losses.requires_grad:
            raise self._fault("gave a loss without a gradient; compute it from the outputs")
        return Loss(losses.sum(), losses.sum())

    def record_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One record at a time, since the site's loss might compare those of a batch."""
        records = zip(outputs.split(1), targets.split(1), strict=True)
        return torch.stack([self.loss(*record).minimised for record in records]).sum()

    def add_details(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        super().add_details(sums, outputs, targets)
        scores = self._call(self._own.scores, outputs, targets) if self._spec.scores else {}
        for place, name in enumerate(self._spec.scores):
            values = scores.get(name) if isinstance(scores, Mapping) else None
            values = self._checked(f"score {name}", values, targets)
            sums["own_scores"][place] += values.double().sum().item()

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        means = (sums["own_scores"] / sums["samples"]).tolist()
        return super().finish(sums, ranked) | dict(zip(self._spec.scores, means, strict=True))

    def _call(self, method: Callable[..., Any], outputs: Tensor, targets: Tensor) -> Any:
        try:
            return method(outputs.float(), targets)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise self._fault(f"{describe_failure(error)}; correct it") from error

    def _checked(self, what: str, values: object, targets: Tensor) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != (len(targets),):
            found = f"the shape {list(values.shape)}" if isinstance(values, Tensor) else "no tensor"
            raise self._fault(
                f"gave {found} as its {what}; give one value for each of the {len(targets)} samples"
            )
        return values.float()

    def _fault(self, sentence: str) -> ConfigError:
        return ConfigError(f"The task's objective.factory {self._spec.factory} {sentence}.")
