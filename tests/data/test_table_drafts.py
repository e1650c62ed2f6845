"""What the draft of a table takes in, leaves out and says."""

import tomllib
from functools import partial

import pandas as pd
import pyreadstat
import pytest

from peerd.data.decoding import Dialect
from peerd.data.draft import draft_data
from peerd.data.tables.draft import Wishes
from peerd.errors import DataError
from peerd.task.data import TableData
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.ward_table import task_text

ROWS = range(24)
BASE = {"age": [30 + n * 7 % 41 for n in ROWS], "ill": [n % 2 for n in ROWS]}


def cycle(*values):
    return [values[n % len(values)] for n in ROWS]


@pytest.fixture
def draft(tmp_path):
    def draft(columns, base=BASE, **wishes):
        pd.DataFrame(columns | base).to_csv(tmp_path / "table.csv", index=False)
        text = draft_data(tmp_path / "table.csv", wishes=Wishes(**wishes))
        return tomllib.loads(text)["data"], text

    return draft


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("X", [n + 1 for n in ROWS]),
        ("Patient Number", [7000 + n for n in ROWS]),
        ("insured", [9990000000 + 7919 * n for n in ROWS]),
        ("Surname", cycle("Aaa", "Bbb", "Ccc")),
        ("who", cycle("Aaa Bbb", "Ccc Ddd", "EEE, Fff")),
        ("who", cycle("Patient A", "Patient B")),
        ("who", cycle("K-01", "K-02", "K-03", "K-04")),
        ("Surgeon", cycle("aaa", "bbb")),
        ("reach", cycle("a@example.org", "b@example.org")),
        ("DOB", cycle("1950-03-01", "1951-03-02")),
        ("seen", cycle("01/02/2024", "03/04/2024")),
        ("visit", ["ok", "call Mrs Aaa back", *["ok", "late"] * 11]),
        ("zip", cycle(10115, 10117)),
    ],
)
def test_nothing_that_tells_who_someone_is_enters_the_task(name, cells, draft):
    data, text = draft({name: cells})
    assert data["numeric"] == ["age"] and not {"categorical", "codes", "dates"} & data.keys()
    assert str(cells[1]) not in text or name == "X"
    assert f"# Left out: {name} (" in text or data["group"] == name


@pytest.mark.parametrize(
    ("name", "cells", "listed"),
    [
        ("pain", cycle("None", "Mild", "", "NA"), ["Mild", "None"]),
        ("protein", cycle("-", "++", "Nil"), ["++", "-", "Nil"]),
        ("stage", cycle("T1", "T2", "T3", "T4"), ["T1", "T2", "T3", "T4"]),
        ("arm", cycle("Arm A", "Arm B", "Arm C"), ["Arm A", "Arm B", "Arm C"]),
        ("drug name", cycle("aspirin", "heparin"), ["aspirin", "heparin"]),
        ("dose", cycle("10 mg", "20 mg"), ["10 mg", "20 mg"]),
        ("births", cycle("0", "1", "2+"), [0, 1, "2+"]),
    ],
)
def test_categories_are_listed_whole(name, cells, listed, draft):
    assert draft({name: cells})[0]["categorical"] == {name: listed}


def test_measurements_are_numeric_whatever_they_are_called(draft):
    names = ["Body Mass Index", "shock_index", "age_at_diagnosis", "number of births"]
    data, _ = draft({name: [n * 5 % 13 + 10 for n in ROWS] for name in names})
    assert data["numeric"] == [*names, "age"]


def test_numbers_with_text_are_neither_classes_nor_categories(draft):
    columns = {
        "spo2": cycle("92%", "93%", "95%"),
        "egfr": cycle(40, ">60", 43),
        "crp": ["<0.5", *(n + 0.5 for n in ROWS[1:])],
    }
    data, text = draft(columns, labels=["crp"])
    assert "classes" not in data and data["categorical"] == {"ill": [0, 1]}
    assert all(f'such as "{cell}"' in text for cell in ("92%", ">60", "<0.5"))


def test_groups_dates_codes_and_marks_are_drafted_and_read(draft, tmp_path, opened):
    columns = {
        "patient_id": [f"P{n // 2}" for n in ROWS],
        "admitted": [f"{n + 1}/03/2024" for n in ROWS],
        "diagnosis code": cycle("401.1", "401.10", "250.00"),
        "others": [f"I10;E11.{n}" for n in ROWS],
        "pulse": ["unknown", 999, *(60 + n for n in ROWS[2:])],
    }
    data, text = draft(columns)
    assert (data["group"], data["dates"]) == ("patient_id", ["admitted"])
    assert data["codes"] == {
        "diagnosis code": ["250.00", "401.1", "401.10"],
        "others": ["E11*", "I10"],
    }
    assert data["missing"] == {"pulse": ["unknown"]} and "If 999 in pulse" in text
    examples = opened(parse_task(task_text(text), "draft").data, tmp_path / "table.csv")
    assert (len(examples), examples.summary().missing) == (24, {"pulse": 1})


def test_survival_is_guessed_or_asked_for(draft):
    columns = {"os_months": [n + 0.5 for n in ROWS], "vital status": cycle("alive", "dead")}
    data, _ = draft(columns)
    assert (data["time"], data["event"]) == tuple(columns) and "label" not in data
    assert "time" not in draft(columns, labels=["ill"])[0]
    assert draft(columns, time="age", event="ill")[0]["numeric"] == ["os_months"]
    with pytest.raises(DataError, match="does not say whether the event happened"):
        draft(columns, time="os_months", event="age")


def test_several_labels_must_each_be_a_yes_or_no(draft):
    assert draft({"icu": cycle("yes", "no", "")}, labels=["ICU", "ill"])[0]["labels"] == [
        "icu",
        "ill",
    ]
    with pytest.raises(DataError, match='"age" is not a yes or no'):
        draft({}, labels=["age", "ill"])


def test_free_text_is_the_input_if_it_is_the_only_one_or_asked_for(draft):
    notes = {"note": [f"seen on ward {n} with a cough" for n in ROWS]}
    assert "text" not in draft(notes)[0]
    for data, text in (draft(notes, text=""), draft(notes, {"ill": BASE["ill"]})):
        assert data["text"] == "note" and "numeric" not in data and "cough" not in text


def test_a_label_of_names_is_refused(draft):
    with pytest.raises(DataError, match="personal data"):
        draft({"name": [f"Patient {n}" for n in ROWS]}, labels=["name"])


def test_value_labels_are_listed_in_place_of_their_numbers(tmp_path):
    labels = {"ill": {0: "well", 1: "sick"}}
    pyreadstat.write_sav(pd.DataFrame(BASE), tmp_path / "a.sav", variable_value_labels=labels)
    assert 'classes = ["sick", "well"]' in draft_data(tmp_path / "a.sav")


def test_the_header_is_told_from_a_title_units_and_a_sample(tmp_path):
    path, rows = tmp_path / "a.csv", "".join(f"{30 + n},{n}.5,{n * n}.25\n" for n in ROWS)
    for top in ("From,the,ward\nage,weight,cost\n", "age,weight,cost\nyears,kg,euro\n"):
        path.write_text(top + rows)
        assert 'numeric = ["age", "weight"]' in draft_data(path)
    path.write_text(rows)
    with pytest.raises(DataError, match="no header row"):
        draft_data(path)


def test_garbled_names_are_never_drafted(tmp_path):
    (path := tmp_path / "a.csv").write_text("возраст;исход\n50;здоров\n60;болен\n", "cp1251")
    with pytest.raises(DataError, match="--encoding"):
        draft_data(path)
    assert 'label = "исход"' in draft_data(path, wishes=Wishes(dialect=Dialect("cp1251")))


def test_survival_from_a_text_is_drafted_for_a_model_that_reads_text(tmp_path):
    pd.DataFrame(BASE | {"note": cycle("well", "unwell")}).to_csv(tmp_path / "t.csv", index=False)
    options = ("--text", "note", "--time", "age", "--event", "ill")
    task = parse_task(peerd("task", "new", "--from", tmp_path / "t.csv", *options).stdout, "draft")
    assert (task.model.tag, task.data.text, task.data.time) == ("transformers", "note", "age")


@pytest.mark.parametrize(
    "values", [("Quill^Anna", "Rostov^Boris"), ("Jan-21", "March 2021"), ("2021-01", "2/2021")]
)
def test_names_from_scanners_and_months_of_visits_stay_out(draft, values):
    data, text = draft({"x1": cycle(*values)})
    assert "categorical" not in data and "Left out: x1" in text and values[0] not in text


def test_a_column_that_marks_censoring_is_not_taken_for_events(draft, tmp_path, opened, refused):
    marks = {"CNSR": cycle(0, 1), "censor": cycle(0, 1), "Censored": cycle("censored", "dead")}
    assert "1 must mean an event" in draft(marks, time="age", event="censor")[1]
    data, path = partial(TableData, time="age", numeric=["ill"]), tmp_path / "table.csv"
    assert "the reverse of data.event" in refused(data(event="CNSR"), path)
    assert "the reverse of data.event" in refused(data(event="e"), path, columns={"e": "CNSR"})
    assert opened(data(event="censored"), path).labels[:2, 1].tolist() == [0, 1]
