"""A script's model as one site, whether one process holds it, several copy it or several shard it.

Rank 0 reads and writes `shared()`. All ranks call `collect` before it reads, and `spread` after it
has written. Sharded tensors pass one at a time, so only rank 0 ever holds all the shared ones.
"""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from peerd.api.trainer_messages import Prepared
from peerd.client.ranks import Ranks, broadcast_tensor, collective_device, ranks_alive
from peerd.errors import PeerdError, printable
from peerd.models.tensors import Tensors, digest, distinct_tensors, is_frozen, is_sharded, plain


class SiteTensors:
    def __init__(self, model: nn.Module, ranks: Ranks) -> None:
        self._model, self._ranks = model, ranks
        self._attached = tensors = self._current()
        self._forms = {name: _form(tensor) for name, tensor in tensors.items()}
        self._marks = {
            n: _mark(t) for n, t in tensors.items() if is_frozen(t) and not is_sharded(t)
        }
        self._collected: Tensors = {}  # on rank 0: whole copies of the shared and sharded
        if all(map(is_frozen, tensors.values())):
            raise PeerdError("The model has nothing to share; leave a parameter unfrozen.")
        self.prepared = Prepared(weights="", parameters=[], adapters=_adapter_digest(model))
        for name, tensor in tensors.items():
            if is_frozen(tensor):
                whole = _whole(tensor)
                self.prepared.frozen[name] = digest({name: whole}) if ranks.leading else ""
            elif isinstance(tensor, nn.Parameter):
                self.prepared.parameters.append(name)
        self.collect()

    def shared(self) -> Tensors:
        """What the swarm averages, whole. On rank 0 only."""
        return {
            name: self._collected[name] if is_sharded(tensor) else plain(tensor)
            for name, tensor in self._unfrozen().items()
        }

    def collect(self) -> None:
        self._ranks.agree(self._check)
        for name, tensor in self._unfrozen().items():
            if is_sharded(tensor):
                whole = _whole(tensor)
                if self._ranks.leading:
                    self._collected[name] = whole.to("cpu", copy=True)

    def spread(self) -> None:
        for name, tensor in self._unfrozen().items():
            if is_sharded(tensor):
                self._scatter(name, tensor)
            elif self._ranks.several:
                with ranks_alive():
                    broadcast_tensor(plain(tensor), collective_device())

    def _scatter(self, name: str, tensor: Any) -> None:
        from torch.distributed.tensor import distribute_tensor  # slow to import

        leading = self._ranks.leading
        whole = self._collected[name] if leading else torch.empty(tensor.shape, dtype=tensor.dtype)
        with ranks_alive():
            broadcast_tensor(whole, collective_device())
        own = distribute_tensor(whole, tensor.device_mesh, tensor.placements, src_data_rank=None)
        tensor.detach().to_local().copy_(own.to_local())

    def _current(self) -> Tensors:
        # After a forward pass with no backward, FSDP holds whole copies that it would go on using.
        for module in self._model.modules():
            if hasattr(module, "reshard") and hasattr(module, "set_requires_gradient_sync"):
                module.reshard()  # type: ignore[operator]
        return distinct_tensors(self._model, sharded=True)

    def _unfrozen(self) -> Tensors:
        return {name: tensor for name, tensor in self._current().items() if not is_frozen(tensor)}

    def _check(self) -> None:
        tensors = self._current()
        for name in (*self._attached, *tensors):
            if change := self._change(name, tensors.get(name)):
                raise PeerdError(
                    f"{printable(name)} was {change} after peerd.attach; "
                    "make such changes before attaching."
                )

    def _change(self, name: str, now: Tensor | None) -> str | None:
        if name not in self._attached:
            return "added or untied"
        if now is None:
            return "removed or tied to another tensor"
        then = self._attached[name]
        if now is not then and (isinstance(now, nn.Parameter) or isinstance(then, nn.Parameter)):
            return "replaced"  # an optimizer would go on training the old one
        frozen, *form = self._forms[name]
        if is_frozen(now) != frozen:
            return "unfrozen" if frozen else "frozen"
        if [now.dtype, now.shape] != form:
            return "resized or converted"
        if name in self._marks and self._marks[name] != _mark(now):
            if digest({name: plain(now)}) != self.prepared.frozen[name]:
                return "overwritten, though it is frozen,"
            self._marks[name] = _mark(now)
        return None


def _mark(tensor: Tensor) -> tuple[int, int]:
    """It changes when the tensor is moved or written, and costs less than a digest."""
    return tensor.data_ptr(), tensor._version


def _form(tensor: Tensor) -> tuple[bool, torch.dtype, torch.Size]:
    return is_frozen(tensor), tensor.dtype, tensor.shape


def _whole(tensor: Any) -> Tensor:
    """Collective, if the tensor is sharded."""
    if not is_sharded(tensor):
        return plain(tensor)
    with ranks_alive():  # a shard may have been offloaded to the CPU
        return plain(tensor.detach().to(tensor.device_mesh.device_type).full_tensor())


def _adapter_digest(model: nn.Module) -> str:
    """PEFT's layers keep their scale, which follows from `lora_alpha`, outside any tensor."""
    found = (getattr(module, "scaling", None) for module in model.modules())
    scales = [[float(s) for s in scaling.values()] for scaling in found if type(scaling) is dict]
    return hashlib.sha256(repr(scales).encode()).hexdigest() if scales else ""
