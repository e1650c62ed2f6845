"""The cohort's table against numpy on the pooled rows, and what it hides."""

import numpy as np
import pytest

from peerd.aggregation.totals import MAX_COUNTS, MAX_REALS
from peerd.errors import ConfigError
from peerd.study.cohort import describe_cohort
from peerd.study.columns import CohortLayout
from peerd.study.departures import departures
from tests.support.cohorts import CLINIC, added, clinic, site_terms, study_task

COLUMNS = 'numeric = ["age", "dose"]\ncategorical = { ward = ["a", "b", "c"] }\n'


def described(tmp_path, sites, data=CLINIC, study=""):
    task = study_task(data, study)
    return describe_cohort(task, added(site_terms(task, tmp_path, sites)))


def joined(sites):
    return {name: np.concatenate([site[name] for site in sites]) for name in sites[0]}


def check_numbers(entry, values):
    present = values[~np.isnan(values)]
    assert (entry["count"], entry["missing"]) == (len(present), len(values) - len(present))
    assert entry["mean"] == pytest.approx(present.mean(), rel=1e-9, abs=0)
    assert entry["sd"] == pytest.approx(present.std(ddof=1), rel=1e-9, abs=0)
    quantiles = [entry["quartiles"][0], entry["median"], entry["quartiles"][1]]
    expected = np.quantile(present, [0.25, 0.5, 0.75])
    assert quantiles == pytest.approx(expected, rel=0, abs=np.ptp(present) / 100)


def test_the_table_is_that_of_the_pooled_rows(tmp_path):
    sites = [clinic(seed) for seed in range(3)]
    cohort, rows = described(tmp_path, sites), joined(sites)
    assert cohort["samples"] == 600
    for group in (None, "well", "ill"):
        chosen = rows["outcome"] == group if group else slice(None)
        entries = {
            name: cohort["columns"][name]["by_class"][group] if group else cohort["columns"][name]
            for name in ("age", "dose", "ward")
        }
        check_numbers(entries["age"], rows["age"][chosen])
        check_numbers(entries["dose"], rows["dose"][chosen])
        assert entries["age"]["median"] == np.median(rows["age"][chosen])  # whole numbers: exact
        assert entries["ward"]["counts"] == {w: (rows["ward"][chosen] == w).sum() for w in "abc"}
    assert cohort["columns"]["outcome"]["counts"]["ill"] == (rows["outcome"] == "ill").sum()


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: 1e9 + random.normal(size=101) * 1e3,
        lambda random: random.choice([-3.3333, 7.7777], 101),
        lambda random: random.standard_cauchy(101),
        lambda random: np.maximum(random.normal(size=101), 0),
    ],
)
def test_a_numeric_label_of_any_shape_is_described(tmp_path, draw):
    sites = [clinic(seed, 101) | {"y": draw(np.random.default_rng(seed))} for seed in range(3)]
    cohort = described(tmp_path, sites, f'label = "y"\n{COLUMNS}')
    check_numbers(cohort["columns"]["y"], joined(sites)["y"])


def test_survival_times_and_events_are_described(tmp_path):
    random = np.random.default_rng(0)
    site = clinic(0) | {"days": random.integers(1, 900, 200) * 1.0, "died": np.arange(200) % 4 // 3}
    columns = described(tmp_path, [site], f'time = "days"\nevent = "died"\n{COLUMNS}')["columns"]
    check_numbers(columns["days"], site["days"])
    assert columns["died"]["counts"] == {"no": 150, "yes": 50}


def test_constant_and_empty_columns(tmp_path):
    site = clinic(0) | {"age": np.full(200, 3.14159), "dose": np.full(200, np.nan)}
    columns = described(tmp_path, [site])["columns"]
    assert (columns["age"]["median"], columns["age"]["sd"]) == (pytest.approx(3.14159), 0)
    assert [columns["dose"][key] for key in ("count", "missing", "mean")] == [0, 200, None]


def test_small_counts_and_the_figures_of_few_are_hidden(tmp_path):
    site = clinic(0)
    site["ward"][:] = ["a"] * 2 + ["b"] * 48 + ["c"] * 150
    site["age"][:] = [1] * 3 + [0] * 197
    site["dose"][np.flatnonzero(site["outcome"] == "ill")[2:]] = np.nan
    columns = described(tmp_path, [site])["columns"]
    assert columns["ward"]["counts"] == {"a": None, "b": None, "c": 150}
    assert columns["age"]["mean"] is columns["age"]["sd"] is None  # 3 / 200
    assert columns["dose"]["mean"] is not None
    by_class = columns["dose"]["by_class"].values()
    assert {value for each in by_class for value in each.values()} == {None}
    shown = described(tmp_path, [site], study="min_cell = 1")
    assert shown["columns"]["age"]["mean"] == pytest.approx(0.015)


def test_a_small_class_gets_no_column_and_a_tiny_cohort_no_table(tmp_path):
    site = clinic(0) | {"outcome": ["ill"] * 3 + ["well"] * 197}
    columns = described(tmp_path, [site])["columns"]
    assert columns["outcome"]["counts"] == {"well": None, "ill": None}
    assert not any("by_class" in entry for entry in columns.values())
    tiny = described(tmp_path, [clinic(0, 4)])
    assert (tiny["samples"], tiny["columns"]) == (None, {})


@pytest.mark.parametrize("numeric", [0, 74, 75, 300, 1000])
def test_the_terms_of_a_wide_table_fit_one_message(numeric):
    def task(count):
        data = CLINIC.replace('["age", "dose"]', str([f"x{n}" for n in range(count)]))
        return study_task(data.replace('["a", "b", "c"]', str(list(range(9999)))))

    layout = CohortLayout.of(task(numeric))
    assert layout.bins > 100 and 1 + numeric * (2 + 2 * layout.groups) <= MAX_REALS
    assert (numeric * (layout.bins + 1) + 10_003) * layout.groups <= MAX_COUNTS
    with pytest.raises(ConfigError, match="at most 1,000 numeric columns"):
        task(1001)


def swapped(values, one, other):
    return np.where(values == one, other, np.where(values == other, one, values))


@pytest.mark.parametrize(
    ("column", "change", "said"),
    [
        ("age", lambda v: v, []),
        ("age", lambda v: v * 12, ['"age" is much higher here']),
        ("dose", lambda v: v / 38.67, ['"dose" is much lower here']),
        ("dose", lambda v: v * np.nan, ['"dose" is missing in about 100% of the rows here']),
        ("ward", lambda v: np.full_like(v, "a"), ['"ward" is "a" in about 100%']),
        ("ward", lambda v: swapped(v, "a", "c"), ['"ward" goes with "outcome" the other way']),
        ("outcome", lambda v: swapped(v, "ill", "well"), ['"outcome" goes the other way']),
    ],
)
def test_only_the_site_that_departs_is_told(tmp_path, column, change, said):
    task, sites = study_task(), [clinic(seed, 400) for seed in range(4)]
    sites[0][column] = change(sites[0][column])
    terms = site_terms(task, tmp_path, sites)
    ours, *others = (departures(task, own, added(terms)) for own in terms)
    assert len(ours) == len(said) and all(map(str.startswith, ours, said)), ours
    assert others == [[], [], []]
