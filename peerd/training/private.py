"""DP-SGD: Poisson sampling, a clipped gradient for each record, and noise on their sum.

It follows Abadi et al. 2016 (arXiv:1607.00133), with the accounting of Mironov et al. 2019
(arXiv:1908.10530).

The samples and the noise come from the operating system, never from the task's seed.
"""

import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn

from peerd.data.examples import Indices
from peerd.errors import ConfigError, printable
from peerd.extras import install_command
from peerd.objectives.objective import Objective, Sums
from peerd.privacy.accounting import ORDERS, Cost, noise_multiplier
from peerd.privacy.noise import add_noise, poisson_sample
from peerd.training.gradients import Gradients
from peerd.training.schedule import Shuffle, steps_per_round
from peerd.training.team import Team

PROBE_RECORDS = 3
# The search for a multiplier skips most fractional orders, which are slow, and so errs upward.
SEARCH_ORDERS = ORDERS % 0.5 == 0
# Where `torch.get_rng_state()` holds the 624 words of the CPU's Mersenne Twister.
TWISTER_BYTES = slice(24, 24 + 624 * 8)


def step_cost(rate: float, multiplier: float, *, searching: bool = False) -> Cost:
    """What one step spends, in which each record takes part with probability `rate`."""
    from opacus.accountants.analysis.rdp import compute_rdp

    chosen = SEARCH_ORDERS if searching else ORDERS > 0
    cost = np.full(len(ORDERS), np.inf)
    orders = ORDERS[chosen].tolist()
    cost[chosen] = compute_rdp(q=rate, noise_multiplier=multiplier, steps=1, orders=orders)
    return cost.clip(min=0)


class PrivateGradients(Gradients):
    """Gives a noisy gradient, whose sum no one record moves by more than the task's radius."""

    def __init__(
        self, objective: Objective, model: nn.Module, indices: Indices, team: Team
    ) -> None:
        _check_support(model, team)
        from peerd.training.private_records import RecordGradients

        super().__init__(objective, model, indices, team)
        privacy, training = self.task.privacy, self.task.training
        assert privacy is not None
        self.expected = min(training.batch_size * training.gradient_accumulation, len(indices))
        self.rate = self.expected / len(indices)
        steps = steps_per_round(training, Shuffle(self.examples, indices, 0, self.expected, 2))
        assert steps is not None
        multiplier = noise_multiplier(
            privacy, training.rounds, lambda m: steps * step_cost(self.rate, m, searching=True)
        )
        self.deviation = multiplier * privacy.radius
        self._step_cost = step_cost(self.rate, multiplier)
        probe = self.examples.batch(np.resize(indices, PROBE_RECORDS))
        with _unchanged(model), torch.no_grad():
            for mode in (False, True):  # scoring the held-out records must leave no trace either
                objective.outputs(model.train(mode), probe.inputs)
        self.records = RecordGradients(objective, model, privacy.radius, probe)

    def draw(self, planned: Indices) -> Indices:
        return self.indices[poisson_sample(len(self.indices), self.rate)]

    def backward(self, samples: Indices, augment: np.random.Generator, scale: float) -> Sums:
        sums = self.objective.sums()
        size = min(self.task.training.batch_size, self.records.largest_batch)
        # Under a known seed, one record would shift the augmentation and dropout of all after it.
        _seed_secretly()
        augment = np.random.default_rng()
        with _unchanged(self.model):
            for start in range(0, len(samples), size):
                self.records.add(sums, self.examples.batch(samples[start : start + size], augment))
        # An empty sample gets its noise too, and the divisor never depends on the sample.
        for parameter, total in self.records.take():
            noisy = total.flatten().double().cpu().numpy()
            add_noise(noisy, self.deviation)
            parameter.grad = torch.empty_like(parameter)
            parameter.grad.copy_(
                torch.from_numpy(noisy * (scale / self.expected)).view(total.shape)
            )
        return sums

    def weight(self, sums: Sums) -> int:
        return 1

    def cost(self, steps: int) -> list[float]:
        return list((steps * self._step_cost).tolist())


def _seed_secretly() -> None:
    """The CPU's generator takes only 32 bits of a seed, so its whole state is replaced."""
    torch.manual_seed(secrets.randbits(63))  # a GPU's takes them all
    state = torch.get_rng_state()
    words = state[TWISTER_BYTES].numpy()
    words[:] = np.frombuffer(secrets.token_bytes(len(words)), np.uint8)
    torch.set_rng_state(state)


@contextmanager
def _unchanged(model: nn.Module) -> Iterator[None]:
    """What a layer writes into itself is neither clipped nor noised, so that is refused."""
    before = _checksums(model)
    yield
    if changed := before.items() ^ _checksums(model).items():
        raise ConfigError(
            f"The model changes its tensor '{printable(min(changed)[0])}' as it runs, which "
            "escapes the noise and so cannot be private per record; use a layer that does not."
        )


def _checksums(model: nn.Module) -> dict[str, int]:
    """Checksums and not copies, since a frozen model may fill most of the memory."""
    checksums = {}
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        values = tensor.detach().to_dense().cpu().contiguous().flatten()
        checksums[name] = zlib.crc32(values.view(torch.uint8).numpy().data)
    return checksums


def _check_support(model: nn.Module, team: Team) -> None:
    if find_spec("opacus") is None:
        raise ConfigError(
            "The task asks for privacy per record, which needs Opacus; "
            f"install it with `{install_command('privacy')}`."
        )
    if team.size > 1:
        raise ConfigError(
            "Privacy per record needs a single device; name one as worker.device in config.toml."
        )
    for name, module in model.named_modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            raise ConfigError(
                f"Layer '{printable(name)}' is a BatchNorm, which mixes records and so cannot be "
                'private per record; set model.norm = "group", or use GroupNorm in your own model.'
            )
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            raise ConfigError(
                f"Layer '{printable(name)}' has max_norm, which rescales the rows that a record "
                "uses and so cannot be private per record; remove max_norm."
            )
