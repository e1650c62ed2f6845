"""What a curious member, or all but two together, can make of everything that they receive."""

import math
from dataclasses import replace

import numpy as np
import pytest

from peerd.aggregation import masks
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights
from tests.support.simulator.reference import half_steps, undithered, values
from tests.support.simulator.scenario import HUB, identity
from tests.support.simulator.stories import swarm


def one_round(names, dtype="F64", size=60_000, **settings):
    tensors = (TensorSpec("w", dtype, (size,), dtype != "I64"),)
    return swarm(names, rounds=1, tensors=tensors, **settings)


def first_sum(world):
    return next(proposal for proposal in world.referee.proposals.values() if proposal.base)


def contributions_as_seen(names, hidden, **task):
    """For each hidden member: its blocks less every stream that the rest know, and its update."""
    world = one_round(names, **task)
    assert world.run(world.converged)
    referee, proposal = world.referee, first_sum(world)
    others = proposal.roster[:hidden]
    for member in others:
        words, seen = referee.coalition.share_as_seen(proposal, member, others)
        local, base = referee.inputs[proposal.id][member].local, proposal.base.digest
        yield words[seen], (values(local) - values(referee.weights[base]))[seen]


def assert_hidden(seen, update):
    assert len(seen) >= 10_000
    for byte in seen.view(np.uint8).reshape(-1, 4).T:
        expected = len(seen) / 256
        chi_squared = ((np.bincount(byte, minlength=256) - expected) ** 2 / expected).sum()
        assert chi_squared < 255 + 6 * np.sqrt(2 * 255), "not uniform"
    correlation = np.corrcoef(seen.view(np.int32), update)[0, 1]
    assert abs(correlation) < 5 / np.sqrt(len(seen)), "correlated"


CASES = {
    "one member": ("abc", 2, {}),
    "all but two": ("abcde", 2, {}),
    "the hub": ([HUB, "a", "b", "c"], 3, {"hub": HUB}),
}


@pytest.mark.parametrize(("names", "hidden", "task"), CASES.values(), ids=CASES)
def test_a_contribution_stays_uniform_after_every_known_stream_is_removed(names, hidden, task):
    views = list(contributions_as_seen(names, hidden, **task))
    assert len(views) == hidden
    for seen, update in views:
        assert_hidden(seen, update)


def test_the_check_fails_without_the_pairwise_masks(monkeypatch):
    masking = masks.masking
    monkeypatch.setattr(
        masks, "masking", lambda seed, _, context: masking(seed, masks.Pairs(), context)
    )
    for seen, update in contributions_as_seen([HUB, "a", "b", "c"], 3, hub=HUB):
        assert np.corrcoef(seen.view(np.int32), update)[0, 1] > 0.999
        with pytest.raises(AssertionError, match="not uniform"):
            assert_hidden(seen, update)


def test_the_check_fails_with_only_the_curious_members_own_pairs():
    """With one member hidden, all its pairwise streams are known. So the removal is right."""
    [(seen, update)] = contributions_as_seen("abc", 1)
    assert np.corrcoef(seen.view(np.int32), update)[0, 1] > 0.999


@pytest.mark.parametrize("hub", [[], [HUB]], ids=["peers", "hub"])
def test_a_member_that_pledges_anothers_keys_reads_nothing(hub):
    """With ids B < A < M, M pledges B's keys, so that A's two pairwise streams would cancel."""
    names = sorted("abc", key=lambda name: identity(name).id)
    task = {"hub": HUB} if hub else {}
    world = one_round([*names, *hub], size=600, liar=names[2], lies=(), **task)
    low, middle, copier = (world.by_id[identity(name).id] for name in names)
    assert world.run(lambda: all(node.machine.head for node in world.nodes))
    copier.liar.lies, copier.liar.chance = ("copied key",), 1.0
    copier.training_seconds = 0.01
    world.run(world.converged, 20)

    referee = world.referee
    copied = [
        p for p in referee.pledges.values() if len({k.exchange_key for k in p.values()}) < len(p)
    ]
    assert any(p[copier.id].exchange_key == p[low.id].exchange_key for p in copied)
    referee.coalition.pool_everything()
    assert not any((attempt, middle.id) in referee.coalition.shares for attempt in referee.tainted)


def rounded(dtype, numbers):
    state = Weights.blank(ModelLayout((TensorSpec("w", dtype, (numbers.size,), True),)))
    state.write(0, slice(None), np.rint(numbers.ravel()) if dtype == "I64" else numbers.ravel())
    return state.read(0).astype(np.float64).reshape(numbers.shape)


def shares_found(dtype, near, spread, weights, bits=32):
    """The share of A's entries that M finds by splitting the sum, and by guessing from the mean."""
    world, rng = one_round("abc", dtype, 1800, bits=bits), np.random.default_rng(0)
    head = rounded(dtype, near * rng.uniform(1.2, 1.5, 1800))

    def trainer(weight, change):
        def train(local, _):
            local.write(0, slice(None), rounded(dtype, head + change))
            return weight

        return train

    for node, weight in zip(world.nodes, weights, strict=True):
        node.setup.first.write(0, slice(None), head)
        node.setup = replace(node.setup, model_digest=node.setup.first.digests()[1])
        node.train = trainer(weight, rng.normal(0, spread, len(head)))
    assert world.run(world.converged)

    coalition, proposal = world.referee.coalition, first_sum(world)
    couple = proposal.roster[:2]
    totals, seen = coalition.opened_sum(proposal, couple)
    unit_a, unit_b = (coalition.unit(proposal, member)[0] for member in couple)
    truth = world.nodes[0].trained.local
    step = 2 * half_steps(world.referee.weights[proposal.base.digest]).min()
    offsets = np.arange(-math.ceil(5 * spread / step), math.ceil(5 * spread / step) + 1) * step
    split = guessed = 0
    for total, start, true in zip(totals[seen], head[seen], values(truth)[seen], strict=True):
        ours = rounded(dtype, start + offsets) - start  # every update that A may have had
        theirs = rounded(dtype, start + (total - ours * unit_a) / unit_b) - start
        fits = np.abs(ours * unit_a + theirs * unit_b - total) <= (1 if bits == 32 else 2)
        likelihood = -(ours**2) - ((total - ours * unit_a) / unit_b) ** 2
        guessed += start + ours[likelihood.argmax()] == true
        likelihood[~fits] -= 1e6 * spread**2
        split += start + ours[likelihood.argmax()] == true
    return split / seen.sum(), guessed / seen.sum()


SMALL, LARGE = (1013, 877, 1200), (60013, 48871, 52000)
SPLITS = {
    "bfloat16": ("BF16", 0.015, 1e-3, SMALL),
    "float32 near 1": ("F32", 1.0, 1e-4, LARGE),
    "float32 near 0.02": ("F32", 0.015, 2e-6, LARGE),
    "bfloat16, equal weights": ("BF16", 0.015, 1e-3, (1000,) * 3),
    "float16": ("F16", 0.015, 1e-3, SMALL),
    "integers": ("I64", 1000, 10, SMALL),
    "bfloat16 at 16 bits": ("BF16", 0.015, 3e-4, SMALL, 16),
    "float16 at 16 bits": ("F16", 0.015, 4e-5, SMALL, 16),
    "float32 at 16 bits": ("F32", 1.0, 3e-7, SMALL, 16),
    "bfloat16 at 8 bits": ("BF16", 0.015, 5e-5, (1013, 877, 100), 8),
}


@pytest.mark.parametrize("name", SPLITS)
def test_the_weights_do_not_split_a_sum(name):
    split, guessed = shares_found(*SPLITS[name])
    print(f"{name}: {split:.1%} by splitting, {guessed:.1%} from the mean alone")
    assert split <= guessed + 0.03


@pytest.mark.parametrize("name", ["bfloat16", "float32 near 1", "float16 at 16 bits", "integers"])
def test_without_the_dither_they_do(name, monkeypatch):
    monkeypatch.setattr("peerd.aggregation.dither.Dither.change", undithered)
    split, guessed = shares_found(*SPLITS[name])
    assert split > guessed + 0.4
