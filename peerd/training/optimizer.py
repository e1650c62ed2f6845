"""From a gradient to new weights: loss scaling, FedProx, orthoGrad, clipping, then SGD or Adam.

This calls torch's functional optimizers. Their classes would import the compiler, which doubles a
worker's start-up time, and they keep moments by position where we need them by name.

FedProx is from Li et al. 2020 (arXiv:1812.06127), orthoGrad from Prieto et al. 2025
(arXiv:2501.04697), and loss scaling from Micikevicius et al. 2018 (arXiv:1710.03740).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from peerd.api.reports import Metrics
from peerd.errors import ConfigError
from peerd.models.tensors import NotFiniteError, Tensors, plain, unwrap
from peerd.task.training import Training

FLOAT16_LOSS_SCALE = 65536.0
SCALE_GROWTH_STEPS = 2000  # clean steps after which the loss scale doubles
LEAST_LOSS_SCALE = 2.0**-10  # an overflow below this is not the scale's fault
ADAM_EPSILON = 1e-8


@dataclass
class _Slot:
    """One parameter, and what the optimizer keeps for it."""

    parameter: nn.Parameter
    weight: Tensor  # its own memory; for 16-bit or strided parameters, a dense float32 copy
    state: Tensors
    anchor: Tensor | None = None  # the round's first weights, for FedProx

    @property
    def copied(self) -> bool:
        return self.weight.data_ptr() != self.parameter.data_ptr()

    def gradient(self) -> Tensor | None:
        if (gradient := self.parameter.grad) is None:
            return None
        return plain(gradient.to_dense()).to(self.weight.dtype).contiguous()


class Optimizer:
    """Steps the trained parameters. All that it carries between rounds is in `state`."""

    def __init__(self, model: nn.Module, training: Training) -> None:
        self._training = training
        self._slots = {
            name: self._slot(parameter)
            for name, parameter in unwrap(model).named_parameters()
            if parameter.requires_grad and parameter.numel()
        }
        if not self._slots:
            raise ConfigError("The model has no parameter to train; leave at least one unfrozen.")
        self._scaling = training.loss_scale is not None or training.precision == "float16"
        self._first_scale = training.loss_scale or (FLOAT16_LOSS_SCALE if self._scaling else 1.0)
        self._scaler = torch.zeros(2, dtype=torch.float64)  # the scale, clean steps since it moved
        self.reset()

    def _slot(self, parameter: nn.Parameter) -> _Slot:
        weight = plain(parameter)
        weight = weight.to(torch.promote_types(weight.dtype, torch.float32)).contiguous()
        if self._training.optimizer == "sgd":
            state = {"momentum": torch.zeros_like(weight)} if self._training.momentum else {}
        else:
            state = {moment: torch.zeros_like(weight) for moment in ("exp_avg", "exp_avg_sq")}
            state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
        return _Slot(parameter, weight, state)

    @property
    def loss_scale(self) -> float:
        return self._scaler[0].item()

    def state(self) -> Tensors:
        """All that outlives a round, by name. These are views: writing to them restores it."""
        return {"loss_scale": self._scaler} | {
            f"{moment}/{name}": tensor
            for name, slot in self._slots.items()
            for moment, tensor in slot.state.items()
        }

    def reset(self) -> None:
        for tensor in self.state().values():
            tensor.zero_()
        self._scaler[0] = self._first_scale

    def begin_round(self) -> None:
        """Take note of the weights that the model now has."""
        for slot in self._slots.values():
            if slot.copied:
                slot.weight.copy_(plain(slot.parameter))
            if self._training.proximal:
                slot.anchor = slot.weight.clone()

    def zero_grad(self) -> None:
        for slot in self._slots.values():
            slot.parameter.grad = None

    def step(self, rate: float) -> Metrics:
        """Apply the parameters' gradients. A step whose scaled loss overflowed is skipped."""
        pairs = [(s, g) for s in self._slots.values() if (g := s.gradient()) is not None]
        scale = self.loss_scale
        for slot, gradient in pairs:
            if scale != 1:
                gradient.div_(scale)
            if slot.anchor is not None:
                gradient.add_(slot.weight - slot.anchor, alpha=self._training.proximal)
            if self._training.ortho_grad:
                orthogonalize(gradient, slot.weight)
        norm = nn.utils.get_total_norm([gradient for _, gradient in pairs]).item()
        metrics = {"learning_rate": rate} | ({"loss_scale": scale} if self._scaling else {})
        if not self._adjust_scale(math.isfinite(norm)):
            return metrics
        if (limit := self._training.clip_norm) and norm > limit:
            for _, gradient in pairs:
                gradient.mul_(limit / norm)
        for decays in (True, False):  # biases and norms' gains do not decay
            group = [pair for pair in pairs if (pair[0].parameter.ndim >= 2) == decays]
            self._update(group, rate, self._training.weight_decay if decays else 0.0)
        return metrics | {"gradient_norm": norm}

    def _adjust_scale(self, finite: bool) -> bool:
        scale, clean = self._scaler.tolist()
        if not finite and (not self._scaling or scale < LEAST_LOSS_SCALE):
            raise NotFiniteError(
                "The gradient became NaN or infinite, so nothing was contributed; "
                "lower training.learning_rate, set training.clip_norm, or check the data."
            )
        if self._scaling:
            clean = (clean + 1) % SCALE_GROWTH_STEPS if finite else 0
            self._scaler[0] = scale * (0.5 if not finite else 1 if clean else 2)
            self._scaler[1] = clean
        return finite

    def _update(self, group: list[tuple[_Slot, Tensor]], rate: float, decay: float) -> None:
        if not group:
            return
        training = self._training
        slots, gradients = [slot for slot, _ in group], [gradient for _, gradient in group]
        weights = [slot.weight for slot in slots]
        if training.optimizer == "sgd":
            sgd(
                weights,
                gradients,
                [slot.state.get("momentum") for slot in slots],
                lr=rate,
                momentum=training.momentum,
                weight_decay=decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
        else:
            adam(
                weights,
                gradients,
                exp_avgs=[slot.state["exp_avg"] for slot in slots],
                exp_avg_sqs=[slot.state["exp_avg_sq"] for slot in slots],
                max_exp_avg_sqs=[],
                state_steps=[slot.state["step"] for slot in slots],
                lr=rate,
                beta1=training.betas[0],
                beta2=training.betas[1],
                eps=ADAM_EPSILON,
                weight_decay=decay,
                decoupled_weight_decay=training.optimizer == "adamw",
                fused=True,
                amsgrad=False,
                maximize=False,
            )
        for slot in slots:
            if slot.copied:
                plain(slot.parameter).copy_(slot.weight)


def orthogonalize(gradient: Tensor, weight: Tensor) -> None:
    """orthoGrad: remove the gradient's component along the weights, and restore its norm."""
    if gradient.numel() == 1:  # a lone number has no other direction
        return
    tiny = torch.finfo(gradient.dtype).tiny
    norm = gradient.norm()
    along = (gradient * weight).sum() / weight.square().sum().clamp(min=tiny)
    gradient.sub_(weight * along)
    gradient.div_(gradient.norm().clamp(min=tiny)).mul_(norm)
