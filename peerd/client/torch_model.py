"""A PyTorch model, as a trainer shows it to its daemon."""

import logging
from functools import partial
from pathlib import Path

import torch
from torch import nn

from peerd.api.trainer_messages import Prepared
from peerd.client.trainer import Write
from peerd.errors import PeerdError, printable
from peerd.models.tensors import (
    Tensors,
    check_finite,
    frozen_digests,
    load_shared,
    parameter_names,
    shared_tensors,
    write_tensors,
)

log = logging.getLogger("peerd")


def describe(model: nn.Module) -> Prepared:
    """All of `Prepared` that follows from the model, less the file of its weights."""
    return Prepared(weights="", parameters=parameter_names(model), frozen=frozen_digests(model))


class TorchModel:
    """A script's `SharedModel`. It keeps the weights last received, to check updates against."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._mentioned_idle = model, False
        self._received = {name: t.to("cpu", copy=True) for name, t in shared_tensors(model).items()}
        if not self._received:
            raise PeerdError("The model has nothing to share; leave a parameter unfrozen.")
        self.prepared = describe(model)

    def load(self, path: str) -> None:
        self._received = load_shared(self._model, path)

    def write_received(self, path: Path) -> None:
        write_tensors(self._received, path)

    def update(self) -> Write:
        tensors = shared_tensors(self._model)
        for name in (*tensors, *self._received):
            now, then = (
                (side[name].dtype, side[name].shape) if name in side else None
                for side in (tensors, self._received)
            )
            if now != then:
                raise PeerdError(
                    f"{printable(name)} was frozen, unfrozen, resized or converted after "
                    "peerd.attach; make such changes before attaching."
                )
        check_finite(tensors, self._received)
        if not self._mentioned_idle and self._is_unchanged(tensors):
            self._mentioned_idle = True
            log.warning(
                "The model has not changed since it got the swarm's weights. An update of zero"
                " hides no other site's; train before each call of `average`."
            )
        return partial(write_tensors, tensors)

    def _is_unchanged(self, tensors: Tensors) -> bool:
        names = parameter_names(self._model) or tensors
        return all(torch.equal(tensors[name].cpu(), self._received[name]) for name in names)
