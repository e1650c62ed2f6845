"""Choose the samples that a site holds out, so that adding data moves none of them.

Each sample or group has a 64-bit key, and is held out if its key is among the lowest. The keys are
part of a task's meaning: the way in which they are made must never change.
"""

import hashlib
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from peerd.store.files import write_atomically
from peerd.task.cells import MISSING_MARKS, cell_key

Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]

NO_GROUP = 0


def key_of(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def group_keys(cells: Iterable[str]) -> Keys:
    """One key for "P7" and "p7 ", or for "007" and "7.0". A missing value gets `NO_GROUP`."""

    def one(cell: str) -> int:
        value = cell_key(cell)
        if isinstance(value, Decimal):
            value = "/".join(map(str, value.as_integer_ratio()))
        return NO_GROUP if value in MISSING_MARKS else key_of(value.encode(errors="replace"))

    return np.fromiter(map(one, cells), np.uint64)


def mixed(keys: Keys, *columns: NDArray[Any]) -> Keys:
    """Fold a number of each column into each key, by SplitMix64 (Steele, Lea and Flood, 2014)."""
    for column in columns:
        values = column.astype(np.float64)
        keys = keys + np.where(np.isnan(values), np.inf, values).view(np.uint64)
        keys += 0x9E3779B97F4A7C15
        keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
        keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
        keys ^= keys >> 31
    return keys


def copy_numbers(keys: Keys) -> NDArray[np.int64]:
    """For each key, how many equal ones stand before it."""
    order = np.argsort(keys, kind="stable")
    ordered, places = keys[order], np.arange(len(keys))
    firsts = np.where(np.r_[True, ordered[1:] != ordered[:-1]], places, 0)
    numbers = np.empty_like(places)
    numbers[order] = places - np.maximum.accumulate(firsts)
    return numbers


def by_key(keys: Keys, share: float) -> Mask:
    return keys < np.uint64(share * 2**64)


def remembered(keys: Keys, share: float, first: Mask, file: Path) -> Mask:
    """`first` for data that `file` has not seen. Later, known samples keep their side of it."""
    keys = mixed(keys, copy_numbers(keys))
    try:
        stored = load(file.read_bytes())
    except (FileNotFoundError, SafetensorError):
        stored = {}
    if stored:
        held_out, trained = np.isin(keys, stored["held_out"]), np.isin(keys, stored["trained"])
        if held_out.any() or trained.any():
            return held_out | (by_key(keys, share) & ~trained)
    write_atomically(file, save({"held_out": keys[first], "trained": keys[~first]}))
    return first
