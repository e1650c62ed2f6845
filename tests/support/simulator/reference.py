"""What a round should give, worked out in plain float64 and apart from peerd's own arithmetic."""

import numpy as np

SIGNIFICAND_BITS = {"F64": 53, "F32": 24, "F16": 11, "BF16": 8}


def values(weights):
    tensors = range(len(weights.layout.tensors))
    return np.concatenate([weights.read(index) for index in tensors], dtype=np.float64)


def undithered(dither, head, update, index, part):
    """In place of `Dither.change`."""
    return update.local.read(index, part).astype(np.float64) - head.read(index, part)


def for_each_entry(weights, of_tensor):
    specs = weights.layout.tensors
    return np.repeat([of_tensor(spec) for spec in specs], [spec.size for spec in specs])


def half_steps(weights):
    """Half a step of each value's type, at that value."""
    bits = for_each_entry(weights, lambda spec: SIGNIFICAND_BITS.get(spec.dtype, 0))
    size = np.maximum(np.abs(values(weights)), np.where(bits == 11, 2.0**-14, 1e-300))
    return np.where(bits, np.ldexp(1.0, np.frexp(size)[1] - 1 - bits), 0.5)


def is_packed(task, round):
    settings = task.aggregation
    return round > 0 and (
        settings.bits == 8 or bool(settings.rank and round < task.training.rounds)
    )


def rest_values(layout, rest):
    parts = [rest.get(spec.name, np.zeros(spec.size)) for spec in layout.tensors]
    return np.concatenate(parts, dtype=np.float64)


def is_the_mean(result, base, updates, task, rests=None):
    """With `rests`, it must be the mean of all that the members did not keep back."""
    settings, before = task.aggregation, values(base)
    changes = np.array([values(update.local) - before for update in updates])
    samples = [update.weight for update in updates]
    starts = base.layout.starts[:-1]
    largest = np.repeat(
        np.maximum.reduceat(np.abs(changes).max(axis=0), starts), np.diff(base.layout.starts)
    )
    if not task.privacy:  # a liar may declare more than it needs
        declared = np.ldexp(0.5, np.max([update.bounds for update in updates], axis=0))
        largest = np.maximum(largest, np.repeat(declared, np.diff(base.layout.starts)))
    slack = 1e-6 * largest
    if rests is not None:
        changes -= [rest_values(base.layout, rest) for rest in rests]
    if task.privacy:  # the scale comes from the task, not from the updates
        slack += 1e-6
    if settings.kind == "robust":
        dropped = min(max(1, int(settings.trim * len(updates))), (len(updates) - 1) // 2)
        step = np.sort(changes, axis=0)[dropped : len(updates) - dropped].mean(axis=0)
    else:
        step = np.average(changes, axis=0, weights=samples)
    if rests is not None:
        # Rounding errors are lost in the last round, and by a member that hardly counts.
        parts = np.array([np.ldexp(float(each.weight), each.bounds) for each in updates])
        slight = np.repeat(parts.min(0) < parts.sum(0) / 59, np.diff(base.layout.starts))
        rounded = for_each_entry(base, lambda spec: spec.parameter) & (slight | (not all(rests)))
        slack += rounded * 2 * len(updates) * largest / 50
    elif settings.bits == 16:
        slack += 5 * len(updates) * 2 * largest / 2**14
    if task.secure:
        slack += np.average([half_steps(update.local) for update in updates], 0, samples)
    if outer := settings.outer:
        held = 0.0 if base.momentum is None else base.momentum.astype(np.float64)
        moved = outer.learning_rate * (step + outer.momentum * (step + outer.momentum * held))
        limit = settings.max_update or np.inf
        parameter = for_each_entry(base, lambda spec: spec.parameter)
        step = np.where(parameter, moved.clip(-limit, limit), step)
        slack *= max(1, outer.learning_rate * (1 + outer.momentum))
    # bfloat16 is rounded by way of float32.
    return (np.abs(values(result) - before - step) <= slack + 1.001 * half_steps(result)).all()
