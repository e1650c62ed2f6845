"""Keep trained weights with the classes, columns and scaling that they were trained with.

Shapes alone do not show a difference: two classes in the other order fit, and invert every answer.
"""

import json
from pathlib import Path

import msgspec
import numpy as np
from safetensors import safe_open

from peerd.data.scaling import Scaling
from peerd.errors import ConfigError, printable
from peerd.store import versions
from peerd.store.checkpoints import MODEL, StoredModel
from peerd.task.cells import cell_key
from peerd.task.data import Labelled, TableData
from peerd.task.parse import parse_task
from peerd.task.schema import Task

WEIGHT_FILES = (MODEL, "peerd.safetensors")
ORIGIN_KEY = "peerd.origin"
SCALING_TOLERANCE = 1e-3  # spreads; figures that are typed are rounded


class Origin(msgspec.Struct, frozen=True):
    """What weights were trained with. An export has it in their header, so copies keep it."""

    task_text: str
    statistics: list[float]
    characters: str | None  # the file of a tokenizer that was made from the owner's text


def origin_of(stored: StoredModel) -> Origin:
    made = _meaning(stored.task)["tokenizer"]
    characters = stored.files["tokenizer"].read_bytes().decode() if made else None
    return Origin(stored.task_text, stored.statistics, characters)


def origin_metadata(stored: StoredModel) -> dict[str, str]:
    return {ORIGIN_KEY: msgspec.json.encode(origin_of(stored)).decode()}


def exported_with(weights: Path) -> Origin | None:
    """From the export or saved version that the file lies in, or else from its header."""
    if weights.name in WEIGHT_FILES and (weights.parent / versions.MANIFEST).is_file():
        return origin_of(versions.read_folder(weights.parent).stored)
    with safe_open(weights, "numpy") as file:
        text = (file.metadata() or {}).get(ORIGIN_KEY)
    try:
        return None if text is None else msgspec.json.decode(text, type=Origin)
    except msgspec.DecodeError:
        raise ConfigError(f"The header of {weights} is damaged; copy the file again.") from None


def inherited_files(task: Task, known: Origin, origin: str, remedy: str) -> dict[str, bytes]:
    """What `task` needs besides the weights. Refuses one that misreads them."""
    earlier = parse_task(known.task_text, f"the task of {origin}")
    if task.data is None or earlier.data is None:
        return {}

    def refusal(key: str, fix: str = "keep it as it was, in the same order") -> ConfigError:
        return ConfigError(f"The task has another {key} than {origin}; {fix}, or {remedy}.")

    if _named_outputs(task) != _named_outputs(earlier):
        raise refusal("objective.outputs")
    before, now = _meaning(earlier), _meaning(task)
    if key := next((key for key in before if before[key] != now[key]), None):
        raise refusal(f"data.{key}")
    if known.characters:  # made anew from other text, it would number the characters otherwise
        return {"tokenizer": known.characters.encode()}
    if not isinstance(task.data, Labelled) or not isinstance(earlier.data, Labelled):
        return {}
    scaling, summed = Scaling(earlier.data), earlier.data.summed
    scaling.use(earlier.split_statistics(known.statistics)[0])
    statistics: list[float] = []
    for column, was, *scale in zip(
        task.data.scaled, earlier.data.scaled, scaling.centres, scaling.spreads, strict=True
    ):
        fixed = task.data.scaling.get(column)
        if fixed is None and was in summed:
            statistics += known.statistics[3 * summed.index(was) :][:3]
        elif fixed is None or not np.allclose(fixed, scale, 0, SCALING_TOLERANCE * scale[1]):
            entry = f'"{printable(column)}" = [{scale[0]:.12g}, {scale[1]:.6g}]'
            raise refusal("data.scaling", f"write {entry} there")
    return {"statistics": json.dumps(statistics).encode()} if statistics else {}


def _named_outputs(task: Task) -> tuple[str, ...]:
    return task.objective.outputs if task.objective else ()


def _meaning(task: Task) -> dict[str, object]:
    """By the key that sets it, all that says what the model's inputs and outputs stand for."""
    data = task.data
    keys = ("time", "event", "labels", "channels", "window", "spacing", "dates", "codes", "numeric")
    meaning = {"kind": data and data.tag} | {key: getattr(data, key, None) for key in keys}
    groups = getattr(data, "class_values", {}).values()
    listed = data.categorical if isinstance(data, TableData) else {}
    return meaning | {
        "tokenizer": getattr(data, "tokenizer", None) == "characters",
        "label": data.label if isinstance(data, TableData) else None,
        # A class may be renamed, or gain a spelling.
        "classes": [cell_key(values[0]) for values in groups],
        "structures": list(getattr(data, "structure_values", {}).items()),
        "categorical": [(name, list(map(cell_key, values))) for name, values in listed.items()],
    }
