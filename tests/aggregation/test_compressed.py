"""The codecs for 8 bits and low rank: nothing is lost or sent twice, and all get the same bits."""

import os
import subprocess
import sys

import numpy as np
import pytest

from peerd.aggregation.bases import UNIT, orthonormal
from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Occasion
from peerd.aggregation.codecs.low_rank import BASES
from peerd.aggregation.update import Update, adds_only, measure
from tests.support.simulator.reference import rest_values, values
from tests.support.simulator.scenario import make_task
from tests.support.summing import next_weights, weights_of

SHAPES = {"matrix": (40, 30), "kernel": (1, 16, 8, 3, 3), "bias": (7,), "none": (0, 5)}


def zeros(shapes=SHAPES):
    return weights_of({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})


def trained(head, change, weight=1):
    local = head.canonical()
    local.weight_bytes.view(np.float32)[:] = values(head) + change
    return measure(head, local, weight)


def one_round(head, work, rests, weights=None, **settings):
    """Each member goes on from its rest."""
    changes = [rest_values(head.layout, rest) + own for rest, own in zip(rests, work, strict=True)]
    weights = weights or [1] * len(work)
    updates = [trained(head, *pair) for pair in zip(changes, weights, strict=True)]
    return next_weights(head, updates, rests=rests, **settings)


@pytest.mark.parametrize(
    ("members", "shapes", "settings", "last_error"),
    [
        (3, SHAPES, {"bits": 8}, 0.2),
        (3, SHAPES, {"bits": 8, "rank": 2}, 0.5),
        (3, SHAPES, {"bits": 16, "rank": 2}, 0.01),
        (3, SHAPES, {"rank": 2, "kind": "mean"}, 1e-5),
        (3, {"long rows": (3, 70_001)}, {"rank": 1}, 1e-5),
        (16, SHAPES, {"bits": 8, "rank": 2}, 1.2),
        (17, SHAPES, {"bits": 8, "rank": 2}, 0.01),
    ],
)
def test_all_work_is_in_the_head_or_a_rest_and_ends_in_the_head(
    members, shapes, settings, last_error
):
    head, rng, rests, mean = zeros(shapes), np.random.default_rng(0), [{}] * members, 0.0
    weights = list(range(10, 10 + members))
    for number in range(1, 5):
        work = rng.normal(size=(members, head.layout.size))
        head = one_round(head, work, rests, weights, round=number, rounds=4, **settings)
        mean += np.average(work, 0, weights)
        kept = np.average([rest_values(head.layout, rest) for rest in rests], 0, weights)
        assert np.abs(values(head) + kept - mean).max() < (1e-5 if number < 4 else last_error)
    assert rests == [{}] * members and not head.kept


@pytest.mark.parametrize("directions", [None, 0.0, 1e-300, np.nan, np.inf, 7.0])
def test_what_was_sent_has_left_the_rest_whatever_bases_the_head_holds(directions):
    """As after a round that was opened and not committed, and with heads that liars signed."""
    rests, settings = [{}] * 3, {"rank": 3, "rounds": 9}
    head, rng = zeros({"matrix": (40, 30)}), np.random.default_rng(0)
    head = one_round(head, rng.normal(size=(3, 1200)), rests, **settings)
    if directions is not None:
        head.kept[BASES][:] = directions
    first = one_round(head, rng.normal(size=(3, 1200)), rests, round=2, **settings)
    again = one_round(head, np.zeros((3, 1200)), rests, round=2, **settings)
    moved, moved_again = (np.linalg.norm(values(each) - values(head)) for each in (first, again))
    assert moved > 3 and moved_again < moved / 1000


def test_the_bases_find_the_directions_in_which_the_sites_move():
    head, rng, rests = zeros({"matrix": (60, 50)}), np.random.default_rng(0), [{}] * 3
    work = [(rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50))).ravel()] * 3
    left = []
    for number in range(1, 7):
        head = one_round(head, work, rests, round=number, rounds=9, bits=8, rank=4)
        left.append(np.linalg.norm(rests[0]["matrix"]) / np.linalg.norm(work[0]))
    assert left[0] > 0.8 and left[-1] < 0.4  # of one round's work, after six


@pytest.mark.parametrize("members", [3, 16, 17, 128])
def test_the_largest_values_of_the_largest_roster_stay_in_their_places(members):
    head = zeros({"bias": (64,)})
    change = np.tile([1, -1, -1, 0, 1, 1, 0, -1], 8) * (1 - 2.0**-20)
    after = next_weights(head, [trained(head, change)] * members, bits=8, kind="mean")
    assert np.abs(values(after) - change).max() < (0.15 if members <= 16 else 0.004)
    ring = choose_codec(make_task(bits=8), head, Occasion(1, members)).ring
    assert ring.size * ring.dtype.itemsize == (64 if members <= 16 else 128)


def test_buffers_go_exactly_and_a_mask_of_infinity_stays():
    def model(step):
        mask = np.where(np.eye(8), np.float32(step), -np.inf).astype(np.float32)
        arrays = {"count": np.int64([5 + step * 100]), "mask": mask}
        return weights_of(
            arrays | {"variance": np.float32([1e-4, 50]) * (1 + step)}, ["count", "variance"]
        )

    head, rests = model(0), [{}] * 3
    updates = [measure(head, model(step), 1) for step in (1, 2, 3)]
    after = next_weights(head, updates, rests=rests, bits=8, rank=2)
    assert after.read(0) == 205 and np.allclose(after.read(2), [3e-4, 150], atol=1e-5, rtol=1e-6)
    assert np.array_equal(np.isinf(after.read(1)), np.isinf(head.read(1)))
    assert list(rests[0]) == ["mask"] and np.isfinite(rests[0]["mask"]).all()


def test_a_member_with_almost_no_weight_keeps_no_rounding_error():
    head, rests = zeros({"bias": (50_000,)}), [{}] * 3
    work = np.random.default_rng(0).normal(size=(3, 50_000))
    one_round(head, work, rests, [10_000, 10_000, 1], bits=8)
    assert rests[0]["bias"].any() and not rests[2]["bias"].any()


def test_a_liars_bound_cannot_round_a_member_away():
    head = zeros({"bias": (50_000,)})
    honest, liar = trained(head, 0.9), Update(head, 1, (12,))
    after = next_weights(head, [honest, honest, liar], bits=8)
    assert values(after).mean() == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize("settings", [{"bits": 8}, {"bits": 8, "rank": 1}, {"bits": 16, "rank": 1}])
def test_no_bound_of_a_liar_puts_a_large_rounding_error_into_a_rest(settings):
    """The site's next bound would show whose rare value it was that had been rounded up."""
    head, rng = zeros({"matrix": (400, 400)}), np.random.default_rng(0)
    head = next_weights(head, [trained(head, 0.0)] * 3, rounds=9, **settings)
    if "rank" in settings:
        head.kept[BASES][:] = np.eye(400)[0]
    honest = [trained(head, rng.uniform(-1, 1, 160_000)) for _ in range(2)]
    for bound in range(4, 22, 2):
        rests, liar = [{}] * 3, Update(head, 1, (bound,))
        next_weights(head, [*honest, liar], rests=rests, round=2, rounds=9, **settings)
        assert max(np.abs(rest["matrix"]).max() for rest in rests[:2]) <= 1


def test_what_a_member_declares_does_not_follow_from_the_basis():
    """A liar can aim the basis at one row, so the bound of the product would tell of that row."""
    task, head = make_task(bits=8, rank=1, rounds=9), zeros({"matrix": (40, 30)})
    head = next_weights(head, [trained(head, 0.0)] * 3, bits=8, rank=1, rounds=9)
    update, declared = trained(head, np.arange(1200) < 30), set()
    for row in np.eye(40)[:2]:
        head.kept[BASES][:] = 100 * row
        declared.add(choose_codec(task, head, Occasion(2, 3)).declare(update))
    assert len(declared) == 1


def test_a_member_that_only_holds_its_rest_is_known_to_be_idle():
    head, rest = zeros({"bias": (9,)}), {"bias": np.float32([0.1] * 9)}
    assert adds_only(rest, head, trained(head, rest["bias"]).local)
    assert not adds_only(rest, head, trained(head, rest["bias"] + np.eye(9)[8]).local)


@pytest.mark.parametrize("length", [3, 1000, 300_000])
def test_a_basis_is_orthonormal_even_from_equal_directions(length):
    basis = orthonormal(np.ones((3, length)), b"") / UNIT
    assert np.abs(basis @ basis.T - np.eye(3)).max() < 0.03


DECODE = """
import hashlib, msgspec, numpy as np
from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Occasion
from tests.support.simulator.scenario import make_task
from tests.support.summing import weights_of

head = weights_of({"w": np.zeros((300, 301))})
declared = {name: msgspec.msgpack.encode((ord(name), [-3])) for name in "abc"}
for number, bits in enumerate((8, 32, 16), 1):
    codec = choose_codec(make_task(9, bits=bits, rank=64), head, Occasion(number, 3))
    words = np.frombuffer(hashlib.shake_128(b"").digest(4 * codec.ring.size), "<u4")
    head = codec.decode(declared, [(slice(0, len(words)), words)]).weights
print(head.digests()[0].hex()[:24])
"""


@pytest.mark.parametrize("cpu", [{}, {"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "2"}])
def test_every_cpu_decodes_the_same_bits(cpu):
    digest = subprocess.check_output(
        [sys.executable, "-c", DECODE], env=os.environ | cpu, text=True
    )
    assert digest.strip() == "caa19b9dced1bcfabdcdb0f2"
