"""What leaves a site under differential privacy, and the ledger that pays for it."""

import math
from pathlib import Path

import numpy as np
import pytest

from peerd.aggregation.update import NotFinite
from peerd.config.settings import Policy
from peerd.errors import ConfigError, PeerdError
from peerd.privacy.accounting import epsilon, gaussian_cost
from peerd.privacy.budget import PrivacyBudget
from peerd.privacy.noise import gaussian, poisson_sample
from tests.support.privacy_tasks import MLP, TABLE, make_state, make_task, parameters
from tests.support.summing import next_weights

SITE = 'unit = "site"\nradius = 2.0\n'
RECORD = 'unit = "record"\nradius = 1.0\nnoise_multiplier = 1.0\n'


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.json"


def site_guard(ledger, noise, **policy):
    return PrivacyBudget(make_task(SITE + noise), Policy(**policy), ledger)


def test_the_change_from_the_head_is_clipped_as_one_vector(ledger):
    budget = site_guard(ledger, "noise_multiplier = 1e-6")
    head = make_state(value=5)
    large = parameters(budget.prepare(head, make_state(value=8), 10).local) - 5
    assert np.linalg.norm(large) == pytest.approx(2.0, rel=1e-3)
    small = parameters(budget.prepare(head, make_state(value=5.01), 10).local) - 5
    assert small == pytest.approx(0.01, rel=1e-2)


@pytest.mark.parametrize("honest", [1, 3])
def test_the_noise_has_the_stated_deviation(ledger, honest):
    budget = site_guard(ledger, f"noise_multiplier = 1.5\nhonest_members = {honest}")
    head = make_state(100_000)
    total = sum(parameters(budget.prepare(head, head, 1).local) for _ in range(honest))
    assert total.std() == pytest.approx(1.5 * 2.0, rel=0.012)  # 7 standard errors
    assert abs(total.mean()) < 0.05


def test_the_noise_is_gaussian_and_follows_no_seed():
    np.random.seed(0)
    draws = gaussian(400_001)
    np.random.seed(0)
    assert abs(np.corrcoef(draws, gaussian(400_001))[0, 1]) < 0.012
    assert abs(np.corrcoef(draws[:200_000], draws[200_001:])[0, 1]) < 0.016
    for width in (0.5, 1, 2, 3):
        share = math.erfc(width / math.sqrt(2))
        error = math.sqrt(share / len(draws))
        assert np.mean(abs(draws) > width) == pytest.approx(share, abs=7 * error)


def test_poisson_sampling_takes_each_record_independently():
    samples = [poisson_sample(200, 0.3) for _ in range(5000)]
    assert all((np.diff(sample) > 0).all() for sample in samples)
    assert np.bincount(np.concatenate(samples)) / 5000 == pytest.approx([0.3] * 200, abs=0.05)
    assert np.var([len(sample) for sample in samples]) == pytest.approx(200 * 0.3 * 0.7, rel=0.15)


@pytest.mark.parametrize("privacy", [SITE + "epsilon = 4.0", RECORD])
def test_weight_bounds_and_buffers_say_nothing_about_the_data(ledger, privacy):
    budget = PrivacyBudget(make_task(privacy, model=MLP), Policy(), ledger)
    head = make_state(value=1)
    updates = [budget.prepare(head, make_state(value=v), n) for v, n in [(1, 5), (9000, 70_000)]]
    assert len({(update.weight, update.bounds) for update in updates}) == 1
    for update in updates:
        assert update.weight == 1
        assert (update.local.read(0) == 1).all() and (update.local.read(1) == 1).all()
        assert abs(parameters(update.local) - 1).max() <= 2.0 ** update.bounds[2]


def test_a_diverged_update_is_not_hidden_by_clipping(ledger):
    local = make_state()
    local.arrays[3][7] = np.nan
    with pytest.raises(NotFinite, match="second"):
        site_guard(ledger, "epsilon = 1.0").prepare(make_state(), local, 1)


def test_shared_noise_refuses_16_bit_parameters(ledger):
    head = make_state(dtype="BF16")
    with pytest.raises(ConfigError, match="float32"):
        site_guard(ledger, "epsilon = 1.0\nhonest_members = 2").prepare(head, head, 1)


def test_shared_noise_refuses_weights_that_would_round_it_away(ledger):
    budget = site_guard(ledger, "noise_multiplier = 0.003\nhonest_members = 3")
    small, large = make_state(value=30), make_state(value=3e5)
    assert (parameters(budget.prepare(small, small, 1).local) != 30).mean() > 0.99
    with pytest.raises(ConfigError, match="rounding of tensor 'first'"):
        budget.prepare(large, large, 1)


@pytest.mark.parametrize("privacy", [SITE + "noise_multiplier = 1.0", RECORD])
@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_honest_private_updates_never_pass_max_update(ledger, privacy, dtype):
    task = make_task(privacy, model=MLP, aggregation="max_update = 0.01")
    head = make_state(dtype=dtype)
    head.write(2, slice(None), np.random.default_rng(0).normal(size=1000))
    update = PrivacyBudget(task, Policy(), ledger).prepare(
        head, make_state(value=9, dtype=dtype), 1
    )
    moved = parameters(next_weights(head, [update] * 3, max_update=0.01)) - parameters(head)
    assert 0.009 < abs(moved).max() <= 0.01


def test_a_target_pays_for_the_planned_rounds_and_a_spare_one(ledger):
    for _ in range(11):
        budget = site_guard(ledger, "epsilon = 3.0")  # a restart before every round
        assert budget.exhausted([]) is None
        budget.charge([])
    assert 2.99 < budget.report().epsilon <= 3 == budget.report().budget
    assert budget.exhausted([]).code == "privacy_budget"
    before = ledger.read_bytes()
    with pytest.raises(PeerdError, match="used up"):
        site_guard(ledger, "epsilon = 3.0").charge([])
    assert ledger.read_bytes() == before


def test_the_sites_budget_covers_restarts_and_later_tasks(ledger):
    site_guard(ledger, "noise_multiplier = 3.0").charge([])
    later = site_guard(ledger, "noise_multiplier = 4.0", max_epsilon=2.0)
    later.charge([])
    assert later.report().epsilon == pytest.approx(epsilon(gaussian_cost(2.4), 1e-5))
    assert "policy.max_epsilon" in later.exhausted([]).remedy
    with pytest.raises(PeerdError, match="used up"):
        later.charge([])
    assert site_guard(ledger, "noise_multiplier = 4.0", max_epsilon=3.0).exhausted([]) is None


def test_after_a_task_per_record_only_records_are_promised(ledger):
    PrivacyBudget(make_task(RECORD, model=MLP), Policy(), ledger).charge(gaussian_cost(3).tolist())
    budget = site_guard(ledger, "noise_multiplier = 8.0")
    budget.charge([])
    assert budget.report().unit == "record"
    assert budget.report().epsilon == pytest.approx(epsilon(gaussian_cost(2.4), 1e-5))


@pytest.mark.parametrize("cost", [[], [1.0], [math.nan] * 156, [-1.0] * 156])
def test_an_update_without_a_valid_cost_is_not_released(ledger, cost):
    with pytest.raises(PeerdError, match="did not say"):
        PrivacyBudget(make_task(RECORD, model=MLP), Policy(), ledger).charge(cost)


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:-9], lambda raw: raw.replace(b"0.55", b"0.05")]
)
def test_a_damaged_ledger_stops_the_node_until_it_is_restored(ledger, damage):
    site_guard(ledger, "noise_multiplier = 1.0").charge([])
    whole = ledger.read_bytes()
    ledger.write_bytes(damage(whole))
    PrivacyBudget(make_task(), Policy(), ledger).charge([])
    budget = site_guard(ledger, "noise_multiplier = 1.0")
    assert budget.exhausted([]).code == "privacy_ledger"
    with pytest.raises(PeerdError, match="backup"):
        budget.charge([])
    assert ledger.read_bytes() == damage(whole)
    ledger.write_bytes(whole)
    assert budget.exhausted([]) is None


def test_a_ledger_that_is_copied_in_counts_at_once_and_beside_the_own(ledger, tmp_path):
    site_guard(tmp_path / "old.json", "noise_multiplier = 3.0").charge([])
    budget = site_guard(ledger, "noise_multiplier = 4.0", max_epsilon=2.0)
    budget.charge([])
    assert budget.exhausted([]) is None
    (tmp_path / "old.json").replace(ledger)
    assert budget.report().epsilon == pytest.approx(epsilon(gaussian_cost(2.4), 1e-5))
    with pytest.raises(PeerdError, match="used up"):
        budget.charge([])


def test_nothing_is_released_that_the_ledger_could_not_record():
    budget = site_guard(Path("/proc/self/ledger.json"), "noise_multiplier = 1.0")
    with pytest.raises(PeerdError, match="cannot be written"):
        budget.charge([])


def test_status_names_what_is_not_covered(ledger):
    plain = PrivacyBudget(make_task(), Policy(), ledger)
    assert plain.prepare(make_state(), make_state(value=3), 12).weight == 12
    plain.charge([])
    assert plain.report() is None
    task = make_task(RECORD, model=TABLE + '[model]\nkind = "mlp"')
    assert PrivacyBudget(task, Policy(share_metrics=True), ledger).report().not_covered[1:] == [
        "the number of records",
        "table statistics",
        "shared metrics",
        "earlier tasks without [privacy]",
    ]


def test_what_an_earlier_private_task_left_uncovered_stays_listed(ledger):
    task = make_task(SITE + "epsilon = 1.0", model=TABLE + '[model]\nkind = "mlp"')
    PrivacyBudget(task, Policy(share_metrics=True), ledger).charge([])
    later = site_guard(ledger, "epsilon = 2.0").report()
    assert later.not_covered[1:] == ["shared metrics", "table statistics"]


def test_metrics_are_shared_only_by_choice(ledger):
    assert PrivacyBudget(make_task(), Policy(), ledger).shareable({"loss": 1.0}) == {}
    assert PrivacyBudget(make_task(), Policy(share_metrics=True), ledger).shareable({"loss": 1.0})
