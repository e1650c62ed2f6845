"""Each record's own gradient, clipped and summed. Opacus does it for a whole batch where it can."""

import copy
import warnings
from collections.abc import Callable

import torch
from opacus import GradSampleModule
from opacus.grad_sample import register_grad_sampler
from opacus.grad_sample.conv import compute_conv_grad_sample
from opacus.optimizers import DPOptimizer
from torch import Tensor, nn

from peerd.data.examples import Batch
from peerd.objectives.objective import Objective, Sums

MAX_GRADIENT_VALUES = 1 << 25  # held at once, over the records of a batch
PROBE_TOLERANCE = 1e-3

# Opacus hooks every layer, also the first, whose input needs no gradient.
warnings.filterwarnings("ignore", "Full backward hook is firing")


def _convolution_gradients(layer: nn.Conv2d, inputs: list[Tensor], backprops: Tensor) -> object:
    """Opacus's own rule, which reads the wrong values from channels-last images."""
    return compute_conv_grad_sample(layer, [inputs[0].contiguous()], backprops)


register_grad_sampler(nn.Conv2d)(_convolution_gradients)


class RecordGradients:
    def __init__(self, objective: Objective, model: nn.Module, radius: float, probe: Batch) -> None:
        self._objective, self._model = objective, model
        self._parameters = _trainable(model)
        room = MAX_GRADIENT_VALUES // sum(parameter.numel() for parameter in self._parameters)
        self.batched = room >= len(probe.labels) and _opacus_is_right(model, probe, self._backward)
        self.largest_batch = room if self.batched else 1
        if self.batched:
            GradSampleModule(model, loss_reduction="sum")  # its hooks stay on the model
        # Only its clipping is used: its noise comes from torch's generator, which is guessable.
        self._clipper = DPOptimizer(
            torch.optim.SGD(self._parameters),
            noise_multiplier=0.0,
            max_grad_norm=radius,
            expected_batch_size=None,
            loss_reduction="sum",
        )

    def add(self, sums: Sums, batch: Batch) -> None:
        """Add the clipped gradients of at most `largest_batch` records to the sum."""
        outputs, targets = self._backward(self._model, batch)
        self._objective.score(sums, outputs.detach(), targets, len(targets))
        for parameter in self._parameters:
            each = getattr(parameter, "grad_sample", None) if self.batched else parameter.grad
            if each is None:  # a layer that was skipped
                each = parameter.new_zeros(len(batch.labels), *parameter.shape)
            elif not self.batched:
                each = each[None]
            vars(parameter)["grad_sample"] = each
        self._clipper.clip_and_accumulate()
        for parameter in self._parameters:
            parameter.grad = vars(parameter)["grad_sample"] = None

    def take(self) -> list[tuple[nn.Parameter, Tensor]]:
        """Each parameter with its sum, which starts again from zero."""
        totals = []
        for parameter in self._parameters:
            total = vars(parameter)["summed_grad"]
            totals.append((parameter, torch.zeros_like(parameter) if total is None else total))
            vars(parameter)["summed_grad"] = None
        return totals

    def _backward(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        outputs = self._objective.outputs(model, batch.inputs)
        targets = self._objective.targets(batch.labels).to(outputs.device)
        self._objective.record_loss(outputs, targets).backward()
        return outputs, targets


def _trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _opacus_is_right(
    model: nn.Module, probe: Batch, backward: Callable[[nn.Module, Batch], object]
) -> bool:
    """Whether Opacus gives each record the gradient that it has when it is alone.

    It does not if a layer mixes records or has no batch dimension, and it cannot always tell. One
    record would then move the sum by more than the radius.
    """
    twin = copy.deepcopy(model).train()
    for module in twin.modules():
        if "Dropout" in type(module).__name__:
            module.eval()
    parameters = _trainable(twin)
    with torch.no_grad():
        for parameter in parameters:  # a layer that starts at zero would hide those before it
            parameter.add_(torch.randn_like(parameter), alpha=0.02)
    alone = []
    for row in range(len(probe.labels)):
        twin.zero_grad()
        backward(twin, Batch(probe.inputs[row : row + 1], probe.labels[row : row + 1]))
        alone.append([p.grad if p.grad is not None else torch.zeros_like(p) for p in parameters])
    twin.zero_grad()
    try:
        hooked = GradSampleModule(twin, loss_reduction="sum")
        backward(hooked, Batch(probe.inputs[:1], probe.labels[:1]))  # a layer may squeeze it away
        hooked.zero_grad(set_to_none=True)
        backward(hooked, probe)
    except Exception:  # the model ran without Opacus, so this is a layer that it cannot handle
        return False
    floor = PROBE_TOLERANCE * max(float(gradient.norm()) for row in alone for gradient in row)
    for parameter, rows in zip(parameters, zip(*alone, strict=True), strict=True):
        expected, found = torch.stack(rows), getattr(parameter, "grad_sample", None)
        if not isinstance(found, Tensor) or found.shape != expected.shape:
            return False
        if not (found - expected).norm() <= PROBE_TOLERANCE * (expected.norm() + floor):
            return False
    return True
