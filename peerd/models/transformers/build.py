"""Build a task's transformers model: its published weights, and which of them are trained."""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from peerd.data.base_model import BaseModel, import_extra
from peerd.data.examples import Site
from peerd.data.text.tokenizer import base_model
from peerd.errors import ConfigError, printable
from peerd.models.gpt.build import first_factor
from peerd.models.transformers.networks import (
    CausalModel,
    PublishedNetwork,
    TextClassifier,
    positions_of,
)
from peerd.objectives.choose import objective_for
from peerd.objectives.labels import SeveralLabels
from peerd.task.cells import fold
from peerd.task.data import TableData
from peerd.task.language import Lora, TextData
from peerd.task.schema import Task
from peerd.task.transformers import TransformersModel

ADAPTER = "default"  # peft's name for a model's only one
# A config.json could otherwise name kernels on the hub, which are code.
BUILT_IN_CODE = {"attn_implementation": None, "experts_implementation": None}


def build_transformers(task: Task, site: Site, *, pretrained: bool = True) -> PublishedNetwork:
    """With `pretrained=False` the weights are left unset, for a caller that has them all."""
    spec, data = task.model, task.data
    assert isinstance(spec, TransformersModel) and isinstance(data, TextData | TableData)
    base = base_model(task, site.files, site.model_folders)
    config = base.config()
    _check_length(base, config, data.context_length)
    if isinstance(data, TextData):
        _check_causal(base, config)
        model: PublishedNetwork = CausalModel(_load(base, config, "CausalLM", pretrained))
        head = []
    else:
        _describe_outputs(base, config, task)
        model = TextClassifier(_load(base, config, "SequenceClassification", pretrained))
        head = list(head_layers(model.network).values())
    network = model.network
    if spec.fine_tune != "full":
        network.requires_grad_(False)
    if spec.fine_tune == "lora":
        _add_adapters(network, spec.lora, head, task.training.seed)
    for layer in head + (_last_layers(base, network) if spec.fine_tune == "last_layer" else []):
        layer.requires_grad_(True)
    if spec.gradient_checkpointing:
        if not network.supports_gradient_checkpointing:
            raise ConfigError(f"{base.name} cannot recompute; remove model.gradient_checkpointing.")
        network.activation_checkpointing_enable()
    return model.train()


def _check_length(base: BaseModel, config: Any, length: int) -> None:
    if length > (most := positions_of(config)):
        raise ConfigError(f"{base.name} reads at most {most} tokens; lower data.context_length.")


def _check_causal(base: BaseModel, config: Any) -> None:
    """transformers would load BERT as a language model, which then reads each answer ahead."""
    masked = type(config) in import_extra("transformers").MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or (masked and not getattr(config, "is_decoder", False)):
        raise ConfigError(
            f"{base.name} does not write from left to right; name a causal language model, or "
            'classify texts with data.kind = "table".'
        )


def _describe_outputs(base: BaseModel, config: Any, task: Task) -> None:
    objective = objective_for(task)
    names = list(objective.classes) or [f"output_{i}" for i in range(math.prod(objective.shape))]
    ours, theirs = [*map(fold, names)], [fold(n) for _, n in sorted(config.id2label.items())]
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise ConfigError(
            f"{base.name} was trained with these classes in another order; list data.classes as "
            f"{printable(', '.join(theirs))}."
        )
    config.id2label = dict(enumerate(names))
    config.label2id = {name: index for index, name in enumerate(names)}
    config.problem_type = (
        "multi_label_classification" if isinstance(objective, SeveralLabels) else None
    )
    if (text := config.get_text_config()).pad_token_id is None:  # as in most language models
        tokenizer = base.tokenizer()
        known = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        text.pad_token_id = next(token for token in known if token is not None)


def _load(base: BaseModel, config: Any, purpose: str, pretrained: bool) -> Any:
    options = {"dtype": torch.float32, "trust_remote_code": False, **BUILT_IN_CODE}
    with base.opened(weights=pretrained) as (transformers, folder):
        auto = getattr(transformers, f"AutoModelFor{purpose}")
        if not pretrained:
            with import_extra("transformers.initialization").no_init_weights():
                network = auto.from_config(config, **options)
            network.tie_weights()
            return network
        network, found = auto.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            use_kernels=False,
            local_files_only=True,
            ignore_mismatched_sizes=True,  # a head for other classes; the rest is checked below
            output_loading_info=True,
            **options,
        )
    new = () if purpose == "CausalLM" else tuple(f"{name}." for name in head_layers(network))
    unset = {*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])}
    if lacking := sorted(name for name in unset if not name.startswith(new)):
        raise ConfigError(
            f"The weights of {base.name} lack {printable(lacking[0])} in the shape that its "
            "config.json gives, so it would be random; name a whole model."
        )
    return network


def head_layers(network: Any) -> dict[str, nn.Module]:
    """What a classifier adds to the published body. These are trained under any kind of tuning."""
    body = network.base_model
    layers = {name: layer for name, layer in network.named_children() if layer is not body}
    if isinstance(pooler := getattr(body, "pooler", None), nn.Module):
        layers[f"{network.base_model_prefix}.pooler"] = pooler
    return {name: layer for name, layer in layers.items() if list(layer.parameters())}


def _last_layers(base: BaseModel, network: Any) -> list[nn.Module]:
    """The last block, and the final norm beside the list of blocks."""
    count = getattr(network.config.get_text_config(), "num_hidden_layers", None)
    for parent in network.modules():
        children = dict(parent.named_children())
        for blocks in children.values():
            if isinstance(blocks, nn.ModuleList) and len(blocks) == count:
                norms = [name for name, layer in children.items() if "Norm" in type(layer).__name__]
                return [blocks[-1], *(children[name] for name in norms if "emb" not in name)]
    raise ConfigError(f'{base.name} has no last block; set model.fine_tune to "lora" or "full".')


def _add_adapters(network: Any, settings: Lora, head: Iterable[nn.Module], seed: int) -> None:
    peft, conv1d = import_extra("peft"), import_extra("transformers.pytorch_utils").Conv1D
    outside = {network.get_output_embeddings(), *(m for layer in head for m in layer.modules())}
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | conv1d) and layer not in outside
    }
    chosen: set[str] = set()
    for pattern in settings.targets:
        names = {n for n in layers if fnmatchcase(n, pattern) or fnmatchcase(n, f"*.{pattern}")}
        if not names:
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise ConfigError(
                f'model.lora.targets has "{printable(pattern)}", which matches no layer; '
                f"choose from {printable(known)}."
            )
        chosen |= names
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules=sorted(chosen),
        fan_in_fan_out=isinstance(layers[min(chosen)], conv1d),
    )
    try:
        peft.inject_adapter_in_model(config, network, ADAPTER)
    except ValueError as error:  # such as a layer whose weights the model uses without calling it
        cause = printable(str(error)).rstrip(".")
        raise ConfigError(
            f"peft cannot adapt these layers ({cause}); change model.lora.targets."
        ) from None
    for name in chosen:
        first = network.get_submodule(name).lora_A[ADAPTER]
        values = first_factor(settings.rank, first.in_features, f"{seed}:{name}")
        first.weight = nn.Parameter(values, requires_grad=not settings.freeze_first)
