"""The tensors that `model.local` keeps at their site.

They train like any other, are stored beside the site's optimizer, and never enter a head. With
normalisation layers, that is FedBN (Li et al. 2021, arXiv:2102.07623).
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from peerd.errors import ConfigError, printable
from peerd.models.tensors import (
    LOCAL_NAMES,
    Tensors,
    all_tensors,
    distinct_tensors,
    is_frozen,
    local_tensors,
    parameter_names,
)

STORED_PREFIX = "local/"  # of their names in a site's own state
MAX_SUGGESTIONS = 12


def keep_local(model: nn.Module, patterns: Sequence[str]) -> None:
    """Mark the model, so that what the patterns match is no longer among its shared tensors."""
    tensors = {name: t for name, t in all_tensors(model).items() if not is_frozen(t)}
    # Not by name: a published model's tensors are not named after peerd's own modules.
    owners = {id(t): m for m in model.modules() for t in (*m.parameters(False), *m.buffers(False))}
    layers = {name: owners[id(tensor)] for name, tensor in tensors.items()}
    matched: set[int] = set()
    for pattern in patterns:
        found = [name for name, layer in layers.items() if _matches(pattern, name, layer)]
        if not found:
            classes = sorted({type(layer).__name__ for layer in layers.values()})
            known = printable(", ".join([*classes, *tensors][:MAX_SUGGESTIONS]), 400)
            raise ConfigError(
                f'model.local has "{printable(pattern)}", which matches no tensor that trains; '
                f"name a layer's class or a tensor, such as {known}."
            )
        matched.update(tensors[name].data_ptr() for name in found)  # so also under a tied name
    names = {name for name, t in distinct_tensors(model).items() if t.data_ptr() in matched}
    setattr(model, LOCAL_NAMES, frozenset(names & tensors.keys()))
    if not parameter_names(model):
        raise ConfigError("model.local leaves no parameter to share; make its patterns narrower.")


def _matches(pattern: str, name: str, layer: nn.Module) -> bool:
    classes = (kind.__name__ for kind in type(layer).__mro__ if kind not in nn.Module.__mro__)
    return any(fnmatchcase(text, pattern) for text in (name, *classes)) or fnmatchcase(
        name, f"{pattern}.*"
    )


def stored_form(model: nn.Module) -> Tensors:
    """Views of the local tensors, under the names that they have in a site's own state."""
    return {STORED_PREFIX + name: tensor for name, tensor in local_tensors(model).items()}


def copy_of_local(model: nn.Module) -> Tensors:
    return {name: tensor.clone() for name, tensor in stored_form(model).items()}


def among_stored(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if name.startswith(STORED_PREFIX)}


@torch.no_grad()
def measure_norms(model: nn.Module, outputs: Iterable[Tensor]) -> None:
    """Give local BatchNorm layers the statistics of this site's inputs (Li et al. 2016,
    arXiv:1603.04779). Drawing from `outputs` must run the model; without such layers none is drawn.
    """
    places = {tensor.data_ptr() for tensor in local_tensors(model).values()}
    momenta = {
        layer: layer.momentum
        for layer in model.train().modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        and layer.training  # as it is not in a frozen body
        and layer.running_mean is not None
        and {buffer.data_ptr() for buffer in layer.buffers()} <= places
    }
    model.eval()
    for layer in momenta:
        layer.train().reset_running_stats()
        layer.momentum = None  # a plain mean over the batches
    for _ in outputs if momenta else ():
        pass
    for layer, momentum in momenta.items():
        layer.eval().momentum = momentum
