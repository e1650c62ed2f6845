"""What a site carries from round to round besides the shared weights, as one safetensors file.

The tensors are the optimizer's, by name. The metadata holds the format, the `Position` and a
checksum of both. Random state is not stored: each round derives its own from the position.
"""

from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open

from peerd.errors import PeerdError
from peerd.models.tensors import copy_into, digest, read_tensors, write_tensors
from peerd.training.optimizer import Optimizer
from peerd.training.schedule import Position

FORMAT = "peerd-local-1"


class UnusableState(PeerdError):
    """The file is missing, damaged, or not for this model. The message says which."""


def write_local(path: Path, optimizer: Optimizer, position: Position) -> None:
    tensors, text = optimizer.state(), msgspec.json.encode(position).decode()
    metadata = {"format": FORMAT, "position": text, "checksum": digest(tensors, text)}
    write_tensors(tensors, path, metadata)


def read_local(path: Path, optimizer: Optimizer) -> Position:
    """Restore the optimizer, or leave it as it was and raise UnusableState."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("its format is not one that this version reads")
        tensors, text = read_tensors(path), metadata.get("position", "")
        if digest(tensors, text) != metadata.get("checksum"):
            raise ValueError("its checksum is wrong")
        position = msgspec.json.decode(text, type=Position)
        copy_into(optimizer.state(), tensors, "the file")
    except (OSError, ValueError, SafetensorError, msgspec.DecodeError, PeerdError) as error:
        raise UnusableState(f"{path}: {error}") from None
    return position
