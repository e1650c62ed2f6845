"""A linear model over three sites gives statsmodels' fit of the pooled rows, or says why not."""

import numpy as np
import pytest

from peerd.training import likelihoods
from tests.support.linear_fits import (
    NUMERIC,
    OUTCOMES,
    design_of,
    distance,
    fit_sites,
    fit_task,
    patients,
    pooled_fit,
)


def sentence(fit, word):
    (found,) = (text for text in fit.sentences if word in text)
    return found


@pytest.mark.parametrize("family", OUTCOMES)
def test_the_fit_is_the_pooled_one_with_missing_values_and_unlike_scales(
    family, tmp_path, monkeypatch
):
    monkeypatch.setattr(likelihoods, "CHUNK_ROWS", 64)
    frame = patients()
    frame.loc[::7, "age"] = frame.loc[::11, "ward"] = np.nan
    fit = fit_sites(fit_task(family), frame, tmp_path)
    assert distance(fit.terms, pooled_fit(family, frame, design_of(frame))) < 1e-4
    assert (fit.converged, fit.samples, fit.references) == (True, 450, {"ward": "a"})
    assert "No row is dropped" in sentence(fit, "missing")
    terms = {term.name: term for term in fit.terms}
    age, tiny = terms["age"], terms["tiny"]
    assert age.ratio == (None if family == "linear" else pytest.approx(np.exp(age.estimate)))
    assert tiny.ratio is None  # beyond a float


@pytest.mark.parametrize("family", OUTCOMES)
def test_collinear_constant_and_absent_terms_are_named_and_left_out(family, tmp_path):
    frame = patients()
    frame["both"], frame["same"] = frame.age + frame.huge / 1e6, 0.1
    in_a_site = ["site"] if family == "cox" else []
    text = fit_task(family, [*NUMERIC, "both", "same", *in_a_site], ["none", "a", "b", "c"])
    fit = fit_sites(text, frame, tmp_path)
    assert distance(fit.terms, pooled_fit(family, frame, design_of(frame))) < 1e-4
    assert fit.references == {"ward": "a"} and '"both"' in sentence(fit, "Collinear")
    constant = sentence(fit, "not varying")
    assert all(f'"{name}"' in constant for name in ("same", "ward = none", *in_a_site))


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_a_separated_term_has_no_estimate_and_the_others_reach_their_limits(family, tmp_path):
    frame = patients()
    frame.loc[frame.ward == "c", ["ill", "died"]] = 0
    fit = fit_sites(fit_task(family), frame, tmp_path)
    rest = frame[frame.ward != "c"]
    assert fit.converged and distance(fit.terms, pooled_fit(family, rest, design_of(rest))) < 1e-3
    assert [term.name for term in fit.terms if term.estimate is None] == ["ward = c"]
    assert '"ward = c"' in sentence(fit, "Separation")


def test_complete_separation_gives_no_estimate_unless_there_is_a_penalty(tmp_path):
    frame = patients(90)
    frame["ill"] = (frame.age > 60).astype(int)
    fit = fit_sites(fit_task("logistic"), frame, tmp_path)
    assert '"age"' in sentence(fit, "Separation") and not any(t.estimate for t in fit.terms)

    fit = fit_sites(fit_task("logistic", model='kind = "linear"\npenalty = 0.05'), frame, tmp_path)
    inputs, estimates = design_of(frame), {term.name: term.estimate for term in fit.terms}
    slopes = np.array([estimates[name] for name in inputs])
    errors = 1 / (1 + np.exp(-inputs @ slopes - estimates["(intercept)"])) - frame.ill
    spreads = np.array([inputs[name].std(ddof=0) if name in NUMERIC else 1 for name in inputs])
    gradient = errors @ inputs / len(frame) / spreads + 0.05 * slopes * spreads
    assert np.abs(gradient).max() < 1e-7 and abs(errors.mean()) < 1e-9
    assert fit.converged and "0.05" in sentence(fit, "penalty")


def test_an_extreme_value_is_not_taken_for_separation(tmp_path):
    frame = patients()
    frame.loc[0, ["age", "ill"]] = 99_999, 1
    fit = fit_sites(fit_task("logistic"), frame, tmp_path)
    with np.errstate(over="ignore"):
        assert distance(fit.terms, pooled_fit("logistic", frame, design_of(frame))) < 1e-3


def test_a_fit_that_runs_out_of_rounds_says_so(tmp_path):
    fit = fit_sites(fit_task("logistic", training="rounds = 2"), patients(), tmp_path)
    assert not fit.converged and "in 2 rounds" in sentence(fit, "did not converge")


def test_small_and_perfect_linear_fits_end(tmp_path):
    frame = patients(12)
    fit = fit_sites(fit_task("linear"), frame, tmp_path)
    assert distance(fit.terms, pooled_fit("linear", frame, design_of(frame))) < 1e-6
    fit = fit_sites(fit_task("linear"), frame[:3], tmp_path)
    assert fit.converged and not any(term.standard_error for term in fit.terms)
    assert sentence(fit, "no more rows than terms")
