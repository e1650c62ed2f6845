"""A PyTorch model, as a trainer shows it to its daemon."""

import logging
from functools import partial
from pathlib import Path

import torch
from torch import nn

from peerd.api.trainer_messages import Prepared
from peerd.client.site_tensors import SiteTensors
from peerd.client.trainer import Write
from peerd.models.tensors import (
    Tensors,
    check_finite,
    copy_into,
    frozen_digests,
    parameter_names,
    read_tensors,
    write_tensors,
)

log = logging.getLogger("peerd")


def describe(model: nn.Module) -> Prepared:
    """All of `Prepared` that follows from the model, less the file of its weights."""
    return Prepared(weights="", parameters=parameter_names(model), frozen=frozen_digests(model))


class TorchModel:
    """A script's `SharedModel`. It keeps the weights last received, to check updates against."""

    def __init__(self, tensors: SiteTensors) -> None:
        self._tensors, self._mentioned_idle = tensors, False
        self._received = {name: t.to("cpu", copy=True) for name, t in tensors.shared().items()}
        self.prepared = tensors.prepared

    def load(self, path: str) -> None:
        stored = read_tensors(path)
        copy_into(self._tensors.shared(), stored, path)
        self._received = stored

    def write_received(self, path: Path) -> None:
        write_tensors(self._received, path)

    def update(self) -> Write:
        tensors = self._tensors.shared()
        check_finite(tensors, self._received)
        return partial(write_tensors, tensors)

    def mention_if_idle(self) -> None:
        if not self._mentioned_idle and self._is_unchanged(self._tensors.shared()):
            self._mentioned_idle = True
            log.warning(
                "The model has not changed since it got the swarm's weights. An update of zero"
                " hides no other site's; train before each call of `average`."
            )

    def _is_unchanged(self, tensors: Tensors) -> bool:
        names = self.prepared.parameters or tensors
        return all(torch.equal(tensors[name].cpu(), self._received[name]) for name in names)
