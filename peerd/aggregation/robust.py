"""The trimmed mean. It needs each update in the clear, so it is not private."""

from collections.abc import Sequence

import numpy as np

from peerd.aggregation.masks import Words
from peerd.aggregation.update import Update, change
from peerd.weights.values import Floats, Weights


def encode_plain(head: Weights, update: Update, block: slice) -> Words:
    """Floats, because one member's huge bound would ruin everyone's fixed point."""
    words = np.empty(block.stop - block.start, np.float32)
    for index, part, place in head.layout.segments(block.start, block.stop):
        with np.errstate(over="ignore"):
            words[place] = change(head, update.local, index, part)
    return words


def decode_plain(index: int, words: Words) -> Floats:
    return words.astype(np.float64)


def trimmed_mean(blocks: Sequence[Words], trim: float) -> Words:
    """Per entry, drop the share `trim` of values at each end, at least one. NaN sorts last."""
    dropped = min(max(1, int(trim * len(blocks) + 1e-9)), (len(blocks) - 1) // 2)
    kept = np.sort(np.stack(blocks), axis=0)[dropped : len(blocks) - dropped]
    total = np.zeros(kept.shape[1])
    with np.errstate(invalid="ignore", over="ignore"):
        for row in kept:  # one by one, so that every CPU adds in the same order
            total += row
        return (total / len(kept)).astype(np.float32)
