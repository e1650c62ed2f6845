"""Build a task's GPT: its shape, its starting weights, and which of them are trained.

A GPT-2 checkpoint is read in the Hugging Face layout: JSON and safetensors, never pickle.
LoRA (Hu et al. 2021) is a frozen linear layer plus a trained product of two thin matrices.
"""

import hashlib
import math
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from peerd.data.examples import Site
from peerd.data.hub import WEIGHTS, published_file
from peerd.data.text.tokenizer import MAX_VOCABULARY, load_tokenizer
from peerd.errors import ConfigError, printable
from peerd.models.gpt.model import NORM_EPSILON, Gpt, Shape
from peerd.task.language import Context, GptModel, Layers, Lora, TextData, Width
from peerd.task.schema import Task

MAX_SPARE_EMBEDDINGS = 128  # checkpoints pad their vocabulary to a round number

GPT2_NAMES = {
    "embedding.": "wte.",
    "positions.": "wpe.",
    "final_norm.": "ln_f.",
    "blocks.": "h.",
    "attention_norm.": "ln_1.",
    "attention.qkv.": "attn.c_attn.",
    "attention.out.": "attn.c_proj.",
    "mlp_norm.": "ln_2.",
    "mlp.up.": "mlp.c_fc.",
    "mlp.down.": "mlp.c_proj.",
}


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


class Gpt2Config(msgspec.Struct, kw_only=True):
    """The keys of config.json that change the result. A value that we cannot honour is refused."""

    model_type: Literal["gpt2"]
    n_layer: Layers = 12
    n_head: Width = 12
    n_embd: Width = 768
    n_positions: Context = 1024
    vocab_size: Annotated[int, Meta(ge=1, le=MAX_VOCABULARY)] = 50257
    activation_function: Literal["gelu_new", "gelu_pytorch_tanh"] = "gelu_new"
    layer_norm_epsilon: Annotated[float, Meta(ge=NORM_EPSILON, le=NORM_EPSILON)] = NORM_EPSILON
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True

    def __post_init__(self) -> None:
        if not self.scale_attn_weights or self.scale_attn_by_inverse_layer_idx:
            raise ValueError("its attention is scaled differently")
        if not self.tie_word_embeddings:
            raise ValueError("its output layer is not tied to the embedding")
        if self.n_embd % self.n_head:
            raise ValueError("n_embd is not a multiple of n_head")


def renamed(name: str, names: Mapping[str, str]) -> str:
    for ours, theirs in names.items():
        name = name.replace(ours, theirs)
    return name


def flipped(name: str, tensor: Tensor) -> Tensor:
    """GPT-2 stores its blocks' matrices as (inputs, outputs). This converts either way."""
    return (tensor.T if name.startswith("blocks.") and tensor.dim() == 2 else tensor).contiguous()


def read_shape(path: Path) -> Shape:
    try:
        config = msgspec.json.decode(path.read_bytes(), type=Gpt2Config)
    except msgspec.DecodeError as error:
        raise ConfigError(
            f"{path} is not a standard GPT-2's ({printable(str(error), 120)}); "
            "set model.pretrained to one, such as distilbert/distilgpt2."
        ) from None
    sizes = config.n_layer, config.n_head, config.n_embd, config.vocab_size, config.n_positions
    return Shape("gpt2", *sizes)


def read_gpt2(path: Path, names: list[str]) -> dict[str, Tensor]:
    """Those of our tensors `names` that the checkpoint has."""
    stored = {name.removeprefix("transformer."): t for name, t in read_weights(path).items()}
    theirs = {name: renamed(name, GPT2_NAMES) for name in names}
    return {name: flipped(name, stored.pop(key)) for name, key in theirs.items() if key in stored}


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError:
        raise ConfigError(f"{path} is not a whole safetensors file; fetch it again.") from None


class LoraLinear(nn.Module):
    """Computes with weight + scale * lora_b @ lora_a. The base's tensors keep their names."""

    def __init__(self, base: nn.Linear, settings: Lora, seed: str) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self.scale = settings.alpha / settings.rank
        first = first_factor(settings.rank, base.in_features, seed)
        self.lora_a = nn.Parameter(first, requires_grad=not settings.freeze_first)
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, settings.rank))

    def forward(self, x: Tensor) -> Tensor:
        change = F.linear(F.linear(x, self.lora_a) * self.scale, self.lora_b)
        return F.linear(x, self.weight, self.bias) + change

    def merged_weight(self) -> Tensor:
        return self.weight + self.scale * self.lora_b @ self.lora_a


def first_factor(rank: int, inputs: int, seed: str) -> Tensor:
    """Uniform within 1 / sqrt(inputs), with the same bits on every CPU.

    A frozen factor is never sent, and torch's generators differ between CPUs. So this uses
    hashed integers and one correctly rounded multiplication.
    """
    stream = hashlib.shake_128(seed.encode()).digest(2 * rank * inputs)
    integers = np.frombuffer(stream, "<i2").reshape(rank, inputs)
    return torch.from_numpy(integers.astype(np.float32) * np.float32(2**-15 / math.sqrt(inputs)))


def add_adapters(model: nn.Module, settings: Lora, seed: int) -> None:
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    chosen: set[str] = set()
    for pattern in settings.targets:
        names = {n for n in layers if fnmatchcase(n, pattern) or fnmatchcase(n, f"*.{pattern}")}
        if not names:
            raise ConfigError(
                f'model.lora.targets has "{pattern}", which matches no layer; each blocks.N has '
                "attention.qkv, attention.out, mlp.up and mlp.down."
            )
        chosen |= names
    for name in chosen:
        model.set_submodule(name, LoraLinear(layers[name], settings, f"{seed}:{name}"))


def adapters(model: nn.Module) -> dict[str, LoraLinear]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, LoraLinear)}
