"""Write a folder that transformers opens, with LoRA's adapters merged or in PEFT's layout."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from peerd.data.base_model import BaseModel, import_extra, quiet
from peerd.data.examples import Site
from peerd.data.text.templates import ModelTokenizer
from peerd.data.text.tokenizer import base_model
from peerd.models.gpt.export import chat_template, write_for_transformers
from peerd.models.transformers.build import ADAPTER, head_layers
from peerd.models.transformers.networks import CausalModel, PublishedNetwork
from peerd.task.data import TableData
from peerd.task.schema import Task

CLASSIFIER_USAGE = """

Call the tokenizer with `truncation=True`, which cuts a text as training did. `preprocessing.json`
says what the logits stand for. A number is the logit times its `spread`, plus its `centre`."""


@torch.no_grad()
def export_transformers(
    model: nn.Module, task: Task, site: Site, folder: Path, merge: bool = True
) -> dict[str, Path]:
    """Returns the files that peerd needs to open the export without the hub, by role."""
    assert isinstance(model, PublishedNetwork)
    base, network = base_model(task, site.files, site.model_folders), model.network
    weights = {name: t for name, t in model.state_dict().items() if ".lora_" not in name}
    if merge:
        for name, layer in network.named_modules():
            if hasattr(layer, "lora_A"):
                weights[f"{name}.weight"] = layer.weight + layer.get_delta_weight(ADAPTER)
    with quiet(import_extra("transformers")):
        _tokenizer(base, network, task).save_pretrained(folder)
        network.save_pretrained(folder, state_dict=weights)
    if not merge:
        _write_adapter(model, base, folder / "adapter")
    return base.settings()


def _tokenizer(base: BaseModel, network: Any, task: Task) -> Any:
    """It prepares text as training did. A language model also learns where its answers end."""
    if isinstance(task.data, TableData):
        own = base.tokenizer()
        own.pad_token_id = network.config.get_text_config().pad_token_id
        own.model_max_length, own.padding_side = task.data.context_length, "right"
        return own
    tokenizer = ModelTokenizer(base)
    network.generation_config.eos_token_id = sorted(tokenizer.chat_format().stops)
    if not tokenizer.own.chat_template:
        tokenizer.own.chat_template = chat_template(tokenizer)
    return tokenizer.own


def _write_adapter(model: PublishedNetwork, base: BaseModel, folder: Path) -> None:
    """A classifier's head goes with it, so that it also works on the published model."""
    causal = isinstance(model, CausalModel)
    head = [] if causal else list(head_layers(model.network))
    config = copy.copy(model.network.peft_config[ADAPTER])
    config.task_type, config.modules_to_save = "CAUSAL_LM" if causal else "SEQ_CLS", head or None
    config.base_model_name_or_path, config.revision = base.name.partition("@")[0], base.pin.commit
    config.inference_mode = True
    config.save_pretrained(str(folder))
    tensors = {
        f"base_model.model.{name.replace(f'.{ADAPTER}.', '.')}": tensor
        for name, tensor in model.state_dict().items()
        if ".lora_" in name or name.startswith(tuple(f"{layer}." for layer in head))
    }
    write_for_transformers(folder / "adapter_model.safetensors", tensors)


def usage(task: Task) -> str:
    if isinstance(task.data, TableData):
        auto, command = "AutoModelForSequenceClassification", "predict --model . --data PATH"
    else:
        auto, command = "AutoModelForCausalLM", 'generate --model . "prompt"'
    return (
        f"```python\nfrom transformers import {auto}, AutoTokenizer\n\n"
        f'model = {auto}.from_pretrained(".")\ntokenizer = AutoTokenizer.from_pretrained(".")\n'
        "```\n\nIf there is an `adapter` folder, add it with "
        f'`peft.PeftModel.from_pretrained(model, "adapter")`. '
        f"`peerd {command}` opens this folder too."
    ) + CLASSIFIER_USAGE * isinstance(task.data, TableData)
