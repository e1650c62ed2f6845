"""What `peerd doctor` makes of measured rates."""

import pytest

from peerd.cli.round_forecast import as_lines, forecast_round, seconds_trained
from peerd.weights.layout import ModelLayout, TensorSpec

LAYOUT = ModelLayout(tuple(TensorSpec(f"w{i}", "F32", (1000, 1000), True) for i in range(10)))
TASK = 'name = "t"\nmodel = { kind = "external" }\ntraining = { rounds = 9 }\n[aggregation]\n'
EVEN = dict.fromkeys("abc", 3e6)


def suggested(found):
    return [list(outlook.settings) for outlook in found.suggestions]


def test_settings_are_added_until_trainers_hardly_wait():
    found = forecast_round(TASK, LAYOUT, EVEN, 10)
    assert found.now.exchange_seconds == pytest.approx(40e6 * 4 / 3 / 3e6)
    assert suggested(found) == [["overlap"], ["overlap", "bits"]]
    assert [o.idle_seconds for o in found.suggestions] == [pytest.approx(7.78, abs=0.01), 0]
    assert "- With overlap = true, bits = 8 under [aggregation]: 13.3 MB" in [*as_lines(found)][-1]
    assert suggested(forecast_round(TASK, LAYOUT, EVEN, 2))[-1] == ["overlap", "bits", "rank"]
    assert suggested(forecast_round(TASK, LAYOUT, EVEN, 600)) == []


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ('kind = "robust"', ["overlap"]),
        ("max_update = 1.0", ["overlap", "bits"]),
        ("overlap = true\nbits = 8", ["rank"]),
    ],
)
def test_no_setting_is_suggested_that_the_task_has_or_would_refuse(settings, left):
    found = forecast_round(TASK + settings, LAYOUT, dict.fromkeys("abc", 1e6), 10)
    assert suggested(found)[-1] == left


def test_one_slow_site_moves_one_update_and_is_told_of_the_slice_limit():
    found = forecast_round(TASK, LAYOUT, dict.fromkeys("abcde", 12e6) | {"f\x1b": 1e6}, 10)
    assert found.now.exchange_seconds == pytest.approx(40)
    assert found.even_slices_seconds == pytest.approx(40 * 10 / 6)
    text = "\n".join(as_lines(found))
    assert "max_slice = 0 under [network] at f" in text and "\x1b" not in text
    assert forecast_round(TASK, LAYOUT, EVEN, 10).even_slices_seconds is None


def test_a_hub_moves_every_site_s_update():
    task = 'scheme = "federated"\n' + TASK + 'hub = "hub"'
    found = forecast_round(task, LAYOUT, EVEN | {"hub": 6e6}, 0)
    assert (found.slowest, found.now.exchange_seconds) == ("hub", pytest.approx(3 * 40 / 6))
    assert "idle" not in "".join(as_lines(found))


def test_with_overlap_the_training_during_the_exchange_counts():
    report = {"phases": {"training": 1.0, "exchanging": 6.0}, "idle_seconds": 2.0}
    assert seconds_trained(report, overlap=True) == 5
    assert seconds_trained(report, overlap=False) == 1
    assert seconds_trained(report | {"idle_seconds": None}, overlap=True) == 1  # a first round
