"""Build a task's GPT: its shape, its starting weights, and which of them are trained."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from peerd.data.examples import Site
from peerd.data.hub import WEIGHTS, published_file
from peerd.data.text.tokenizer import load_tokenizer
from peerd.errors import ConfigError
from peerd.models.gpt.blocks import Shape
from peerd.models.gpt.lora import add_adapters
from peerd.models.gpt.model import Gpt
from peerd.models.gpt.pretrained import read_gpt2, read_shape, read_weights
from peerd.task.language import GptModel, TextData
from peerd.task.schema import Task

MAX_SPARE_EMBEDDINGS = 128  # checkpoints pad their vocabulary to a round number


def build_gpt(task: Task, site: Site, *, pretrained: bool = True) -> Gpt:
    """With `pretrained=False` the published weights are left out, for a caller that has them all.

    Then an export's config.json, given as the file "config", stands in for the published one.
    """
    spec, data = task.model, task.data
    assert isinstance(spec, GptModel) and isinstance(data, TextData)
    vocabulary = load_tokenizer(task, site.files).size
    if spec.pretrained is None:
        shape = Shape(spec.style, *spec.sizes, vocabulary, data.context_length)
    else:
        own_config = None if pretrained else site.files.get("config")
        shape = read_shape(own_config or source_file(spec.pretrained, "config.json", site))
        check_fit(spec.pretrained, shape, vocabulary, data.context_length)
    attached = read_weights(site.files["weights"]) if "weights" in site.files else {}
    source = spec.pretrained if pretrained else None
    with torch.device("meta" if source else "cpu"):  # meta: no time spent on drawing weights
        model = Gpt(shape, spec.dropout, spec.layer_drop, spec.gradient_checkpointing)

    base = list(model.state_dict())
    if source is not None:
        published = read_gpt2(source_file(source, WEIGHTS, site), base)
        assign(model, published, source, whole=True)
    elif spec.fine_tune == "full" or not pretrained:
        model.initialise()
    elif not attached.keys() >= set(base):
        raise ConfigError(
            f'model.fine_tune = "{spec.fine_tune}" would freeze random weights; set '
            "model.pretrained, or start the task from a fully trained model of the same shape."
        )

    if spec.fine_tune != "full":
        model.requires_grad_(False)
    if spec.fine_tune == "last_layer":
        model.blocks[-1].requires_grad_(True)
        model.final_norm.requires_grad_(True)
    elif spec.fine_tune == "lora":
        add_adapters(model, spec.lora, task.training.seed)
    assign(model, attached, "The model that the task starts from")
    return model


def source_file(source: str, name: str, site: Site) -> Path:
    # What is loaded reaches the other members, so a task alone must not open a site's folder.
    if source.startswith("/") and source not in (site.allowed_models or ()):
        raise ConfigError(
            f"The task loads weights from the folder {source}; if they may be shared with the "
            "swarm, add that path to policy.allowed_models in config.toml."
        )
    return published_file(source, name)


def check_fit(source: str, shape: Shape, vocabulary: int, context_length: int) -> None:
    if not 0 <= shape.vocabulary - vocabulary <= MAX_SPARE_EMBEDDINGS:
        raise ConfigError(
            f"{source} knows {shape.vocabulary} tokens and the task's tokenizer has {vocabulary}; "
            "remove data.tokenizer to use the model's own."
        )
    if context_length > shape.positions:
        raise ConfigError(
            f"{source} reads at most {shape.positions} tokens; lower data.context_length."
        )


def assign(model: Gpt, tensors: Mapping[str, Tensor], source: str, *, whole: bool = False) -> None:
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    found = {name: tensor.shape for name, tensor in tensors.items()}
    for name in expected if whole else found:
        if found.get(name) != expected.get(name):
            raise ConfigError(
                f"{source} does not fit this task's model at {name}; "
                "use weights with the same sizes, tokenizer and adapters."
            )
    floats = {name: tensor.float() for name, tensor in tensors.items()}
    model.load_state_dict(floats, strict=False, assign=True)
