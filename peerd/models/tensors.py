"""Which of a model's tensors the swarm shares, and how they pass through safetensors files.

Tied tensors appear once, under their first name. Frozen parameters are compared by digest and not
sent. Complex tensors travel as pairs of reals.
"""

import errno
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from peerd.errors import ConfigError, PeerdError, printable
from peerd.weights.header import RESERVED_PREFIX

Tensors = dict[str, Tensor]

LOCAL_NAMES = "peerd_local_names"  # an attribute of a model whose task keeps tensors at their site

# Where each keeps its model. By the class's name, since importing the classes is slow.
_WRAPPERS = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "DifferentiallyPrivateDistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
    "AbstractGradSampleModule": "_module",
}
_WRAPPED_NAMES = frozenset(_WRAPPERS.values())
_NAMES_WRAPPERS = "peerd_names_wrappers"  # an attribute of a model whose stored names do

_DTYPES = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
    *(torch.complex64, torch.complex128),
}


class NotFiniteError(PeerdError):
    """Training gave NaN or infinity."""


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside the wrappers of data parallelism, torch.compile and Opacus."""
    inner = _WRAPPERS.get(_wrapper_kind(model))
    return unwrap(getattr(model, inner)) if inner else model


def _wrapper_kind(module: object) -> str:
    return next((kind.__name__ for kind in type(module).__mro__ if kind.__name__ in _WRAPPERS), "")


def _unwrapped_name(model: nn.Module, name: str) -> str:
    """What a tensor would be called if no submodule were wrapped."""
    parts = name.split(".")
    if _WRAPPED_NAMES.isdisjoint(parts):
        return name
    if getattr(model, _NAMES_WRAPPERS, False):
        return name.replace("._orig_mod.", ".")
    kept: list[str] = []
    module: object = model
    for part in parts:
        if part not in ("_orig_mod", _WRAPPERS.get(_wrapper_kind(module))):
            kept.append(part)
        module = getattr(module, part, None)
    return ".".join(kept)


def match_stored_names(model: nn.Module, stored: Callable[[], Iterable[str]]) -> None:
    """Weights from the first release name inner wrappers, and the model then does so too."""
    model = unwrap(model)
    names = {n.replace("._orig_mod.", "."): _unwrapped_name(model, n) for n in model.state_dict()}
    if (wrapped := names.keys() - set(names.values())) and not wrapped.isdisjoint(stored()):
        setattr(model, _NAMES_WRAPPERS, True)


def all_tensors(model: nn.Module, *, sharded: bool = False) -> Tensors:
    """The model's own parameters and buffers, under every name that its state_dict gives them."""
    model = unwrap(model)
    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    tensors = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if problem := _why_unshareable(name, tensor, own, sharded):
            raise ConfigError(f"The model's {printable(name)} {problem}.")
        tensors[_unwrapped_name(model, name)] = tensor
    return tensors


def _why_unshareable(name: str, tensor: Tensor, own: set[int], sharded: bool) -> str | None:
    if id(tensor) not in own:
        return "is extra state, which cannot be averaged; keep it in a registered buffer instead"
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return "has no values yet; pass one batch through a lazy model first"
    if tensor.layout != torch.strided or (is_sharded(tensor) and not sharded):
        return "is sparse or sharded; make it an ordinary dense tensor"
    if tensor.dtype not in _DTYPES:
        return f"has the type {tensor.dtype}, which cannot be averaged; convert it to a wider one"
    if name.startswith(RESERVED_PREFIX):
        return f"starts with the reserved '{RESERVED_PREFIX}'; rename that submodule"
    return None


def distinct_tensors(model: nn.Module, *, sharded: bool = False) -> Tensors:
    """Each tensor once, under its first name."""
    first: dict[object, tuple[str, Tensor]] = {}
    for name, tensor in all_tensors(model, sharded=sharded).items():
        place: object = id(tensor)
        if tensor.numel() and not is_sharded(tensor):
            place = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        first.setdefault(place, (name, tensor))
    return dict(first.values())


def is_sharded(tensor: Tensor) -> bool:
    """Whether it is a DTensor, whose module is slow to import."""
    return hasattr(tensor, "device_mesh")


def is_frozen(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad


def plain(tensor: Tensor) -> Tensor:
    """The same memory, outside autograd, as real numbers."""
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()


def whole_tensors(model: nn.Module) -> Tensors:
    return {name: plain(tensor) for name, tensor in all_tensors(model).items()}


def shared_tensors(model: nn.Module) -> Tensors:
    """What the swarm averages. These are views: writing to one changes the model."""
    return {name: plain(tensor) for name, tensor in _trained(model, local=False).items()}


def local_tensors(model: nn.Module) -> Tensors:
    """What stays at this site, also as views."""
    return {name: plain(tensor) for name, tensor in _trained(model, local=True).items()}


def _trained(model: nn.Module, *, local: bool) -> Tensors:
    names, tensors = getattr(unwrap(model), LOCAL_NAMES, ()), distinct_tensors(model).items()
    return {name: t for name, t in tensors if not is_frozen(t) and (name in names) == local}


def parameter_names(model: nn.Module) -> list[str]:
    """The shared tensors that are parameters rather than buffers."""
    tensors = _trained(model, local=False).items()
    return [name for name, tensor in tensors if isinstance(tensor, nn.Parameter)]


def frozen_digests(model: nn.Module) -> dict[str, str]:
    tensors = distinct_tensors(model).items()
    return {name: digest({name: plain(t)}) for name, t in tensors if is_frozen(t)}


def as_bytes(tensor: Tensor) -> Tensor:
    """A tensor's values in row-major order, as uint8."""
    flat = tensor.reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)


def digest(tensors: Mapping[str, Tensor], preamble: str = "") -> str:
    """SHA-256 of names, types, shapes and values."""
    running = hashlib.sha256(preamble.encode())
    for name, tensor in sorted(tensors.items()):
        running.update(f"\0{name}\0{_describe(tensor)}\0".encode())
        running.update(as_bytes(tensor.cpu()).numpy().data)
    return running.hexdigest()


def _describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def write_tensors(
    tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file. A failure leaves nothing behind and raises OSError."""
    storages = set()
    separate = {}
    for name, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    try:
        save_file(separate, path, metadata)
    except SafetensorError as error:
        path.unlink(missing_ok=True)
        code = re.search(r"os error (\d+)", str(error))
        raise OSError(int(code[1]) if code else errno.EIO, str(error), str(path)) from None


def read_tensors(path: Path | str) -> Tensors:
    """Map a file's tensors, without those that belong to the daemon."""
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise PeerdError(
            f"{path} is not a whole safetensors file ({printable(str(error))}); replace it."
        ) from None
    return {name: t for name, t in tensors.items() if not name.startswith(RESERVED_PREFIX)}


def copy_into(targets: Mapping[str, Tensor], stored: Mapping[str, Tensor], source: str) -> None:
    """Overwrite `targets` in place: all of them or, if anything does not fit, none."""
    for name in (*targets, *stored):
        here, there = (
            _describe(side[name]) if name in side else "absent" for side in (targets, stored)
        )
        if here != there:
            raise ConfigError(
                f"{printable(name)} is {here} in the model but {there} in {source}; "
                "use the model that these weights belong to."
            )
    for name, target in targets.items():
        target.copy_(stored[name])


def load_shared(model: nn.Module, path: Path | str) -> Tensors:
    """Give the model a round's weights, and return them."""
    stored = read_tensors(path)
    copy_into(shared_tensors(model), stored, str(path))
    return stored


def load_given(model: nn.Module, path: Path | str) -> list[str]:
    """Load the weights that a task starts from, frozen ones included, in any float type.

    Returns the shared tensors that the file lacks, such as a new last layer.
    """
    given = read_tensors(path)
    match_stored_names(model, given.keys)
    own = whole_tensors(model)
    targets = {name: own[name] for name in given if name in own}
    cast = {name: t.to(own[name].dtype) if name in own else t for name, t in given.items()}
    copy_into(targets, cast, "the task's first weights")
    loaded = {tensor.data_ptr() for tensor in targets.values()}
    return [name for name, t in shared_tensors(model).items() if t.data_ptr() not in loaded]


def check_finite(tensors: Mapping[str, Tensor], received: Mapping[str, Tensor]) -> None:
    """Refuse a non-finite update. An entry that is as received, as in a mask of -inf, passes."""
    for name, tensor in tensors.items():
        start = received[name]
        # A finite sum proves every term finite, and is far faster to find.
        if not tensor.is_floating_point() or (tensor.sum().item() - start.sum().item()) * 0 == 0:
            continue
        now = tensor.cpu()
        unchanged = (now == start) | (now.isnan() & start.isnan())
        if not (unchanged | (now.isfinite() & start.isfinite())).all():
            raise NotFiniteError(
                f"The update of {printable(name)} holds NaN or infinity, so it was not "
                "contributed; lower the learning rate or check the data."
            )
