"""Predict from a table with the model in this folder, with no peerd installed.

    python predict.py TABLE.csv > predictions.csv

The table is UTF-8 CSV with commas, a header, decimal points and dates like 2024-03-01.
"""

import csv
import json
import math
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from peerd.task.cells import Cell, code_key, fold, heading_key, key_among, split_codes

HERE = Path(__file__).parent
NORM_EPSILON = 1e-5


class Inputs:
    """Turns a row, by its `heading_key`s, into the features that preprocessing.json lists."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._features = settings, settings["features"]
        self._values: dict[str, list[Cell]] = {feature["column"]: [] for feature in self._features}
        for feature in self._features:
            if feature["kind"] == "equals":
                self._values[feature["column"]].append(feature["value"])

    def of(self, row: dict[str, str]) -> list[float]:
        read = {column: self._read(column, row) for column in self._values}
        features: list[float] = []
        for feature in self._features:
            value = read[feature["column"]]
            if feature["kind"] == "missing" or value is None:
                features.append(feature["kind"] == "missing" and value is None)
            elif feature["kind"] == "equals":
                features.append(value == feature["value"])
            else:
                features.append((value - feature["centre"]) / feature["spread"])
        return features

    def _read(self, column: str, row: dict[str, str]) -> Any:
        """A number, one of the column's listed values, or None if it is missing."""
        settings = self._settings
        if flag := settings.get("codes", {}).get("columns", {}).get(column):
            stem, star, _ = code_key(flag["code"]).partition("*")
            codes = map(code_key, split_codes(row[heading_key(flag["column"])]))
            return "yes" if any((c[: len(stem)] if star else c) == stem for c in codes) else "no"
        cell, values = row[heading_key(column)], self._values[column]
        key = key_among(values)
        marks = [*settings["missing"], *settings["missing_by_column"].get(column, ())]
        if listed := [value for value in values if key(value) == key(cell)]:
            return listed[0]
        if key(cell) in map(key, marks):
            return None
        if column in settings.get("dates", {}).get("columns", ()):
            moment = datetime.fromisoformat(cell.strip())
            since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
            return 1970 + since / timedelta(days=365.2425)
        if not values and math.isfinite(number := float(_as_digit(cell))):
            return number
        if listed := [v for v in values if key(_as_digit(str(v))) == key(_as_digit(cell))]:
            return listed[0]
        raise ValueError(f"{cell!r} is no value of {column!r}")


def _as_digit(cell: str) -> str:
    return {"true": "1", "false": "0"}.get(fold(cell), cell)


def run_model(kind: str, inputs: NDArray[Any]) -> NDArray[Any]:
    """(rows, outputs)."""
    if kind not in ("linear", "mlp"):  # a site's own model, whose code an export does not hold
        import onnxruntime

        session = onnxruntime.InferenceSession(HERE / "model.onnx")
        return np.reshape(session.run(None, {"inputs": inputs})[0], (len(inputs), -1))
    tensors = load_file(HERE / "model.safetensors")
    if kind == "linear":  # the intercept, if there is one, stands last
        weights, width = tensors["coefficients"], inputs.shape[1]
        return np.asarray(inputs @ weights[:width, None] + weights[width:].sum())
    for place, layer in enumerate(sorted({int(name.split(".")[0]) for name in tensors})):
        weight, bias = tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]
        if weight.ndim == 2:
            inputs = (np.maximum(inputs, 0) if place else inputs) @ weight.T + bias
        else:  # BatchNorm keeps its figures, and LayerNorm takes each row's own
            mean = tensors.get(f"{layer}.running_mean", inputs.mean(1, keepdims=True))
            variance = tensors.get(f"{layer}.running_var", inputs.var(1, keepdims=True))
            inputs = (inputs - mean) / np.sqrt(variance + NORM_EPSILON) * weight + bias
    return inputs


def predictions(output: dict[str, Any], outputs: NDArray[Any]) -> tuple[list[str], list[Any]]:
    """The headings and the rows."""
    if output["kind"] == "logits":
        names = list(output["classes"])
        if outputs.shape[1] == 1:  # the log-odds of the second class
            outputs = np.hstack([np.zeros_like(outputs), outputs])
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        rows = [[names[each.argmax()], *(each / each.sum())] for each in odds]
        return ["prediction", *(f"p_{name}" for name in names)], rows
    if output["kind"] == "labels":
        names, chances = output["labels"], np.exp(-np.logaddexp(0, -outputs))
        found = ["|".join(np.compress(each > 0, names)) for each in outputs]
        rows = [[first, *each] for first, each in zip(found, chances, strict=True)]
        return ["prediction", *(f"p_{name}" for name in names)], rows
    if output["kind"] == "named":
        return output["names"], outputs.tolist()
    if output["kind"] == "scaled":
        return ["prediction"], (
            outputs.astype(float) * output["spread"] + output["centre"]
        ).tolist()
    return [output["kind"]] * outputs.shape[1], outputs.tolist()


def main(table: str) -> None:
    settings = json.loads((HERE / "preprocessing.json").read_text("utf-8"))
    inputs, lines, rows = Inputs(settings), [], []
    with open(table, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        try:
            headings = list(map(heading_key, next(reader, [])))
            for cells in filter(any, reader):
                rows.append(inputs.of(dict(zip(headings, cells, strict=True))))
                lines.append(reader.line_num)
        except KeyError as error:
            sys.exit(f"{table} has no column {error}.")
        except ValueError as error:
            sys.exit(f"{table}, line {reader.line_num}: {error}.")
    if not rows:
        sys.exit(f"{table} has no rows.")
    outputs = run_model(settings["model"], np.array(rows, np.float32))
    headings, results = predictions(settings["output"], outputs)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for first, cells in zip(["sample", *lines], [headings, *results], strict=True):
        # A spreadsheet would run a name that starts like a formula.
        writer.writerow(
            [first, *(f"'{c}" if isinstance(c, str) and c[:1] in [*"=+-@"] else c for c in cells)]
        )


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
