"""Read every case once, keep it on disk, and give patches to train on and whole scans to score."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from peerd.data.examples import IGNORED, Batch, Examples, Indices, Site, Summary
from peerd.data.files import Fingerprint, problem, reading
from peerd.data.images.account import FileAccount, naming_the_extra
from peerd.data.images.finder import without_group
from peerd.data.images.spill import Spilled, SpillFile
from peerd.data.scans.cases import Case, read_case, write_classes
from peerd.data.scans.grid import nearest, patch_at, prepared
from peerd.data.scans.scan import UnusableImage, Values
from peerd.data.segmentation.listing import LAYOUTS, list_cases
from peerd.data.segmentation.masks import classes_of, read_mask
from peerd.data.splits import NO_GROUP, by_key, key_of
from peerd.task.segmentation import SegmentationData

# Structures are small, so a third of the patches are centred on one, as in nnU-Net.
CENTRED_SHARE = 1 / 3
KEPT_CENTRES = 256  # of each structure in each scan


class _Masks(NamedTuple):
    source: Spilled  # on the scan's own grid, where Dice is measured
    fitted: Spilled  # on the model's
    centres: Spilled | None  # (structures present, KEPT_CENTRES), flat indices into `fitted`
    key: int


class _Kept(NamedTuple):
    case: Case
    values: Spilled
    shape: tuple[int, ...]  # of its own grid
    key: int
    masks: _Masks | None
    write_mask: Callable[[Values, Path], Path] | None


class SegmentationExamples(Examples):
    def __init__(self, data: SegmentationData, path: Path, site: Site, *, labelled: bool) -> None:
        self._data, self._account, self._fingerprint = data, FileAccount(), Fingerprint()
        self._present = np.zeros(len(data.class_names), int)
        self._kept: list[_Kept] = []
        with reading(path), naming_the_extra(path):
            cases, groups = list_cases(
                path,
                len(data.patch),
                data.channels,
                data.group if labelled else None,
                site.columns,
                self._account,
                labelled=labelled,
                dialect=site.dialect,
            )
            self._file, used = SpillFile(site.cache), []
            for number, case in enumerate(cases):
                try:
                    self._kept.append(self._read(case, labelled))
                    used.append(number)
                except UnusableImage as error:
                    if not labelled:  # predictions must line up with what was given
                        place = case.channels[0].path
                        raise problem(place, f"is {error}; replace or remove it") from None
                    self._account.skip(str(error), case.name)
        if not used:
            raise self._account.nothing_usable(path, LAYOUTS)
        self.groups = None if groups is None else groups[used]
        self._keys = np.array([kept.key for kept in self._kept], np.uint64)
        if labelled:
            masks = np.array([kept.masks.key >> 11 for kept in self._kept if kept.masks])
            self._account.note_repeats(self._keys, masks, [kept.case.name for kept in self._kept])

    def _read(self, case: Case, labelled: bool) -> _Kept:
        data = self._data
        scan = read_case(case, len(data.patch), data.channels)
        values = prepared(scan, data.window, data.spacing, len(data.class_names))
        classes = classes_of(read_mask(case.mask, scan), data) if labelled and case.mask else None
        # Of the file's values, which no setting and no CPU's rounding changes.
        key = key_of(np.ascontiguousarray(scan.values, "<f4").data.cast("B"))
        masks = None if classes is None else self._keep_masks(classes, values.shape[1:])
        shapes = (*scan.values.shape, *values.shape)
        self._fingerprint.add(np.array([key, masks.key if masks else 0, *shapes], np.uint64))
        write_mask = None if labelled else scan.write_mask
        return _Kept(case, self._file.append(values), scan.values.shape[1:], key, masks, write_mask)

    def _keep_masks(self, classes: Values, shape: tuple[int, ...]) -> _Masks:
        classes = np.ascontiguousarray(classes)
        fitted, source = nearest(classes, shape), self._file.append(classes)
        centres = []
        for number in range(1, len(self._present)):
            if len(places := np.flatnonzero(fitted == number)):
                self._present[number] += 1
                centres.append(places[np.linspace(0, len(places) - 1, KEPT_CENTRES).astype(int)])
        return _Masks(
            source,
            source if fitted is classes else self._file.append(fitted),
            self._file.append(np.stack(centres)) if centres else None,
            key_of(classes.data.cast("B")),
        )

    def __len__(self) -> int:
        return len(self._kept)

    def name(self, index: int) -> str:
        return self._kept[index].case.name

    def split(self, validation: float, memory: Path | None = None) -> tuple[Indices, Indices]:
        keys = self._keys
        if self.groups is not None:
            keys = np.where(self.groups == NO_GROUP, keys, self.groups)
        held_out = by_key(keys, validation)
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        """One patch of each scan: (B, C, *patch), and its classes (B, *patch)."""
        random = augment or np.random.default_rng(0)
        pairs = [self._patch(self._kept[index], random) for index in indices]
        inputs, labels = map(np.stack, zip(*pairs, strict=True))
        if augment is not None:
            _augment(inputs, labels, self._data.augment, augment)
        return Batch(torch.from_numpy(inputs), torch.from_numpy(labels))

    def _patch(self, kept: _Kept, random: np.random.Generator) -> tuple[Values, Values]:
        assert kept.masks is not None
        patch, shape = self._data.patch, kept.values.shape[1:]
        room = np.subtract(shape, patch)
        least, most = np.minimum(room, 0), np.maximum(room, 0)
        corner = random.integers(least, most + 1)
        if kept.masks.centres and random.random() < CENTRED_SHARE:
            centres = self._file.view(kept.masks.centres)
            centre = np.unravel_index(centres[tuple(random.integers(centres.shape))], shape)
            corner = np.clip(np.subtract(centre, np.floor_divide(patch, 2)), least, most)
        values, mask = self._file.view(kept.values), self._file.view(kept.masks.fitted)
        return patch_at(values, corner.tolist(), patch), patch_at(mask, corner.tolist(), patch)

    def scored_batches(self, indices: Indices, size: int) -> Iterator[tuple[Indices, Batch]]:
        """Whole scans, which differ in size, one at a time. A mask is on its scan's own grid."""
        for part in indices.reshape(-1, 1):
            kept = self._kept[part[0]]
            labels = self._whole(kept.masks.source) if kept.masks else torch.tensor([IGNORED])
            yield part, Batch(self._whole(kept.values), labels)

    def _whole(self, spilled: Spilled) -> torch.Tensor:
        return torch.from_numpy(np.array(self._file.view(spilled)))[None]

    def write_mask(self, index: int, logits: Values, folder: Path) -> Path:
        kept = self._kept[index]
        assert kept.write_mask is not None
        values = [group[0] for group in self._data.structure_values.values()]
        return write_classes(logits, values, kept.shape, kept.write_mask, folder, kept.case.name)

    def summary(self) -> Summary:
        shapes = np.array([kept.values.shape[1:] for kept in self._kept])
        least, most = (" x ".join(map(str, sides)) for sides in (shapes.min(0), shapes.max(0)))
        sizes = least if least == most else f"{least} to {most}"
        return Summary(
            samples=len(self),
            fingerprint=self._fingerprint.hex(),
            skipped=self._account.skipped,
            class_counts=dict(zip(self._data.structures, self._present[1:].tolist(), strict=True)),
            missing=without_group(self._data.group, self.groups),
            notes=[f"The scans reach the model with sides of {sizes}.", *self._account.notes],
            encoding=self._account.encoding,
        )


def _augment(
    inputs: Values, labels: Values, kinds: Sequence[str], random: np.random.Generator
) -> None:
    """In place. Left to right is a volume's first axis, and a picture's last."""
    if "flip" in kinds:
        chosen, axis = random.random(len(inputs)) < 0.5, -3 if labels.ndim == 4 else -1
        inputs[chosen], labels[chosen] = (
            np.flip(inputs[chosen], axis),
            np.flip(labels[chosen], axis),
        )
    if "intensity" in kinds:
        each = (*inputs.shape[:2], *[1] * (inputs.ndim - 2))
        inputs *= random.uniform(0.8, 1.2, each)
        inputs += random.uniform(-0.1, 0.1, each)
