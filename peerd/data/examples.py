"""What every reader gives the trainer, whatever the kind of data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from peerd.config.settings import Config
from peerd.data.decoding import Dialect
from peerd.data.scaling import Scaling
from peerd.data.splits import NO_GROUP, Keys, Mask, by_key, key_of, remembered
from peerd.task.data import Labelled

IGNORED = -100  # a label that counts in neither loss nor accuracy

KEYED_AT_ONCE = 64  # samples

Indices = NDArray[np.int64]


class Batch(NamedTuple):
    inputs: Tensor  # table (B, F) and image (B, C, H, W) float32; text (B, T) int64
    labels: Tensor  # as read: class numbers or values (B,), or the next tokens (B, T)


@dataclass(frozen=True)
class Site:
    """What readers and models need to know besides the task."""

    files: Mapping[str, Path] = field(default_factory=dict)  # attached to the task by its owner
    columns: Mapping[str, str] = field(default_factory=dict)
    allowed_models: Sequence[str] | None = None
    cache: Path | None = None
    head_names: Callable[[], Sequence[str]] = tuple  # what the swarm's model calls its tensors
    evaluator: bool = False  # it scores all of its data, and is never told to train
    encoding: str | None = None  # of text that is not Unicode
    decimal_mark: str | None = None
    date_order: str | None = None
    validation: Path | None = None  # the site's own held-out data, in place of a split
    model_folders: Mapping[str, str] = field(default_factory=dict)  # its copies of published models

    @classmethod
    def configured(cls, config: Config, files: Mapping[str, Path], **others: Any) -> Self:
        """As a node's config.toml describes it."""
        stated: dict[str, Any] = {
            name: getattr(config, name) for name in ("columns", "model_folders", *Dialect._fields)
        }
        stated["allowed_models"] = config.policy.allowed_models
        return cls(files, **stated | others)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.decimal_mark, self.date_order)


@dataclass(frozen=True)
class Summary:
    """What `peerd data check` reports."""

    samples: int
    fingerprint: str
    skipped: Mapping[str, int] = field(default_factory=dict)  # reason -> count
    class_counts: Mapping[str, int] = field(default_factory=dict)
    missing: Mapping[str, int] = field(default_factory=dict)  # column -> count
    notes: Sequence[str] = ()  # whole sentences: how the data was read, and what looks wrong
    encoding: str | None = field(default=None, compare=False)  # of data that is stored as text


class Examples:
    """A site's samples, in a fixed order, with access by index."""

    vocabulary = 0  # of text: how many different tokens there can be
    groups: Keys | None = None  # from `group_keys`, where the task names a group

    def __len__(self) -> int:
        raise NotImplementedError

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        raise NotImplementedError

    def scored_batches(self, indices: Indices, size: int) -> Iterator[tuple[Indices, Batch]]:
        """The samples as they are scored and predicted, at most `size` at a time."""
        for start in range(0, len(indices), size):
            part = indices[start : start + size]
            yield part, self.batch(part)

    def summary(self) -> Summary:
        raise NotImplementedError

    def name(self, index: int) -> str:
        """How a prediction refers to the sample: its line or its file."""
        return str(index + 1)

    def as_records(self) -> "Examples":
        """The data with each record in exactly one sample, as privacy per record needs it."""
        return self

    def split(self, validation: float, memory: Path | None = None) -> tuple[Indices, Indices]:
        """Training and validation indices; the same on every call.

        A split that added samples would move is kept in the file `memory`.
        """
        return _shuffled_split(len(self), validation)

    def epoch(self, indices: Indices, shuffle: np.random.Generator) -> Indices:
        """One pass over the training indices, in a fresh order."""
        return shuffle.permutation(indices)

    def statistics(self, indices: Indices) -> list[float]:
        """This site's terms of the sums that scale the data."""
        return []

    def use_statistics(self, totals: Sequence[float]) -> None:
        """Scale by the sum of all sites' terms."""

    @property
    def label_scale(self) -> tuple[float, float]:
        """The centre and the spread of a label that is a number."""
        return 0.0, 1.0


def _shuffled_split(count: int, validation: float) -> tuple[Indices, Indices]:
    order = np.random.default_rng(0).permutation(count)
    held_out = int(count * validation)
    return np.sort(order[held_out:]), np.sort(order[:held_out])


class LabelledExamples(Examples):
    """What tables and images share: a class or a number for each sample."""

    by_hash: Mask | None = None  # samples that stay out of a shuffled split, so that it is unmoved

    def __init__(
        self,
        data: Labelled,
        labels: NDArray[Any] | None,
        numeric: Sequence[NDArray[Any]] = (),
        groups: Keys | None = None,
    ) -> None:
        self.labels = labels  # none where they were not asked for
        self.scaling = Scaling(data)
        self.groups = groups
        self._numeric, self._hashed = numeric, data.split == "hash"

    def keys(self) -> Keys:
        """A hash of each sample's content, which does not depend on the other samples."""
        parts = np.array_split(np.arange(len(self)), len(self) // KEYED_AT_ONCE + 1)
        samples = (sample for part in parts for sample in self.batch(part).inputs.numpy())
        return np.fromiter((key_of(sample.tobytes()) for sample in samples), np.uint64)

    def split(self, validation: float, memory: Path | None = None) -> tuple[Indices, Indices]:
        if self.groups is not None:
            alone = self.groups == NO_GROUP
            keys = np.where(alone, self.keys(), self.groups) if alone.any() else self.groups
            held_out = by_key(keys, validation)
        elif self._hashed:
            held_out = by_key(self.keys(), validation)
        else:
            held_out, shuffled = np.zeros(len(self), bool), np.arange(len(self))
            if self.by_hash is not None and self.by_hash.any() and not self.by_hash.all():
                held_out, shuffled = by_key(self.keys(), validation), shuffled[~self.by_hash]
                held_out &= self.by_hash
            held_out[shuffled[_shuffled_split(len(shuffled), validation)[1]]] = True
            if memory and validation:
                held_out = remembered(self.keys(), validation, held_out, memory)
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def statistics(self, indices: Indices) -> list[float]:
        labels = np.broadcast_to(np.nan, len(self)) if self.labels is None else self.labels
        return self.scaling.terms([*self._numeric, labels], indices)

    def use_statistics(self, totals: Sequence[float]) -> None:
        self.scaling.use(totals)

    @property
    def label_scale(self) -> tuple[float, float]:
        return float(self.scaling.centres[-1]), float(self.scaling.spreads[-1])

    def batch_labels(self, indices: Indices) -> Tensor:
        if self.labels is None:
            return torch.full((len(indices),), IGNORED)
        return torch.from_numpy(self.labels[indices])
