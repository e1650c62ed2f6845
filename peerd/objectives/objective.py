"""The interface of an objective, and the one path by which peerd calls a model."""
# ruff: noqa: RUF012, B027 (a kind replaces these defaults, and may leave a method empty)

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from peerd.api.reports import Metrics
from peerd.data.examples import Examples, Indices
from peerd.errors import ConfigError
from peerd.privacy.small_cells import is_small
from peerd.task.schema import Task

Figures = dict[str, Any]  # a figure that the data does not define is None
Shapes = Mapping[str, tuple[int, ...]]


class Sums:
    """Named sums in one vector. The vectors of batches, devices or sites add up to the whole's."""

    def __init__(self, shapes: Shapes) -> None:
        layout = np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])
        named = np.zeros(1, layout)
        self._named, self.vector = named[0], named.view(np.float64)

    def __getitem__(self, name: str) -> Any:
        """A float, or an array that can be changed in place."""
        value = self._named[name]
        return value if value.ndim else float(value)

    def __setitem__(self, name: str, value: Any) -> None:
        self._named[name] = value


class Loss(NamedTuple):
    """Both are summed over the targets."""

    reported: Tensor
    minimised: Tensor  # with what only training adds, such as label smoothing


class Ranked(NamedTuple):
    """Samples kept for figures that go by order, such as AUROC, and so are not sums."""

    scores: NDArray[np.float32]
    targets: NDArray[Any]


class Objective(ABC):
    """What a model's outputs mean, and how they are trained, scored, shown and exported.

    Training, private training, `evaluate`, `predict` and `export` know a kind of task only through
    this class. An objective holds no results: they go into `Sums`, which `metrics` and `finish`
    turn into figures, so a figure does not depend on how the samples were divided.
    """

    shape: tuple[int, ...] = ()  # of one sample's outputs
    expected = "one value for each sample"  # the same in words, for a model that gives another
    classes: Sequence[str] = ()  # the names of the probabilities that `predict` gives
    running: Shapes = {}  # the sums that `add_running` keeps, at every step of training too
    details: Shapes = {}  # the sums that `add_details` keeps, of held-out samples only
    counts: Sequence[str] = ()  # the details that count samples, and so are pooled in 32 bits
    not_pooled: Collection[str] = ()  # the details that `finish_pooled` can do without
    headlines: Sequence[str] = ("samples", "loss")  # the figures that a terminal shows
    listed: Mapping[str, str] = {}  # those that it shows as tables, each with its first heading
    compared_by, higher_is_better = "loss", False  # the figure that says which model is better
    no_predictions = ""  # why `predict` refuses the task, if it does
    predicted = "prediction"  # the heading of what `predict` gives
    column_prefix = "p_"  # of the headings that it gives to `classes`
    prediction_folder = ""  # where `predict` writes by default, if its predictions are files
    compares_samples = False  # if so, the sums of batches do not add up, and all are scored at once
    class_weights: NDArray[np.float64] | None = None  # of the loss that is minimised, and no other

    def __init__(self, task: Task, examples: Examples) -> None:
        self.task, self.examples = task, examples

    @classmethod
    @abstractmethod
    def applies(cls, task: Task) -> bool:
        """Whether the task is of this kind."""

    def load_code(self, allowed: Sequence[str] | None) -> None:
        """Before `loss`: import what the task names, if the site's `allowed_models` lists it."""

    # Targets and outputs

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """A batch's labels, as they were read, in the form that `loss` takes."""

    def count(self, targets: Tensor) -> int:
        """How many targets the loss is a sum over."""
        return len(targets)

    def outputs(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """(B, *shape), on the model's device."""
        return self.shaped(self.call(model, inputs), (inputs.shape[0], *self.shape))

    def forward(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs in the task's precision, and the targets that match them."""
        device, precision = next(model.parameters()).device, self.task.training.precision
        half = torch.float16 if precision == "float16" else torch.bfloat16
        with torch.autocast(device.type, half, enabled=precision != "float32"):
            return self.scored_outputs(model, inputs, targets.to(device))

    def scored_outputs(
        self, model: nn.Module, inputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A kind may leave out the outputs and targets that do not count."""
        return self.outputs(model, inputs), targets

    def call(self, model: nn.Module, inputs: Tensor, *more: Tensor) -> Tensor:
        first = next(model.parameters(), inputs)
        alike = inputs.is_floating_point() and first.is_floating_point()
        outputs = model(inputs.to(first.device, first.dtype if alike else None), *more)
        if not isinstance(outputs, Tensor):
            raise ConfigError(
                f"The model returned a {type(outputs).__name__}; make its forward return a tensor."
            )
        return outputs

    def shaped(self, outputs: Tensor, shape: Sequence[int]) -> Tensor:
        """Sizes of one do not count: a model that ends in squeeze() drops a batch of one."""
        if [size for size in outputs.shape if size != 1] != [size for size in shape if size != 1]:
            raise ConfigError(
                f"The model returned the shape {list(outputs.shape)} where {list(shape)} is "
                f"needed; make it return {self.expected}."
            )
        return outputs.reshape(shape)

    # Loss

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Loss:
        """In float32, whatever the precision of the outputs."""

    def class_counts(self, labels: NDArray[Any]) -> list[float]:
        """For "balanced" weights: a site's terms, from the labels of its training samples."""
        raise NotImplementedError

    def balance(self, counts: Sequence[float]) -> None:
        """Set `class_weights` by the sum of all sites' terms."""
        raise NotImplementedError

    def record_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The sum of each record's own loss, which must depend on no other record, for DP-SGD."""
        return self.loss(outputs, targets).minimised

    # Metrics

    def sums(self, *, detailed: bool = False) -> Sums:
        """All zero. Their layout depends on the task alone, so it is the same at every site."""
        common = {"samples": (), "counted": (), "loss": ()}
        return Sums({**common, **self.running, **(self.details if detailed else {})})

    def score(self, sums: Sums, outputs: Tensor, targets: Tensor, samples: int) -> Tensor:
        """Add a batch to `sums`, and return the loss to minimise."""
        loss = self.loss(outputs, targets)
        sums["samples"] += samples
        sums["counted"] += self.count(targets)
        sums["loss"] += loss.reported.item()
        self.add_running(sums, outputs.detach(), targets)
        return loss.minimised

    def add_running(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        """Add a batch to the sums that `running` names."""

    def add_details(self, sums: Sums, outputs: Tensor, targets: Tensor) -> None:
        """Add a batch to the sums that `details` names."""

    def rank_scores(self, outputs: Tensor) -> Tensor | None:
        """What to keep of each sample in `Ranked`, if the kind has such figures."""
        return None

    def metrics(self, sums: Sums) -> Metrics:
        """What events report, from the running sums of at least one target."""
        return {"loss": sums["loss"] / sums["counted"], "samples": sums["samples"]}

    def pace(self, sums: Sums, seconds: float, seen: int) -> Metrics:
        """The speed of training. `seen` counts the targets since the task began."""
        return {"samples_per_second": sums["samples"] / seconds}

    def finish(self, sums: Sums, ranked: Ranked | None = None) -> Figures:
        """What `peerd evaluate` reports, from the detailed sums of at least one target."""
        metrics = self.metrics(sums)
        figures = {"samples": int(sums["samples"]), "loss": metrics["loss"]}
        return figures | {"accuracy": metrics.get("accuracy")}

    def finish_pooled(self, sums: Sums, min_cell: int) -> Figures:
        """What a study may publish of all sites' sums. By default, the headlines.

        A whole number is taken for a count of samples, and hidden if it or the rest is small.
        """
        figures, samples = self.finish(sums), round(sums["samples"])

        def tells(value: object) -> bool:
            return isinstance(value, int) and is_small(min(value, samples - value), min_cell)

        return {key: None if tells(figures[key]) else figures[key] for key in self.headlines}

    # Predictions and exports

    def predict(self, outputs: Tensor) -> Iterable[tuple[str | float, Sequence[float]]]:
        """For each sample its class or number, and the probability of each of `classes`."""
        return ((value, ()) for value in outputs.tolist())

    def predict_files(
        self, outputs: Tensor, part: Indices, folder: Path
    ) -> Iterable[tuple[str | float, Sequence[float]]]:
        """In place of `predict`, with a `prediction_folder`: write each file, and give its path."""
        raise NotImplementedError

    def describe_output(self, scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
        """How preprocessing.json says to read the outputs, given each column's scale."""
        return {"kind": "raw"}

    def export_files(self) -> dict[str, Any]:
        """Further JSON files of an export, by name."""
        return {}


def balanced(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Weights that give each class along the last axis the same total, and average 1 a sample.

    A class that nobody had weighs 1, in case a site that joins later has it.
    """
    counts = np.rint(counts)
    each = counts.sum(-1, keepdims=True) / np.maximum((counts > 0).sum(-1, keepdims=True), 1)
    return np.where(counts > 0, each / np.maximum(counts, 1), 1.0)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
