"""A script's own state, such as its optimizer's and schedule's, as a safetensors file.

The state is nested dicts, lists, tuples, numbers, text, tensors and arrays. Its structure is stored
as msgpack in one more tensor, so reading it runs no code and builds no other class.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from peerd.client.trainer import Write
from peerd.errors import PeerdError, printable
from peerd.models.tensors import Tensors, digest, is_sharded, write_tensors

PREFIX = "script."
STRUCTURE, CHECKSUM = f"{PREFIX}structure", f"{PREFIX}checksum"

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": lambda pairs: Counter(dict(pairs))}


def state_writer(state: object) -> Write:
    """Raises PeerdError, naming the place, for a value that cannot be stored."""
    tensors: Tensors = {}
    structure = _pack(state, tensors, "state")
    tensors[STRUCTURE] = _as_tensor(msgspec.msgpack.encode(structure))
    tensors[CHECKSUM] = _as_tensor(digest(tensors).encode())
    return partial(write_tensors, tensors)


def read_state(data: bytes) -> Any:
    """None if the file holds no script's state. Raises ValueError if it is damaged."""
    try:
        tensors = {name: t for name, t in load(data).items() if name.startswith(PREFIX)}
    except SafetensorError as error:
        raise ValueError(error) from None
    if not tensors:
        return None
    checksum = tensors.pop(CHECKSUM, None)
    if checksum is None or checksum.numpy().tobytes() != digest(tensors).encode():
        raise ValueError("its checksum is wrong")
    return _unpack(msgspec.msgpack.decode(tensors[STRUCTURE].numpy().tobytes()), tensors)


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _pack(value: Any, tensors: Tensors, place: str) -> Any:
    """A plain value stands for itself, and any other is a pair of its kind and its content."""
    match value:
        case np.generic():
            return _pack(value.item(), tensors, place)
        case int() if not -(2**63) <= value < 2**64:  # as in numpy's random state
            return "int", hex(value)
        case None | bool() | int() | float() | str() | bytes():
            return value
        case np.ndarray() if value.dtype.kind in "biuf":
            return "array", _pack(torch.tensor(value), tensors, place)
        case torch.Tensor() if not is_sharded(value):
            name = f"{PREFIX}{len(tensors)}"
            tensors[name] = value.detach().to_dense()
            return "tensor", name
        case Mapping():
            return "Counter" if isinstance(value, Counter) else "dict", [
                (_pack(key, tensors, place), _pack(item, tensors, f"{place}[{key!r}]"))
                for key, item in value.items()
            ]
        case Sequence() | Set():
            kind = (
                "set" if isinstance(value, Set) else "tuple" if isinstance(value, tuple) else "list"
            )
            return kind, [_pack(item, tensors, f"{place}[{i}]") for i, item in enumerate(value)]
    raise PeerdError(
        f"{printable(place)} is a {type(value).__name__}, which cannot be stored with the round; "
        "keep only whole tensors, arrays, numbers, text, lists and dicts there."
    )


def _unpack(packed: Any, tensors: Tensors) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, content = packed
    match kind:
        case "int":
            return int(content, 16)
        case "array":
            return _unpack(content, tensors).numpy()
        case "tensor":
            return tensors[content]
        case "dict" | "Counter":
            return _MAPPINGS[kind]((_unpack(k, tensors), _unpack(v, tensors)) for k, v in content)
    return _SEQUENCES[kind](_unpack(item, tensors) for item in content)
