"""The ledger never counts less than was released, however it is copied, joined or upgraded."""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from peerd.config.home import Home
from peerd.config.settings import Policy
from peerd.privacy.account import account_of_text
from peerd.privacy.accounting import epsilon, gaussian_cost
from peerd.privacy.budget import PrivacyBudget
from peerd.privacy.ledger import read_ledger
from peerd.store import admin
from tests.support.privacy_tasks import MLP, TABLE, make_task, task_text

ALONE = 'unit = "site"\nradius = 1.0\nnoise_multiplier = 5.0\n'
SHARED = ALONE + "honest_members = 3"


def budget_of(folder, privacy=ALONE, updates=0, **policy):
    budget = PrivacyBudget(make_task(privacy), Policy(**policy), folder / "ledger.json")
    for _ in range(updates):
        budget.charge([])
    return budget


def spent(updates):
    return pytest.approx(epsilon(gaussian_cost(5) * updates, 1e-5))


def bring(source, target):
    shutil.copy(source / "ledger.json", target / "ledger.json")


def write_first_version(folder, privacy, updates):
    account = {"unit": "site", "updates": updates, "cost": (gaussian_cost(5) * updates).tolist()}
    ledger = {"accounts": {account_of_text(task_text(privacy)): account}}
    digest = hashlib.sha256(json.dumps(ledger).encode()).hexdigest()
    folder.mkdir(exist_ok=True)
    file = {"version": 1, "sha256": digest, "ledger": ledger}
    (folder / "ledger.json").write_text(json.dumps(file))


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def test_two_homes_that_ran_one_task_add_up_and_only_once(old, new):
    budget_of(old, updates=10)
    budget = budget_of(new, updates=8)
    for _ in range(2):
        bring(old, new)
        assert budget.report().epsilon == spent(18)


def test_what_two_homes_spent_before_they_parted_counts_once(old, new):
    first = budget_of(old, updates=4)
    shutil.copytree(old, new)
    first.charge([])
    budget = budget_of(new, updates=2)
    bring(old, new)
    assert budget.report().epsilon == spent(7)


def test_homes_with_other_costs_for_one_task_add_up(old, new):
    task = make_task('unit = "record"\nradius = 1.0\nnoise_multiplier = 1.0', model=MLP)
    for folder, size in ((old, 1), (new, 3)):
        budget = PrivacyBudget(task, Policy(), folder / "ledger.json")
        budget.charge((gaussian_cost(5) * size).tolist())
    bring(old, new)
    assert budget.report().epsilon == spent(4)


def test_ledgers_that_are_copied_in_outlast_a_restart(old, new, tmp_path):
    budget_of(old, ALONE + "delta = 1e-6", updates=2)
    budget_of(tmp_path / "third", ALONE + "delta = 1e-7", updates=4)
    running = budget_of(new, updates=1)
    bring(old, new)
    assert running.report().epsilon == spent(3)
    bring(tmp_path / "third", new)  # with the daemon stopped
    assert budget_of(new).report().epsilon == spent(7)
    assert sum(a.updates for a in read_ledger(new / "ledger.json").accounts.values()) == 7


def test_an_old_copy_of_the_ledger_renews_nothing(old, new):
    budget = budget_of(new, updates=1)
    shutil.copytree(new, old)
    budget.charge([])
    bring(old, new)
    assert budget_of(new).report().epsilon == spent(2)
    (new / "ledger.json").unlink()
    assert budget_of(new).report().epsilon == spent(2)


def test_writers_side_by_side_lose_no_update(new):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: budget_of(new, updates=5), range(4)))
    assert budget_of(new).report().epsilon == spent(20)


@pytest.mark.parametrize(
    ("policy", "counted"),
    [
        ({}, 30),
        ({"max_epsilon": 99.0}, 30),
        ({"max_epsilon": 99.0, "min_peers": 2}, 15),
        ({"max_epsilon": 99.0, "min_peers": 5}, 10),
    ],
)
def test_shared_noise_counts_only_the_shares_that_the_site_now_trusts(new, policy, counted):
    assert budget_of(new, SHARED, updates=10).report().epsilon == spent(10)
    assert budget_of(new, **policy).report().epsilon == spent(counted)


def test_shared_noise_that_is_no_longer_trusted_uses_up_the_budget(new):
    budget_of(new, SHARED, updates=10)
    assert budget_of(new, max_epsilon=4.0, min_peers=3).exhausted([]) is None
    assert budget_of(new, max_epsilon=4.0).exhausted([]).code == "privacy_budget"


def test_a_first_version_ledger_counts_once_and_beside_an_equal_one(old, new, tmp_path):
    for folder in (old, new):
        write_first_version(folder, ALONE, 10)
    assert budget_of(new).report().epsilon == spent(10)
    moved = shutil.copytree(new, tmp_path / "moved")
    assert budget_of(moved, updates=1).report().epsilon == spent(11)
    bring(old, moved)
    for _ in range(2):
        assert budget_of(moved).report().epsilon == spent(21)


def test_shared_noise_in_a_first_version_ledger_is_found_in_the_homes_tasks(old, new):
    url = "ws://127.0.0.1:8750"
    admin.create(Home(old), task_text(SHARED), "task.toml", signaling=url, data=None, files={})
    for folder in (old, new):
        write_first_version(folder, SHARED, 10)
    report = budget_of(old).report()
    assert (report.epsilon, report.not_covered[1:]) == (spent(30), [])
    assert "shared with others" in budget_of(new).report().not_covered[-1]
    report = budget_of(new, SHARED).report()
    assert (report.epsilon, report.not_covered[1:]) == (spent(10), [])


def test_a_ledger_of_a_newer_version_gets_a_sentence_and_stays_as_it_is(new):
    budget = budget_of(new, updates=1)
    newer = (new / "ledger.json").read_text().replace('"version":2', '"version":3')
    (new / "ledger.json").write_text(newer)
    assert budget.exhausted([]).remedy.startswith("Upgrade peerd")
    assert (new / "ledger.json").read_text() == newer


def test_the_statistics_in_a_local_model_are_listed_as_not_covered(new):
    task = make_task(ALONE, model=TABLE + '[model]\nkind = "mlp"', top='scheme = "local"')
    budget = PrivacyBudget(task, Policy(share_metrics=True), new / "ledger.json")
    assert budget.report().not_covered[1:] == ["table statistics"]
    budget.charge([])
    assert budget_of(new).report().not_covered[1:] == ["table statistics"]


@pytest.mark.parametrize("privacy", ["", ALONE])
def test_only_loss_and_accuracy_are_shared(new, privacy):
    shared = {"loss": 1.0, "accuracy": 0.5, "validation_loss": 2.0, "validation_accuracy": 0.4}
    kept = {"samples": 40.0, "validation_samples": 4.0, "gradient_norm": 3.0, "mean_age": 61.0}
    assert budget_of(new, privacy, share_metrics=True).shareable(kept | shared) == shared
