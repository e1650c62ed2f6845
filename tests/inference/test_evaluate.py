import csv
import io
import json
import math

import numpy as np
import pytest

from peerd.cli.commands.trained import verdict
from peerd.inference.loading import inert
from peerd.objectives.choose import objective_for
from peerd.task.parse import parse_task
from peerd.training import evaluation
from tests.support.commands import peerd
from tests.support.sites import text_task
from tests.support.trained_homes import (
    IMAGES,
    REGRESSION,
    TABLE,
    task_text,
    trained_home,
    write_images,
    write_table,
)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def evaluated(*arguments):
    return json.loads(peerd("evaluate", "--json", *arguments).stdout)


def test_the_figures_follow_from_the_predictions(home, held_out):
    figures = evaluated("--data", held_out)
    truths = [row["outcome"] for row in rows_of(held_out.read_text())]
    rows = rows_of(peerd("predict", "--data", held_out).stdout)
    assert [row["sample"] for row in rows] == [str(line) for line in range(2, 702)]
    pairs = [(truth, row["prediction"]) for truth, row in zip(truths, rows, strict=True)]
    confusion = [[pairs.count((t, p)) for p in ("no", "yes", "")] for t in ("no", "yes", "")]
    assert figures["confusion"] == confusion
    assert figures["accuracy"] == np.trace(confusion) / 700 > 0.8
    losses = [-math.log(float(row[f"p_{t}"])) for t, row in zip(truths, rows, strict=True)]
    assert figures["loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    _, yes, absent = figures["classes"]
    assert yes["precision"] == confusion[1][1] / (confusion[0][1] + confusion[1][1])
    assert yes["recall"] == confusion[1][1] / truths.count("yes")
    scores, positive = np.array([float(row["p_yes"]) for row in rows]), np.array(truths) == "yes"
    wins = np.sign(scores[positive, None] - scores[~positive]).mean() / 2 + 0.5
    assert yes["auroc"] == pytest.approx(wins, abs=1e-4)
    assert (absent["support"], absent["recall"], absent["auroc"]) == (0, None, None)
    assert "undefined" in peerd("evaluate", "--data", held_out).stdout


def test_beyond_the_bound_on_scores_auroc_is_of_a_sample(home, held_out, monkeypatch):
    exact = evaluated("--data", held_out)
    monkeypatch.setattr(evaluation, "MAX_RANKED_SCORES", 900)
    bounded = evaluated("--data", held_out)
    assert (bounded["auroc_samples"], bounded["confusion"]) == (300, exact["confusion"])
    assert bounded["classes"][1]["auroc"] == pytest.approx(exact["classes"][1]["auroc"], abs=0.03)


def test_compare_local_trains_on_the_sites_own_data(home, held_out, tmp_path):
    same = evaluated("--data", held_out, "--compare-local")
    assert same["local"]["loss"] == pytest.approx(same["loss"])  # this swarm is one site
    own = tmp_path / "train.csv"
    own.write_text(own.read_text().replace("yes", "no"))
    assert (
        "better than training alone"
        in peerd("evaluate", "--data", held_out, "--compare-local").stdout
    )


def test_regression_is_reported_in_the_labels_units(tmp_path, held_out):
    data = write_table(tmp_path / "train.csv", 0)
    home = trained_home(tmp_path / "home", task_text(REGRESSION), data)
    place = ("--home", home.path, "--data", held_out)
    figures = evaluated(*place)
    levels = np.array([float(row["level"]) for row in rows_of(held_out.read_text())])
    errors = [float(row["prediction"]) for row in rows_of(peerd("predict", *place).stdout)] - levels
    assert figures["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert figures["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-3)
    assert figures["r2"] == pytest.approx(1 - (errors**2).mean() / levels.var(), rel=1e-3)
    assert figures["r2"] > 0.9
    assert "accuracy" not in peerd("evaluate", *place).stdout


def test_predict_names_each_image(tmp_path):
    images = write_images(tmp_path / "images")
    home = trained_home(tmp_path / "home", task_text(IMAGES, 'kind = "cnn"'), images)
    (images / "light/0.png").rename(images / "light/=cmd().png")
    result = peerd("predict", "--home", home.path, "--data", images / "light")
    rows = rows_of(result.stdout)
    assert [row["prediction"] for row in rows] == ["light"] * 10
    assert "'=cmd().png" in [row["sample"] for row in rows]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("a;+b", "a;'+b"),
        ("\t=1\x1b[2J", "\\t=1\\x1b[2J"),
        ("-1", "-1"),
        ("COVID-Positive", "COVID-Positive"),
    ],
)
def test_text_cannot_become_a_formula(text, cell):
    assert inert(text) == cell


def test_a_model_that_squeezes_its_output_scores_a_single_row(tmp_path):
    factory = "tests.support.models:Squeezed"
    sizes = "{in_features = 5, out_features = 3}"
    model = f'kind = "custom"\nfactory = "{factory}"\narguments = {sizes}'
    rows = write_table(tmp_path / "rows.csv", 0)
    home = trained_home(tmp_path / "home", task_text(TABLE, model), rows, [factory])
    single = write_table(tmp_path / "one.csv", 1, rows=1)
    assert len(rows_of(peerd("predict", "--home", home.path, "--data", single).stdout)) == 1
    assert evaluated("--home", home.path, "--data", single)["samples"] == 1


def test_a_difference_too_small_to_show_is_level():
    objective = objective_for(parse_task(text_task(), "task"))
    figures = {"samples": 9, "loss": 4.6151}
    assert "level" in verdict(objective, figures, figures | {"loss": 4.6151 + 1e-8})
    assert "better" in verdict(objective, figures, figures | {"loss": 4.62})
