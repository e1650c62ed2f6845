"""A model of the installed timm library, by name, with its published weights."""

import difflib
from typing import Any

import torch
from torch import Tensor, nn

from peerd.data.hub import WEIGHTS, published_file
from peerd.errors import ConfigError, printable
from peerd.extras import install_command
from peerd.task.data import ImageData
from peerd.task.model import TimmModel


class Standardise(nn.Module):
    """Move pixels from 0..1 to the scale on which the network was pretrained."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: list[float], deviation: list[float], channels: int) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("deviation", deviation)):
            by_channel = values if len(values) == channels else [sum(values) / len(values)]
            self.register_buffer(name, torch.tensor(by_channel).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class FrozenBody(nn.Module):
    """A network of which only the classifier learns, so the rest keeps its running statistics."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        classifiers = network.get_classifier()  # a distilled network has two
        for classifier in classifiers if isinstance(classifiers, tuple) else (classifiers,):
            classifier.requires_grad_(True)
        self.train()

    def train(self, mode: bool = True) -> "FrozenBody":
        self.training = mode
        self.network.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.network(images)
        return outputs


def import_timm() -> Any:
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # RuntimeError: torchvision for another torch
        raise ConfigError(
            f"The task's model needs timm, which cannot be imported ({printable(str(error))}); "
            f"run `{install_command('timm')}`, with the package index that your torch came from."
        ) from None
    return timm


def fetch_weights(name: str, repository: str | None) -> str:
    """Download safetensors only: left to itself, timm falls back to files that are pickles."""
    if not repository:
        raise ConfigError(
            f"timm has no safetensors weights for the task's model.name {name}; "
            "choose another name or set model.pretrained = false."
        )
    return str(published_file(repository, WEIGHTS))


def timm_layers(spec: TimmModel, data: ImageData, outputs: int, fetch: bool) -> list[nn.Module]:
    timm = import_timm()
    try:
        published = timm.get_pretrained_cfg(spec.name, allow_unregistered=False)
    except RuntimeError:
        known = timm.list_pretrained() + timm.list_models()
        nearest = difflib.get_close_matches(spec.name, known, 1) or ["resnet18"]
        raise ConfigError(
            f"The task's model.name {spec.name} is not a model of timm {timm.__version__}; "
            f"use one of timm.list_models(), such as {nearest[0]}."
        ) from None
    options: dict[str, Any] = {"num_classes": outputs, "in_chans": data.channels}
    if published.fixed_input_size and data.size != tuple(published.input_size[1:]):
        options["img_size"] = data.size
    if fetch and spec.pretrained:
        file = fetch_weights(spec.name, published.hf_hub_id)
        options |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"file": file, "custom_load": False},
        }
    network = timm.create_model(spec.name, **options)
    standardise = Standardise(list(published.mean), list(published.std), data.channels)
    return [standardise, FrozenBody(network) if spec.freeze else network]
