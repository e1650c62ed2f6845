"""Predictions for unlabelled data, and their CSV form."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from torch import nn

from peerd.data.examples import Examples
from peerd.errors import printable
from peerd.inference.inference import run_in_batches
from peerd.task.schema import Task

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
# Also after a semicolon, at which a spreadsheet splits the line where commas are decimal marks.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


class Prediction(NamedTuple):
    sample: str  # its line or its file
    value: str | float  # a class, or a number in the label's units
    probabilities: dict[str, float]  # by class; empty for regression


def predict(model: nn.Module, task: Task, examples: Examples) -> Iterator[Prediction]:
    classes: Sequence[str] = getattr(task.data, "class_names", ())
    for indices, outputs, _ in run_in_batches(model, task, examples):
        samples = map(examples.name, indices.tolist())
        if not classes:
            values = examples.unscale(outputs.double().flatten()).tolist()
            for sample, value in zip(samples, values, strict=True):
                yield Prediction(sample, value, {})
            continue
        guesses, rows = outputs.argmax(dim=1).tolist(), outputs.softmax(dim=1).tolist()
        for sample, guess, row in zip(samples, guesses, rows, strict=True):
            yield Prediction(sample, classes[guess], dict(zip(classes, row, strict=True)))


def inert(text: str) -> str:
    """Text that a spreadsheet or a terminal shows and does not run."""
    if _NUMBER.fullmatch(text):
        return text
    return _FORMULA_START.sub(r"\1'", printable(text, len(text)))


def write_csv(predictions: Iterable[Prediction], classes: Sequence[str], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["sample", "prediction", *(inert(f"p_{name}") for name in classes)])
    for sample, value, probabilities in predictions:
        shown = inert(value) if isinstance(value, str) else f"{value:.10g}"
        writer.writerow([inert(sample), shown, *(f"{p:.6g}" for p in probabilities.values())])
