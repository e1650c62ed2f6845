"""Which samples a site trains on and which it scores: a split of its data, or a second file."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from peerd.data.examples import Examples, Indices, Site
from peerd.data.files import problem
from peerd.data.open import open_examples, part_to_score
from peerd.data.splits import NO_GROUP, key_of
from peerd.task.schema import Task


class Parts(NamedTuple):
    training: Examples
    trained: Indices  # of `training`
    validation: Examples  # the same object as `training`, unless the site has a file for it
    held_out: Indices  # of `validation`


def open_parts(task: Task, path: Path, site: Site) -> Parts:
    training = _open(task, path, site)
    if site.evaluator:
        everything = np.arange(len(training))
        return Parts(training, everything, training, everything)
    if site.validation is None:
        share = getattr(task.data, "validation_split", 0)
        trained, held_out = training.split(share, site.cache and site.cache / _memory_name(task))
        return Parts(training, trained, training, held_out)
    scored = part_to_score(task, site.validation)
    if scored.resolve() == path.resolve():
        raise problem(scored, "is both the training and the validation data; give another file")
    validation = _open(task, scored, site)
    if training.groups is not None and validation.groups is not None:
        shared = np.intersect1d(training.groups, validation.groups)
        if count := np.count_nonzero(shared != NO_GROUP):
            sentence = f"shares {count:,} of its groups (data.group) with the training data"
            raise problem(scored, f"{sentence}; keep all samples of a group in one of the two")
    return Parts(training, np.arange(len(training)), validation, np.arange(len(validation)))


def _open(task: Task, path: Path, site: Site) -> Examples:
    examples = open_examples(task, path, site)
    return examples.as_records() if task.privacy and task.privacy.unit == "record" else examples


def _memory_name(task: Task) -> str:
    """Tasks that read the data alike share one. Keys that are not set leave the name as it is."""
    settings = {key: value for key, value in msgspec.to_builtins(task.data).items() if value}
    return f"{key_of(msgspec.json.encode(settings, order='sorted')):016x}.split"
