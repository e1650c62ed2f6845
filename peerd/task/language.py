"""The task's [data] and [model] tables for language models."""

import re
from collections.abc import Iterator, Set
from typing import Annotated, Any, Literal

from msgspec import Meta

from peerd.task.fields import Complaint, Fraction, Positive, Section, unused
from peerd.task.model import NetworkModel

MAX_CONTEXT_TOKENS = 2**17

Preset = Literal[
    "gpt-nano", "gpt-micro", "gpt-mini", "gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl"
]
BlockStyle = Literal["gpt2", "modern"]
FineTune = Literal["full", "last_layer", "lora"]
Layers = Annotated[int, Meta(ge=1, le=256)]
Width = Annotated[int, Meta(ge=1, le=2**14)]
Context = Annotated[int, Meta(ge=2, le=MAX_CONTEXT_TOKENS)]

PRESETS: dict[Preset, tuple[int, int, int]] = {  # layers, heads, width
    "gpt-nano": (3, 3, 48),
    "gpt-micro": (4, 4, 128),
    "gpt-mini": (6, 6, 192),
    "gpt2": (12, 12, 768),
    "gpt2-medium": (24, 16, 1024),
    "gpt2-large": (36, 20, 1280),
    "gpt2-xl": (48, 25, 1600),
}


def is_hub_name(name: str) -> bool:
    """Whether `name` reads as a Hugging Face repository, with an optional @revision."""
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w.-]*)?", name, re.ASCII) is not None


class TextData(Section, frozen=True, kw_only=True, tag="text", tag_field="kind"):
    # "bytes", "characters", a .json file at the owner's site, or a Hugging Face name.
    # Absent: the pretrained model's own, or else "bytes".
    tokenizer: str | None = None
    context_length: Context = 128
    validation_split: Fraction = 0.01

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        name = self.tokenizer
        if name == "bpe":
            yield "tokenizer", "must name a trained file; make one with `peerd tokenizer train`"
        elif name is not None and not name.endswith(".json") and not is_hub_name(name):
            yield (
                "tokenizer",
                'must be "bytes", "characters", a .json file or a Hugging Face name',
            )
        elif name in ("bytes", "characters") and getattr(task.model, "pretrained", None):
            yield "tokenizer", "is not the one that the pretrained model learned; remove it"


class Lora(Section, frozen=True, kw_only=True):
    rank: Annotated[int, Meta(ge=1, le=1024)] = 8
    alpha: Positive = 16.0
    targets: Annotated[tuple[str, ...], Meta(min_length=1, max_length=64)] = ("*",)  # layer names
    freeze_first: bool = False  # makes the mean of the factors the mean of their products


class GptModel(NetworkModel, frozen=True, kw_only=True, tag="gpt", tag_field="kind"):
    preset: Preset = "gpt-nano"
    block: BlockStyle | None = None  # absent: "gpt2" for the gpt2 presets, else "modern"
    layers: Layers | None = None
    heads: Width | None = None
    width: Width | None = None
    pretrained: str | None = None  # a Hugging Face name or an absolute folder; it fixes the sizes
    fine_tune: FineTune = "full"
    lora: Lora = Lora()
    dropout: Fraction = 0.0
    layer_drop: Fraction = 0.0
    gradient_checkpointing: bool = False

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Layers, heads and width of a model that is not pretrained."""
        layers, heads, width = PRESETS[self.preset]
        return self.layers or layers, self.heads or heads, self.width or width

    @property
    def style(self) -> BlockStyle:
        return self.block or ("gpt2" if self.preset.startswith("gpt2") else "modern")

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if self.fine_tune != "lora":
            yield from unused(["lora"], given, 'unless fine_tune is "lora"')
        if self.fine_tune == "last_layer":
            yield from unused(["gradient_checkpointing"], given, "when one block is trained")
        if self.pretrained is not None:
            shape = ["preset", "block", "layers", "heads", "width"]
            yield from unused(shape, given, "with a pretrained model")
            if not self.pretrained.startswith("/") and not is_hub_name(self.pretrained):
                yield "pretrained", "must be a Hugging Face name or the absolute path of a folder"
            return
        _, heads, width = self.sizes
        key = "width" if "width" in given else "heads"
        if width % heads:
            yield key, f"does not fit: a width of {width} must be a multiple of the {heads} heads"
        elif self.style == "modern" and width // heads % 2:
            yield key, "does not fit: rotary positions need width / heads to be even"
