"""Fit a scan to a model's grid and range, and the model's outputs back to the scan.

Resampling to one spacing, standardising each scan and Gaussian-weighted sliding windows follow
nnU-Net (Isensee et al. 2021, arXiv:1904.08128).
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from peerd.data.scans.scan import MAX_VOLUME_VALUES, Scan, UnusableImage, Values, window

MAX_LOGITS = 2**30  # of one scan: its voxels times the structures and the background
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow

Region = tuple[slice, ...]


def with_channels(scan: Scan, channels: int) -> Scan:
    """Grey and RGB stand for each other. Any other number must be the task's."""
    values = scan.values
    if (len(values), channels) == (1, 3):
        return replace(scan, values=values.repeat(3, axis=0))
    if (len(values), channels) == (3, 1) and scan.display:
        grey = values[0] if (values == values[0]).all() else np.tensordot(LUMA, values, 1)
        return replace(scan, values=grey[None])
    if len(values) != channels:
        raise UnusableImage(f"an image of {len(values)} channels, where the task has {channels}")
    return scan


def windowed(scan: Scan, bounds: Sequence[float] | str | None) -> Values:
    """From 0 to 1: by `bounds`, or else as the file asks, or else over each channel's range."""
    if bounds is not None and not isinstance(bounds, str):
        values = window(*bounds)(scan.values)
    elif bounds is None and scan.display:
        values = scan.display(scan.values).astype(np.float32, copy=False)
    else:
        values = np.stack([window(float(c.min()), float(c.max()))(c) for c in scan.values])
    return 1 - values if scan.inverted else values


def standardised(scan: Scan) -> Values:
    """Each channel with a mean of 0 and a deviation of 1, for units that differ by scanner."""
    values = np.array(scan.values, np.float32, order="C")
    for channel in values:
        channel -= np.float32(channel.mean(dtype=np.float64))
        channel /= np.float32(channel.std(dtype=np.float64) or 1) * (-1 if scan.inverted else 1)
    return values


def prepared(
    scan: Scan, bounds: Sequence[float] | None, spacing: Sequence[float] | None, classes: int
) -> Values:
    """A segmentation model's input: (channels, *sides) in float32, at the task's spacing."""
    shape = scan.values.shape[1:]
    if spacing:
        if scan.spacing is None:
            raise UnusableImage("an image that states no spacing, where the task has data.spacing")
        sides = zip(shape, scan.spacing, spacing, strict=True)
        shape = tuple(max(1, round(side * own / wanted)) for side, own, wanted in sides)
    most = min(MAX_VOLUME_VALUES // len(scan.values), MAX_LOGITS // classes)
    if math.prod(shape) > most:
        raise UnusableImage(f"a scan over {most:,} voxels at the task's spacing")
    return resampled(windowed(scan, bounds) if bounds else standardised(scan), shape)


def resampled(values: Values, shape: Sequence[int]) -> Values:
    """Linear along each of the last axes, and averaging where it shrinks, as Pillow's bilinear."""
    axes = sorted(range(-len(shape), 0), key=lambda axis: shape[axis] / values.shape[axis])
    for axis in axes:
        old, new = values.shape[axis], shape[axis]
        if old == new:
            continue
        centres, reach = (np.arange(new) + 0.5) * (old / new) - 0.5, max(1.0, old / new)
        taps = np.ceil(centres - reach).astype(int) + np.arange(math.floor(2 * reach) + 1)[:, None]
        weights = np.maximum(0, 1 - abs(taps - centres) / reach) * ((taps >= 0) & (taps < old))
        weights = (weights / weights.sum(axis=0)).astype(np.float32)
        total = np.zeros_like(values.take(taps[0], axis, mode="clip"), np.float32)
        for places, shares in zip(taps, weights, strict=True):
            total += values.take(places, axis, mode="clip") * shares.reshape(-1, *[1] * ~axis)
        values = total
    return values


def nearest(mask: Values, shape: Sequence[int]) -> Values:
    for axis, new in enumerate(shape, -len(shape)):
        if (old := mask.shape[axis]) != new:
            mask = mask.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return mask


def overlap(
    corner: Sequence[int], patch: Sequence[int], shape: Sequence[int]
) -> tuple[Region, Region]:
    """The part of a patch that lies inside a scan: in the scan's indices, and in the patch's."""
    spans = [
        (max(at, 0), min(at + side, whole), at)
        for at, side, whole in zip(corner, patch, shape, strict=True)
    ]
    inside = tuple(slice(start, end) for start, end, _ in spans)
    return inside, tuple(slice(start - at, end - at) for start, end, at in spans)


def patch_at(values: Values, corner: Sequence[int], patch: Sequence[int]) -> Values:
    """Of the last axes. What hangs over the edge is 0."""
    first = values.ndim - len(patch)
    inside, within = overlap(corner, patch, values.shape[first:])
    cut = np.zeros((*values.shape[:first], *patch), values.dtype)
    leading = (slice(None),) * first
    cut[leading + within] = values[leading + inside]
    return cut


def sliding_windows(
    run: Callable[[Values], Values], values: Values, patch: Sequence[int], batch_size: int
) -> Values:
    """A whole scan's logits, from `run` on batches of patches that overlap by half or more."""
    shape = values.shape[1:]
    corners = list(itertools.product(*map(_starts, shape, patch)))
    bells = [np.exp(-32 * ((np.arange(side) + 0.5) / side - 0.5) ** 2) for side in patch]
    weight = reduce(np.multiply.outer, bells).astype(np.float32)
    logits, total = np.empty(0, np.float32), np.zeros(shape, np.float32)
    for start in range(0, len(corners), batch_size):
        part = corners[start : start + batch_size]
        outputs = run(np.stack([patch_at(values, corner, patch) for corner in part]))
        if not start:
            logits = np.zeros((outputs.shape[1], *shape), np.float32)
        for corner, output in zip(part, outputs, strict=True):
            inside, within = overlap(corner, patch, shape)
            logits[:, *inside] += output[:, *within] * weight[within]
            total[inside] += weight[within]
    logits /= total
    return logits


def _starts(whole: int, side: int) -> list[int]:
    if whole <= side:
        return [(whole - side) // 2]
    count = min(math.ceil(2 * (whole - side) / side), whole - side) + 1
    return [round(at) for at in np.linspace(0, whole - side, count)]


def likeliest_on(logits: Values, shape: Sequence[int]) -> Values:
    """Each voxel's class on another grid. One class at a time, to spare memory."""
    best, classes = resampled(logits[0], shape), np.zeros(shape, np.uint8)
    for number, own in enumerate(logits[1:], 1):
        own = resampled(own, shape)
        classes[own > best] = number
        best = np.maximum(best, own)
    return classes
