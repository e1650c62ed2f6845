"""What a member brings to round 0."""

from collections.abc import Sequence
from dataclasses import dataclass

from peerd.weights.layout import ModelLayout
from peerd.weights.values import Bytes, Weights, tensor_specs


@dataclass(frozen=True)
class Setup:
    first: Weights  # canonical
    model_digest: bytes
    statistics: Sequence[float]
    # Set when the owner passed on an earlier task's sums, so that no site adds its own again.
    inherited: bool = False
    attached: frozenset[int] = frozenset()  # the tensors of `first` that came with the task

    @property
    def discloses(self) -> bool:
        return bool(self.statistics) and not self.inherited


def take_attached(first: Weights, file: Bytes) -> frozenset[int]:
    """Put the task's own weights into `first`, in its types. Returns the tensors covered."""
    stored = tensor_specs(file)
    covered = {i: stored[t.name] for i, t in enumerate(first.layout.tensors) if t.name in stored}
    if not any(given.size for given in covered.values()):
        return frozenset()
    attached = Weights(file, ModelLayout(tuple(covered.values())))
    for source, (index, given) in enumerate(covered.items()):
        if given.shape != (spec := first.layout.tensors[index]).shape:
            raise ValueError(f"the task's weights give '{spec.name}' the shape {list(given.shape)}")
        if given.dtype == spec.dtype:
            first.arrays[index][:] = attached.arrays[source]
        else:
            first.write(index, slice(None), attached.read(source))
    return frozenset(covered)
