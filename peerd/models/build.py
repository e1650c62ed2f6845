"""Turn a task's [model] table into a PyTorch module."""

import math

import torch
from torch import nn

from peerd.config.factories import call_factory
from peerd.config.policy import model_refusal
from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.models.cnn import cnn_layers
from peerd.models.layers import OneNumber, dense_layers
from peerd.models.linear import LinearPredictor
from peerd.models.mobilenet import mobilenet_layers
from peerd.models.pretrained import timm_layers
from peerd.models.published import published_kind
from peerd.models.site_local import keep_local
from peerd.models.unet import Unet
from peerd.objectives.choose import objective_for
from peerd.task.data import ImageData, TableData
from peerd.task.linear import Design, LinearModel
from peerd.task.model import (
    CnnModel,
    CustomModel,
    ExternalModel,
    MlpModel,
    MobileNetModel,
    TimmModel,
)
from peerd.task.schema import Task
from peerd.task.segmentation import SegmentationData, UnetModel


def build_model(task: Task, site: Site, *, pretrained: bool = True) -> nn.Module:
    """The task's model, seeded by the task.

    It maps a batch to the outputs that the task's objective expects.
    With `pretrained=False` no published weights are fetched, for a caller that has its own.
    """
    if refusal := model_refusal(task, site.allowed_models):
        raise ConfigError(refusal)
    if isinstance(task.model, ExternalModel):
        raise ConfigError(
            f"The model of task {task.name} is external, so only your own script can build it; "
            "load the weights there with peerd.attach."
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(task.training.seed)
        model = _network(task, site, pretrained)
    if patterns := getattr(task.model, "local", ()):
        keep_local(model, patterns)
    return model


def _network(task: Task, site: Site, pretrained: bool) -> nn.Module:
    if published := published_kind(task):
        return published.build(task, site, pretrained=pretrained)
    if isinstance(task.model, LinearModel):
        return LinearPredictor(Design.of(task))
    if isinstance(task.model, UnetModel) and isinstance(task.data, SegmentationData):
        return Unet(**task.model.arguments(task.data))
    if isinstance(task.model, CustomModel):
        return _own_model(task.model)
    return nn.Sequential(*built_in_layers(task, pretrained))


def _own_model(spec: CustomModel) -> nn.Module:
    model = call_factory("model", spec.factory, spec.arguments)
    if not isinstance(model, nn.Module):
        raise ConfigError(
            f"The task's model.factory {spec.factory} gave a {type(model).__name__}; "
            "make it return an nn.Module."
        )
    return model


def built_in_layers(task: Task, pretrained: bool) -> list[nn.Module]:
    spec, data = task.model, task.data
    shape = objective_for(task).shape
    outputs = math.prod(shape)
    match spec, data:
        case MlpModel(), TableData():
            layers = dense_layers(data.width, spec.hidden, outputs, spec.norm, spec.dropout)
        case MlpModel(), ImageData():
            pixels = data.channels * math.prod(data.size)
            layers = dense_layers(pixels, spec.hidden, outputs, spec.norm, spec.dropout)
        case CnnModel(), ImageData():
            layers = cnn_layers(spec, data, outputs)
        case MobileNetModel(), ImageData():
            layers = mobilenet_layers(spec, data, outputs)
        case TimmModel(), ImageData():
            layers = timm_layers(spec, data, outputs, pretrained)
        case _:
            raise ConfigError(
                f"In task {task.name}, model.kind cannot read this data.kind; "
                'use "mlp" for tables, "cnn" for images or "gpt" for text.'
            )
    return layers if shape else [*layers, OneNumber()]
