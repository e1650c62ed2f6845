"""The objective and the optimizer, against torch's own."""

import copy

import pytest
import torch
from torch import nn

from peerd.models.tensors import NotFiniteError
from peerd.task.training import Training
from peerd.training.optimizer import Optimizer, orthogonalize
from peerd.training.schedule import learning_rate


def optimizer_for(model, **options):
    optimizer = Optimizer(model, Training(rounds=1, **options))
    optimizer.begin_round()
    return optimizer


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("adam", torch.optim.Adam, {"betas": (0.8, 0.9)}),
        ("adamw", torch.optim.AdamW, {}),
    ],
)
def test_steps_match_torch_with_decay_clipping_and_fedprox(name, reference, options):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours).requires_grad_(False)
    ours.to(memory_format=torch.channels_last)
    settings = {"weight_decay": 0.3, "clip_norm": 0.5, "proximal": 2.0}
    optimizer = optimizer_for(ours, optimizer=name, **settings, **options)
    groups = [
        {"params": [p for p in theirs.parameters() if p.ndim >= 2], "weight_decay": 0.3},
        {"params": [p for p in theirs.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    expected = reference(groups, lr=0.05, **options)
    for images in torch.randn(6, 4, 2, 3, 3):
        optimizer.zero_grad()
        ours(images).square().sum().backward()
        metrics = optimizer.step(0.05)
        expected.zero_grad()
        pairs = zip(theirs.parameters(), start.parameters(), strict=True)
        (theirs(images).square().sum() + sum((p - q).square().sum() for p, q in pairs)).backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        expected.step()
        assert metrics["gradient_norm"] == pytest.approx(norm.item(), rel=1e-3)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-5)


def test_ortho_grad_keeps_the_norm_and_drops_the_radial_part():
    model = nn.Linear(8, 8)
    nn.init.zeros_(model.bias)
    before, gradient = model.weight.detach().clone(), torch.randn(8, 8) + 5 * model.weight.detach()
    model.weight.grad, model.bias.grad = gradient.clone(), torch.ones(8)
    optimizer_for(model, optimizer="sgd", ortho_grad=True).step(1.0)
    step = before - model.weight.detach()
    assert (step * before).sum().abs() < 1e-4
    torch.testing.assert_close(step.norm(), gradient.norm())
    torch.testing.assert_close(model.bias.detach(), -torch.ones(8))
    orthogonalize(nothing := torch.zeros(3), torch.ones(3))
    assert not nothing.any()


def test_an_overflow_halves_the_scale_and_skips_the_step():
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    optimizer = optimizer_for(model, optimizer="sgd", loss_scale=8.0)
    model.weight.grad = torch.full((1, 1), torch.inf)
    optimizer.step(1.0)
    assert (model.weight.item(), optimizer.loss_scale) == (1, 4)
    model.weight.grad = torch.full((1, 1), 2.0)
    optimizer.step(1.0)
    assert model.weight.item() == 0.5
    with pytest.raises(NotFiniteError):
        for _ in range(20):
            model.weight.grad = torch.full((1, 1), torch.nan)
            optimizer.step(1.0)


def test_steps_below_the_precision_of_bfloat16_add_up():
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.ones_(model.weight)
    optimizer = optimizer_for(model, optimizer="sgd")
    for _ in range(250):
        model.weight.grad = torch.ones_like(model.weight)
        optimizer.step(0.001)
    assert model.weight.item() == 0.75


def test_the_rate_warms_up_then_falls_to_its_floor():
    training = Training(rounds=10, learning_rate=1.0, min_learning_rate=0.1, warmup_steps=20)
    rates = [learning_rate(training, step / 10, 10) for step in (0, 9, 19, 20, 60, 100)]
    assert rates == pytest.approx([0.05, 0.5, 1.0, 1.0, 0.55, 0.1])
