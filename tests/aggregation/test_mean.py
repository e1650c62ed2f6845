"""The secure mean against a plain float64 one."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load

from peerd.aggregation.apply import BadMean
from peerd.aggregation.codecs.first import Setup
from peerd.aggregation.ring import BLOCK_VALUES
from peerd.aggregation.update import NotFinite, Update, measure
from peerd.task.aggregation import Outer
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights
from tests.support.summing import next_weights, weights_of, zeros


def updates_of(head, trained, weights=None, buffers=()):
    weights = weights or [1] * len(trained)
    locals_ = [weights_of(t if isinstance(t, dict) else {"w": t}, buffers) for t in trained]
    return [measure(head, local, weight) for local, weight in zip(locals_, weights, strict=True)]


@settings(max_examples=80, deadline=None)
@given(
    samples=st.integers(3, 32).flatmap(
        lambda n: st.lists(st.integers(1, 10**7), min_size=n, max_size=n)
    ),
    exponents=st.lists(st.floats(-8, 6), min_size=1, max_size=4),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 2**32),
)
def test_the_secure_mean_is_within_a_millionth_of_the_largest_update(
    samples, exponents, dtype, seed
):
    rng, sizes = np.random.default_rng(seed), dict(zip("abcd", [1, 97, 300, 8], strict=True))
    scales = dict(zip(sizes, 10.0 ** np.array(exponents), strict=False))
    head = weights_of({name: np.zeros(sizes[name], dtype) for name in scales})
    trained = [
        {
            k: (rng.normal(size=sizes[k]) * s * rng.choice([1, 1e-3])).astype(dtype)
            for k, s in scales.items()
        }
        for _ in samples
    ]
    result = next_weights(head, updates_of(head, trained, samples))
    for name, mean in zip(scales, result.arrays, strict=True):
        stack = np.array([site[name] for site in trained], np.float64)
        error = np.abs(mean - np.average(stack, axis=0, weights=samples)).max()
        assert error <= 1e-6 * np.abs(stack).max()


@pytest.mark.parametrize(
    "value", [1.0, -1.0, math.nextafter(1, 0), -math.nextafter(1, 0), 0.0, 1e-200]
)
def test_the_sum_does_not_wrap_when_everyone_is_at_the_bound(value):
    head = zeros(8)
    result = next_weights(head, updates_of(head, [np.full(8, value)] * 64))
    np.testing.assert_allclose(result.arrays[0], value, rtol=1e-6)


def test_tensors_may_straddle_blocks():
    rng, sizes = np.random.default_rng(0), {"a": BLOCK_VALUES + 5, "b": 0, "c": 3 * BLOCK_VALUES}
    head, *trained = ({k: rng.normal(size=n) for k, n in sizes.items()} for _ in range(4))
    result = next_weights(weights_of(head), updates_of(weights_of(head), trained))
    for name, mean in zip(sizes, result.arrays, strict=True):
        np.testing.assert_allclose(mean, np.mean([t[name] for t in trained], axis=0), atol=1e-7)


def test_unchanged_entries_stay_and_integers_move_by_the_rounded_mean():
    def model(step, count, flag):
        mask = np.array([-np.inf, np.nan, step], np.float32)
        return {"count": np.array(2**60 + count), "mask": mask, "flag": np.array([flag, True])}

    head = weights_of(model(0, 0, False))
    trained = [model(1, 10, True), model(2, 11, True), model(6, -1, False)]
    stored = load(next_weights(head, updates_of(head, trained), kind="mean").data.tobytes())
    np.testing.assert_array_equal(stored["mask"], [-np.inf, np.nan, 3])
    assert (stored["count"], stored["flag"].tolist()) == (2**60 + 7, [True, True])


def test_bfloat16_is_rounded_to_the_nearest():
    head = Weights.blank(ModelLayout((TensorSpec("w", "BF16", (1,), True),)))
    trained = [head.canonical() for _ in range(3)]
    for weights, value in zip(trained, (1.0, 1.0078125, 1.0078125), strict=True):
        weights.write(0, slice(None), np.array([value]))
    updates = [measure(head, weights, 1) for weights in trained]
    assert next_weights(head, updates, kind="mean").read(0)[0] == 1.0078125


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_update_that_is_not_finite_is_never_measured(bad, dtype):
    with pytest.raises(NotFinite, match="w"):
        updates_of(zeros(2, dtype), [np.array([0, bad], dtype)])


def test_a_mean_out_of_bounds_is_refused():
    head = zeros(4)
    updates = updates_of(head, [np.full(4, 3.0)] * 3)
    with pytest.raises(BadMean, match="max_update"):
        next_weights(head, updates, max_update=2.0)
    with pytest.raises(BadMean, match="bounds"):
        next_weights(head, updates, tamper=lambda total: np.add(total, 2**30, out=total))


def test_a_mean_that_overflows_its_type_is_refused():
    head = zeros(1, np.float16)
    updates = updates_of(head, [np.array([6e4], np.float16)] * 3)
    with pytest.raises(BadMean, match="finite"):
        next_weights(head, updates, outer=Outer(learning_rate=1.0))


def test_the_outer_optimizer_is_nesterov_sgd_and_leaves_buffers_alone():
    import torch

    weight = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    reference = torch.optim.SGD([weight], lr=0.7, momentum=0.9, nesterov=True)
    head = weights_of({"w": np.zeros(3), "b": np.zeros(3)}, ["b"])
    for step in np.random.default_rng(0).normal(size=(4, 3)):
        moved = {"w": head.arrays[0] + step, "b": step}
        updates = updates_of(head, [moved] * 3, buffers=["b"])
        head = Weights(next_weights(head, updates, outer=Outer()).data)
        weight.grad = torch.tensor(-step)
        reference.step()
        np.testing.assert_allclose(head.arrays[0], weight.detach(), atol=1e-6)
        np.testing.assert_allclose(head.arrays[1], step, atol=1e-7)


def test_16_bit_rounding_is_unbiased():
    step = np.full(20_000, 1e-5)  # a small part of one step, as the first entry sets the scale
    step[0], head = 1.0, zeros(20_000)
    mean = next_weights(head, updates_of(head, [step] * 3), bits=16).arrays[0]
    assert mean[1:].mean() == pytest.approx(1e-5, rel=0.15)


def test_16_bit_errors_are_fed_back_instead_of_piling_up():
    step = np.random.default_rng(0).uniform(-0.9, 0.9, 2000)
    errors = []
    for carried in (None, [None] * 3):
        head = zeros(2000)
        for _ in range(40):
            head = next_weights(
                head, updates_of(head, [head.arrays[0] + step] * 3), carried, bits=16
            )
        errors.append(np.abs(head.arrays[0] - 40 * step).max())
    assert errors[1] <= 3 * 2.0**-14 < errors[0] / 2


def test_the_trimmed_mean_ignores_outliers_and_their_weights():
    head = zeros(2, np.float32)
    values = [1, 2, 3, 4, 5, -1e30, np.nan]
    updates = [Update(weights_of({"w": np.full(2, v, np.float32)}), 1, (0,)) for v in values]
    assert next_weights(head, updates, kind="robust").arrays[0].tolist() == [3, 3]


def setups(terms, inherited=False):
    rng = np.random.default_rng(0)
    firsts = [
        weights_of({"w": rng.normal(size=70_001).astype(np.float16)}, statistics=len(each))
        for each in terms
    ]
    return [Setup(f, f.digests()[1], t, inherited) for f, t in zip(firsts, terms, strict=True)]


def test_round_0_gives_the_first_members_bits_and_exact_statistics():
    terms = [[1e45, 1e-20, -3.5, 0.1], [1.0, 2e-20, 1.25, 0.2], [-1e45, 0.0, -7.0, 0.3]]
    given = setups(terms)
    weights = next_weights(None, given)
    assert weights.arrays[0].tobytes() == given[0].first.arrays[0].tobytes()
    np.testing.assert_allclose(
        weights.statistics, [*map(math.fsum, zip(*terms, strict=True))], rtol=1e-15
    )


def test_inherited_statistics_are_passed_on_rather_than_summed_again():
    assert next_weights(None, setups([[5.0]] * 3, inherited=True)).statistics.tolist() == [5.0]


def test_first_weights_that_another_member_changed_are_refused():
    with pytest.raises(BadMean, match="pledged"):
        next_weights(None, setups([[]] * 3), tamper=lambda total: np.add(total, 1, out=total))


@pytest.mark.parametrize("dtype", ["F64", "F32", "F16", "BF16", "I64"])
@pytest.mark.parametrize("bits", [16, 32])
def test_the_dither_leaves_what_all_agree_on_or_none_changed(dtype, bits):
    head = Weights.blank(ModelLayout((TensorSpec("w", dtype, (4000,), True),)))
    head.write(0, slice(None), np.tile([3, 1, 5, -2], 1000))
    local = head.canonical()
    local.write(0, slice(None), np.tile([4, 1, 0, -3], 1000))
    updates = [measure(head, local, weight) for weight in (1, 50, 7)]
    result = next_weights(head, updates, bits=bits).read(0)
    assert (result[1::4] == 1).all()
    np.testing.assert_allclose(result, local.read(0), atol=5e-6 if bits == 32 else 0.02)


def test_the_dither_stays_within_half_a_step_and_below_max_update():
    head = weights_of({"w": np.full(5000, 1.5, np.float16)})
    updates = updates_of(head, [np.full(5000, 1.5 + 2**-10, np.float16)] * 3)
    result = next_weights(head, updates, max_update=1.01 * 2**-10)
    assert (result.arrays[0] == 1.5 + 2**-10).all()


def test_max_update_bounds_the_outer_optimizers_step_too():
    head = zeros(1)
    for _ in range(6):
        before = head.arrays[0][0]
        updates = updates_of(head, [head.arrays[0] + 0.9] * 3)
        head = next_weights(head, updates, outer=Outer(), max_update=1.0)
        assert head.arrays[0][0] - before == pytest.approx(1.0)


def test_statistics_that_came_with_the_task_are_checked_against_it():
    with pytest.raises(BadMean, match="statistics"):
        next_weights(None, setups([[6.0], [5.0], [5.0]], inherited=True))


def test_under_the_dither_infinities_stay_and_integers_are_within_a_step():
    def model(step, count):
        mask = np.array([-np.inf, np.nan, step], np.float32)
        return {"count": np.full(500, 2**60 + count), "mask": mask}

    head = weights_of(model(0, 0))
    result = next_weights(head, updates_of(head, [model(1, 10), model(2, 11), model(6, -1)]))
    np.testing.assert_allclose(result.arrays[1], [-np.inf, np.nan, 3], rtol=1e-6)
    assert set((result.arrays[0] - 2**60).tolist()) == {6, 7}
