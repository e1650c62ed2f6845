"""Write a folder that `transformers` opens: GPT-2 blocks as GPT-2, modern ones as NanoChat."""

import json
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from peerd.data.examples import Site
from peerd.data.text.tokenizer import ChatFormat, Tokenizer, load_tokenizer
from peerd.models.gpt.build import GPT2_NAMES, Gpt2Config, adapters, flipped, renamed
from peerd.models.gpt.model import NORM_EPSILON, ROTARY_BASE, Gpt, Shape
from peerd.models.tensors import write_tensors
from peerd.task.language import GptModel, Lora
from peerd.task.schema import Task

NANOCHAT_NAMES = {
    "embedding.": "embed_tokens.",
    "blocks.": "layers.",
    "attention.out.": "self_attn.o_proj.",
    "mlp.up.": "mlp.fc1.",
    "mlp.down.": "mlp.fc2.",
}
CHAT_TEMPLATE = (
    "{% set opening = OPENING %}{% set closing = CLOSING %}{{ bos_token }}"
    "{% for turn in messages %}{{ opening[turn.role] + turn.content + closing[turn.role] }}"
    "{% endfor %}{% if add_generation_prompt %}{{ opening.assistant }}{% endif %}"
)


@torch.no_grad()
def export_gpt(
    model: nn.Module, task: Task, site: Site, folder: Path, merge: bool = True
) -> dict[str, Path]:
    """With `merge=False`, LoRA's adapters go beside the base, into adapter/ in PEFT's layout.

    Returns the files that peerd needs to open the export without the hub, by role.
    """
    assert isinstance(model, Gpt) and isinstance(task.model, GptModel)
    tokenizer = load_tokenizer(task, site.files)
    weights = {name: tensor for name, tensor in model.state_dict().items() if ".lora_" not in name}
    folder.mkdir(parents=True, exist_ok=True)
    if merge:
        weights |= {f"{name}.weight": a.merged_weight() for name, a in adapters(model).items()}
    elif adapters(model):
        write_adapters(model, task.model.lora, folder / "adapter")
    write_for_transformers(folder / "model.safetensors", their_layout(weights, model.shape))
    stops = sorted(ChatFormat(tokenizer).stops)
    ends = {"bos_token_id": tokenizer.start, "eos_token_id": stops if stops[1:] else stops[0]}
    write_json(folder / "config.json", their_config(model.shape, task.model.dropout) | ends)
    write_tokenizer(tokenizer, model.shape, folder)
    return {"config": folder / "config.json"}


def usage(task: Task) -> str:
    return '`transformers` opens this folder, and so does `peerd generate --model . "prompt"`.'


def their_layout(weights: dict[str, Tensor], shape: Shape) -> dict[str, Tensor]:
    if not shape.modern:
        return {
            f"transformer.{renamed(name, GPT2_NAMES)}": (
                tensor if ".lora_" in name else flipped(name, tensor)
            )
            for name, tensor in weights.items()
        }
    result = {}
    for name, tensor in weights.items():
        name = f"model.{renamed(name, NANOCHAT_NAMES)}"
        if "attention.qkv." not in name:
            result[name] = tensor
            continue
        # Three layers in place of our fused one. They share an adapter's first factor.
        parts = [tensor] * 3 if ".lora_A" in name else tensor.chunk(3)
        for letter, part in zip("qkv", parts, strict=True):
            result[name.replace("attention.qkv.", f"self_attn.{letter}_proj.")] = part.clone()
    return result


def their_config(shape: Shape, dropout: float) -> dict[str, Any]:
    if shape.modern:
        return {
            "architectures": ["NanoChatForCausalLM"],
            "model_type": "nanochat",
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "hidden_size": shape.width,
            "intermediate_size": 4 * shape.width,
            "max_position_embeddings": shape.positions,
            "vocab_size": shape.vocabulary,
            "rms_norm_eps": NORM_EPSILON,
            "rope_parameters": {"rope_type": "default", "rope_theta": ROTARY_BASE},
            "attention_dropout": dropout,
            "final_logit_softcapping": None,
            "pad_token_id": None,
            "tie_word_embeddings": True,
        }
    config = Gpt2Config(
        model_type="gpt2",
        n_layer=shape.layers,
        n_head=shape.heads,
        n_embd=shape.width,
        n_positions=shape.positions,
        vocab_size=shape.vocabulary,
    )
    dropouts = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], dropout)
    return {"architectures": ["GPT2LMHeadModel"], **msgspec.structs.asdict(config), **dropouts}


def write_adapters(model: Gpt, settings: Lora, folder: Path) -> None:
    factors: dict[str, Tensor] = {}
    for name, layer in adapters(model).items():
        factors |= {f"{name}.lora_A.weight": layer.lora_a, f"{name}.lora_B.weight": layer.lora_b}
    factors = their_layout(factors, model.shape)
    folder.mkdir(exist_ok=True)
    write_for_transformers(
        folder / "adapter_model.safetensors",
        {f"base_model.model.{name}": tensor for name, tensor in factors.items()},
    )
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": settings.rank,
        "lora_alpha": settings.alpha,
        "fan_in_fan_out": not model.shape.modern,
        "target_modules": sorted({name.partition(".lora_")[0] for name in factors}),
    }
    write_json(folder / "adapter_config.json", config)


def chat_template(tokenizer: Tokenizer) -> str:
    """peerd's own layout of a conversation, in Jinja."""
    backend, chat = tokenizer.backend, ChatFormat(tokenizer)
    template = CHAT_TEMPLATE
    for blank, markers in {"OPENING": chat.opening, "CLOSING": chat.closing}.items():
        spelled = {role: backend.decode(tokens, False) for role, tokens in markers.items()}
        template = template.replace(blank, json.dumps(spelled), 1)
    return template


def write_tokenizer(tokenizer: Tokenizer, shape: Shape, folder: Path) -> None:
    backend = tokenizer.backend
    (folder / "tokenizer.json").write_text(backend.to_str(), "utf-8")
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": backend.id_to_token(tokenizer.start),
        "eos_token": backend.id_to_token(tokenizer.end),
        "model_max_length": shape.positions,
        "model_input_names": ["input_ids", "attention_mask"],
        "chat_template": chat_template(tokenizer),
    }
    write_json(folder / "tokenizer_config.json", config)


def write_for_transformers(path: Path, tensors: dict[str, Tensor]) -> None:
    write_tensors(tensors, path, {"format": "pt"})


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
