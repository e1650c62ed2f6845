"""Read a GPT-2 checkpoint in the Hugging Face layout: JSON and safetensors, never pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from peerd.data.text.vocabulary import MAX_VOCABULARY
from peerd.errors import ConfigError, printable
from peerd.models.gpt.blocks import NORM_EPSILON, Shape
from peerd.task.language import Context, Layers, Width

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
