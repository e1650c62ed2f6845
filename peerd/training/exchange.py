"""The files that a trainer hands to its daemon."""

import secrets
from pathlib import Path

from torch import nn

from peerd.api.trainer_messages import Assignment, Prepared
from peerd.models.state import Tensors, frozen_digests, parameter_names, write_tensors
from peerd.store.files import hand_over, make_folder


def fresh_path(assignment: Assignment, kind: str) -> Path:
    return make_folder(Path(assignment.exchange)) / f"{kind}-{secrets.token_hex(8)}.safetensors"


def write_weights(assignment: Assignment, tensors: Tensors) -> str:
    path = fresh_path(assignment, "weights")
    write_tensors(tensors, path)
    hand_over(path)
    return str(path)


def describe(model: nn.Module) -> Prepared:
    """All of `Prepared` that follows from the model, less the file of its weights."""
    return Prepared(weights="", parameters=parameter_names(model), frozen=frozen_digests(model))
