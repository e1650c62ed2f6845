"""Predictions for unlabelled data, and their CSV form."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from peerd.errors import printable
from peerd.training.evaluation import Evaluator

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
# Also after a semicolon, at which a spreadsheet splits the line where commas are decimal marks.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


class Prediction(NamedTuple):
    sample: str  # its line or its file
    value: str | float  # a class, or a number in the label's units
    probabilities: dict[str, float]  # by class; empty for regression


def predict(evaluator: Evaluator) -> Iterator[Prediction]:
    objective, examples = evaluator.objective, evaluator.examples
    for part, batch in evaluator.batches(np.arange(len(examples))):
        predicted = objective.predict(evaluator.outputs(part, batch.inputs))
        for index, (value, row) in zip(part.tolist(), predicted, strict=True):
            probabilities = dict(zip(objective.classes, row, strict=True))
            yield Prediction(examples.name(index), value, probabilities)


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
