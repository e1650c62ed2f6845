"""Which of a home's figures a report shows, and sums that no samples can give."""

import pytest

from peerd.aggregation.totals import Totals
from peerd.cli.report.gather import gather
from peerd.cli.report.page import as_page
from peerd.cli.report.sections import sections
from peerd.config.home import Home
from peerd.protocol.figures.record import Figure, FigureSubject
from peerd.protocol.head import Head
from peerd.store import admin, statements
from peerd.store.figures import FigureFolder
from peerd.study.columns import CohortLayout
from peerd.task.parse import parse_task
from tests.support.cohorts import study_text

TWO_CLASSES = 'label = "y"\nclasses = ["no", "yes"]\ncategorical = { ward = ["a", "b", "c"] }'
LATER = study_text(TWO_CLASSES).replace("describe = true\n", "")


def home_with(tmp_path, text, *totals):
    """The cohort's, or none, and then each round's scores."""
    home = Home(tmp_path / "home")
    (table := tmp_path / "table.csv").write_text("x,ward,y\n")
    admin.create(home, text, "the task", signaling="ws://127.0.0.1:9", data=table)
    digest, roster = (
        statements.load_signed_task(home).digest,
        (statements.load_credential(home).id,),
    )
    for number, each in enumerate(totals):
        head = Head(1, number, bytes(32), bytes(32)) if number else None
        if each:
            FigureFolder(home, 1).store(Figure(FigureSubject(digest, head), roster, each))
    return home


def described(tmp_path, text):
    """Ward c has two rows of each class."""
    assert CohortLayout.of(parse_task(text, "the task")).groups == 2
    counts = [30, 30, 18, 18, 2, 2, 0, 0, 50, 0, 0, 50, 0, 0]
    home = home_with(tmp_path, text, Totals([100.0], counts))
    admin.publish(home, LATER, "the next task", {})
    assert gather(home, 1)[1]["cohort"]["samples"] == 100
    return gather(home, 2)[1]["cohort"]


def test_a_local_tasks_cohort_is_not_shown_as_the_swarms(tmp_path):
    assert described(tmp_path, f'scheme = "local"\n{study_text(TWO_CLASSES)}') is None


def test_an_earlier_cohort_is_hidden_as_the_reported_task_asks(tmp_path):
    cohort = described(tmp_path, study_text(TWO_CLASSES, "min_cell = 1"))
    assert (cohort["min_cell"], cohort["columns"]["ward"]["counts"]["c"]) == (5, None)


@pytest.mark.parametrize("spoiled", [1, 2])
def test_a_negative_squared_error_costs_only_that_rounds_scores(tmp_path, caplog, spoiled):
    rounds = [
        Totals([90.0, 90.0, 9.0, 9.0, -9.0 if n == spoiled else 9.0, 0.0, 90.0], []) for n in (1, 2)
    ]
    home = home_with(tmp_path, study_text('label = "y"\nnumeric = ["x"]'), None, *rounds)
    task, report = gather(home)
    assert [each["round"] for each in report["history"]] == [report["scores"]["round"]]
    assert f"round {spoiled} of task 1 are passed over" in caplog.text
    assert f"Round {3 - spoiled}" in as_page("", [], sections(task, report))
