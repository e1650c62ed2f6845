"""Sites' tables made from arrays, and the sums of their terms."""

import csv

import numpy as np

from peerd.aggregation.totals import Totals
from peerd.data.examples import Site
from peerd.data.open import open_examples
from peerd.study.cohort_terms import cohort_terms
from peerd.task.parse import parse_task

CLINIC = """
label = "outcome"
classes = ["well", "ill"]
numeric = ["age", "dose"]
categorical = { ward = ["a", "b", "c"] }
"""


def study_text(data=CLINIC, study="", model="mlp"):
    return (
        f'name = "clinic"\n[data]\nkind = "table"\n{data}\n[model]\nkind = "{model}"\n'
        f"[training]\nrounds = 2\n[study]\ndescribe = true\nevaluate = true\n{study}"
    )


def study_task(data=CLINIC, study=""):
    return parse_task(study_text(data, study), "the task")


def clinic(seed, rows=200):
    """Columns by name. The ill are older, and more often in ward c."""
    random = np.random.default_rng(seed)
    ill = random.random(rows) < 0.45
    dose = np.where(random.random(rows) < 0.1, np.nan, random.lognormal(size=rows) * 1e-6)
    return {
        "age": np.round(random.normal(50 + 10 * ill, 9)),
        "dose": dose,
        "ward": np.where(random.random(rows) < 0.15 + 0.5 * ill, "c", random.choice([*"ab"], rows)),
        "outcome": np.where(ill, "ill", "well"),
    }


def write_columns(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        cells = ([cell if cell == cell else "" for cell in row] for row in rows)
        csv.writer(file).writerows([list(columns), *cells])
    return path


def added(terms):
    reals, counts = zip(*((each.reals, each.counts) for each in terms), strict=True)
    return Totals(np.sum(reals, axis=0).tolist(), np.sum(counts, axis=0, dtype=int).tolist())


def site_terms(task, folder, sites):
    """Each site's terms of the cohort, with the statistics of all."""
    paths = [write_columns(folder / f"{n}.csv", columns) for n, columns in enumerate(sites)]
    opened = [open_examples(task, path, Site()) for path in paths]
    statistics = np.sum([each.statistics(np.arange(len(each))) for each in opened], axis=0)
    for each in opened:
        each.use_statistics(statistics.tolist())
    return [cohort_terms(task, each) for each in opened]
