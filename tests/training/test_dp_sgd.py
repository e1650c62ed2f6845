"""DP-SGD: one record moves a step by the radius at most, and the noise matches what is charged."""

import numpy as np
import pytest
import torch
from torch import nn

from peerd.data.examples import IGNORED, Batch, Examples, Site
from peerd.errors import ConfigError
from peerd.models.build import build_model
from peerd.objectives.choose import objective_for
from peerd.privacy.accounting import epsilon
from peerd.training.private import PrivateGradients, step_cost
from peerd.training.team import Team
from tests.support.privacy_tasks import IMAGES, MLP, make_task

pytest.importorskip("opacus")
pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")

CNN = IMAGES + '[model]\nkind = "cnn"\nfilters = [4, 4]\nnorm = "group"'
GPT = '[data]\nkind = "text"\ncontext_length = 8\n[model]\nkind = "gpt"'


class Fixed(Examples):
    def __init__(self, text=False):
        source = torch.Generator().manual_seed(0)
        self.inputs = torch.randn(200, 1, 8, 8, generator=source)
        self.targets = torch.randint(3, (200,), generator=source)
        if text:
            self.inputs, self.targets = torch.randint(200, (2, 200, 8), generator=source)
            self.targets[::2, :5] = IGNORED

    def batch(self, indices, augment=None):
        return Batch(self.inputs[indices], self.targets[indices])


class Mixing(nn.Module):
    """Centres a batch, as BatchNorm does, in a way that no list of layers would catch."""

    def forward(self, rows):
        return rows - 0.5 * rows.mean(dim=0)


def private(noise, kind=MLP, model=None, radius=0.01):
    privacy = f'unit = "record"\nradius = {radius}\n{noise}'
    task = make_task(privacy, model=kind, training="rounds = 10\nbatch_size = 4")
    model = model or build_model(task, Site())
    team = Team(torch.device("cpu"))
    return PrivateGradients(
        objective_for(task, Fixed(kind == GPT)), model.train(), np.arange(200), team
    )


def flat_gradient(model):
    gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    model.zero_grad()
    return gradient


def step(gradients, samples):
    gradients.backward(np.array(samples, np.int64), np.random.default_rng(0), 1.0)
    return flat_gradient(gradients.model) * 4


@pytest.mark.parametrize("radius", [0.01, 1000.0])
@pytest.mark.parametrize("kind", [MLP, CNN, GPT, "mixing"], ids=["mlp", "cnn", "gpt", "mixing"])
def test_a_step_is_the_sum_of_each_records_own_clipped_gradient(kind, radius):
    def build():
        torch.manual_seed(0)
        if kind == "mixing":
            return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), Mixing(), nn.Linear(8, 3))
        return build_model(make_task(model=kind), Site())

    gradients = private(
        "noise_multiplier = 1e-6", MLP if kind == "mixing" else kind, build(), radius
    )
    if kind != GPT:
        assert gradients.records.batched == (kind != "mixing")
    plain, expected = build(), 0
    for record in range(7):
        inputs, targets = gradients.examples.batch([record])
        loss = gradients.objective.loss(plain(inputs), targets).minimised
        (loss / (targets != IGNORED).sum()).backward()
        gradient = flat_gradient(plain)
        expected += gradient * min(1, radius / gradient.norm())
    for _ in range(2):
        assert torch.allclose(step(gradients, range(7)), expected, rtol=1e-3, atol=1e-5 * radius)


def test_noise_and_samples_match_the_accountant_and_follow_no_seed():
    wide = nn.Sequential(nn.Flatten(), nn.Linear(64, 1000), nn.Linear(1000, 3))
    gradients = private("epsilon = 3.0", model=wide)
    assert 2.9 < epsilon(np.array(gradients.cost(50)) * 11, 1e-5) <= 3
    assert gradients.cost(1) == pytest.approx(step_cost(4 / 200, gradients.deviation / 0.01))
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        draws.append((step(gradients, []), [len(gradients.draw(None)) for _ in range(3000)]))
    (noise, sizes), (other_noise, other_sizes) = draws
    assert noise.std().item() == pytest.approx(gradients.deviation, rel=0.02)
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((4, 4 * 0.98), rel=0.18)
    assert not torch.equal(noise, other_noise) and sizes != other_sizes


def test_epsilon_agrees_with_values_from_dp_accounting():
    # Given by dp-accounting's RdpAccountant; benchmarks/accounting.py repeats the comparison.
    assert epsilon(step_cost(256 / 60_000, 1.1) * 14_062, 1e-5) == pytest.approx(2.5966, rel=0.02)
    assert epsilon(step_cost(0.05, 2.0) * 400, 1e-5) == pytest.approx(2.4610, rel=0.02)


def test_batch_norm_is_refused_by_name():
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 3))
    with pytest.raises(ConfigError, match=r"Layer '1' is a BatchNorm.*GroupNorm"):
        private("epsilon = 3.0", model=model)


class Remembering(nn.Module):
    """Writes its input into a tensor of its own, whenever `when` says so."""

    def __init__(self, tensor, when):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(64))
        self.register_buffer("seen", torch.zeros(64, dtype=torch.bfloat16), persistent=False)
        self.tensor, self.when = tensor, when

    def forward(self, rows):
        if self.when(self, rows):
            getattr(self, self.tensor).data.copy_(rows[0])
        return rows + self.weight


@pytest.mark.parametrize("tensor", ["weight", "seen"])
@pytest.mark.parametrize("training", [True, False])
def test_a_layer_that_changes_itself_is_refused_at_the_start(tensor, training):
    layer = Remembering(tensor, lambda layer, _: layer.training == training)
    with pytest.raises(ConfigError, match=rf"changes its tensor '1\.{tensor}'"):
        private("epsilon = 3.0", model=nn.Sequential(nn.Flatten(), layer, nn.Linear(64, 3)))


def test_a_layer_that_changes_itself_for_one_record_is_refused_in_that_step():
    rare = Fixed().inputs[150].flatten()
    layer = Remembering("weight", lambda _, rows: torch.equal(rows[0], rare))
    gradients = private("epsilon = 3.0", model=nn.Sequential(nn.Flatten(), layer, nn.Linear(64, 3)))
    step(gradients, [149])
    with pytest.raises(ConfigError, match=r"changes its tensor '1\.weight'"):
        step(gradients, [150])


def test_an_embedding_with_max_norm_is_refused_before_any_row_reaches_it():
    model = nn.Sequential(nn.Embedding(300, 4, max_norm=1000.0), nn.Linear(4, 300))
    with pytest.raises(ConfigError, match=r"Layer '0' has max_norm"):
        private("epsilon = 3.0", GPT, model)


def test_dropout_does_not_follow_from_a_seed_that_could_be_tried():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    gradients, draws = private("epsilon = 3.0", model=model), []
    model.register_forward_pre_hook(lambda *_: draws.append(torch.rand(5000)))
    for _ in range(2):
        torch.manual_seed(0)
        step(gradients, [0])
        guess = torch.Generator().manual_seed(torch.initial_seed() % 2**32)
        assert not torch.equal(draws[-1], torch.rand(5000, generator=guess))
        assert draws[-1].mean().item() == pytest.approx(0.5, abs=0.03)
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.1
