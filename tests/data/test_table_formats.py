"""Parquet, SPSS, Stata and SAS files give what the same table gives as CSV."""

import sys
from contextlib import suppress
from datetime import date
from functools import partial
from random import Random

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from msgspec.structs import replace

from peerd.data.draft import draft_data
from peerd.data.tables import statistical
from peerd.errors import DataError
from peerd.task.data import TableData

DATA = TableData(
    label="ill",
    classes=[0, 1],
    numeric=["age", "sg"],
    dates=["seen"],
    categorical={"town": ["Genève", "Bern"]},
    codes={"icd": ["I10", "E11*"]},
    group="patient",
)
FRAME = pd.DataFrame(
    {
        "patient": [7, 7, 8, 9],
        "age": [41, np.nan, 63, 70.1],
        "sg": np.array([1.015, 1.03, 1.002, np.nan], np.float32),
        "seen": [date(2024, 3, 1), date(1957, 1, 2), None, date(2020, 2, 29)],
        "town": ["Genève", "Bern", "", "Bern"],
        "icd": ["I10;E11.9", "", "Z99", "E11"],
        "ill": [0, 1, 1, 0],
    }
)
DOUBLES = FRAME.assign(sg=[1.015, 1.03, 1.002, np.nan])  # for formats without single precision
WRITERS = {
    "xlsx": partial(DOUBLES.to_excel, index=False),
    "parquet": FRAME.astype({"town": "category"}).to_parquet,
    "sav": partial(pyreadstat.write_sav, DOUBLES),
    "zsav": partial(pyreadstat.write_sav, DOUBLES, compress=True),
    "dta": partial(pyreadstat.write_dta, DOUBLES),
    "old.dta": partial(
        FRAME.assign(seen=pd.to_datetime(FRAME["seen"])).to_stata, version=114, write_index=False
    ),
    "xpt": partial(pyreadstat.write_xport, DOUBLES),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_one_fingerprint_and_one_split(suffix, tmp_path, opened, monkeypatch):
    monkeypatch.setattr(statistical, "PART_CELLS", 8)
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    WRITERS[suffix](tmp_path / f"table.{suffix}")
    clean, other = (opened(DATA, tmp_path / f"table.{name}") for name in ("csv", suffix))
    np.testing.assert_array_equal(other.table.numbers[1], [1.015, 1.03, 1.002, np.nan])
    assert other.summary() == clean.summary()
    assert other.groups.tolist() == clean.groups.tolist()


def test_a_portable_spss_file_is_read(tmp_path, opened):
    pyreadstat.write_por(FRAME[["age", "ill"]].rename(columns=str.upper), tmp_path / "a.por")
    numbers = opened(TableData(label="ill", numeric=["age"]), tmp_path / "a.por").table.numbers
    np.testing.assert_allclose(numbers, [[41, np.nan, 63, 70.1]])


@pytest.mark.parametrize(
    ("listed", "expected"),
    [(["2+", "1", "0"], [2, 1, 0, -1]), ([1, 2, 3], [0, 1, 2, -1])],
    ids=["labels", "values"],
)
@pytest.mark.parametrize("program", ["SPSS", "Stata"])
def test_value_labels_and_missing_codes(program, listed, expected, tmp_path, opened):
    labels = {
        "births": {1: "0", 2: "1", 3: "2+"},
        "ill": {1: "No", 2: "Yes"},
        "age": {0: "Unknown"},
    }
    code = 99 if program == "SPSS" else "a"
    columns = {"age": [41, code, 0, 50], "births": [1, 2, 3, code], "ill": [1, 2, 2, 1]}
    declared = {"age": [code], "births": [code]}
    write = {
        "SPSS": partial(pyreadstat.write_sav, missing_ranges=declared),
        "Stata": partial(pyreadstat.write_dta, missing_user_values=declared),
    }[program]
    write(pd.DataFrame(columns), tmp_path / "table", variable_value_labels=labels)
    data = TableData(label="ill", classes={"no": [0], "yes": [1]}, numeric=["age"])
    table = opened(replace(data, categorical={"births": listed}), tmp_path / "table").table
    np.testing.assert_array_equal(table.numbers, [[41, np.nan, np.nan, 50]])
    assert (table.codes.tolist(), table.labels.tolist()) == ([expected], [0, 1, 1, 0])


@pytest.mark.parametrize(("suffix", "package"), [("parquet", "pyarrow"), ("sav", "pyreadstat")])
def test_without_the_extra_the_command_is_given(suffix, package, tmp_path, refused, monkeypatch):
    WRITERS[suffix](tmp_path / "table")
    for module in ("parquet", "statistical"):
        monkeypatch.delitem(sys.modules, f"peerd.data.tables.{module}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    assert "needs an extra; run `" in refused(DATA, tmp_path / "table")


@pytest.mark.parametrize("suffix", ["parquet", "sav", "dta"])
def test_a_damaged_file_gives_a_sentence(suffix, tmp_path, opened, refused):
    WRITERS[suffix](path := tmp_path / "table")
    whole, random = path.read_bytes(), Random(0)
    path.write_bytes(whole[: len(whole) // 2])
    assert "save it again" in refused(DATA, path)
    for _ in range(40):
        at = random.randrange(len(whole))
        path.write_bytes(whole[:at] + random.randbytes(2) + whole[at + 2 :])
        with suppress(DataError):
            opened(DATA, path)


def test_a_folder_of_parquet_parts_is_one_table(tmp_path, opened):
    frame = FRAME.sort_values("town", kind="stable").replace({"town": {"": None}})
    frame.iloc[[1, 2, 3, 0]].to_csv(tmp_path / "table.csv", index=False)
    frame.to_parquet(folder := tmp_path / "export", partition_cols=["town"], index=False)
    (folder / "_SUCCESS").touch()
    assert opened(DATA, folder).summary() == opened(DATA, tmp_path / "table.csv").summary()
    assert 'label = "ill"' in draft_data(folder, "ill")

    frame.drop(columns=["town", "sg"]).to_parquet(folder / "town=Bern/late.parquet", index=False)
    with pytest.raises(DataError, match="has other columns than"):
        opened(DATA, folder)
    (folder / "_delta_log").mkdir()
    with pytest.raises(DataError, match="is a Delta table"):
        opened(DATA, folder)


def test_files_for_training_and_testing_are_not_joined(tmp_path, opened):
    for name in ("train", "test"):
        FRAME.to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(DataError, match="is a folder"):
        opened(DATA, tmp_path)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_duration_is_a_number_of_days(unit, tmp_path, opened):
    stays = pd.to_timedelta([1.5, 0, None], "D").as_unit(unit)
    pd.DataFrame({"stay": stays, "ill": 1}).to_parquet(tmp_path / "table")
    table = opened(TableData(label="ill", numeric=["stay"]), tmp_path / "table").table
    np.testing.assert_array_equal(table.numbers, [[1.5, 0, np.nan]])


def test_value_labels_win_over_the_numbers_that_they_contradict(tmp_path, opened):
    frame = pd.DataFrame({"days": [3, 4], "status": [0, 1], "smokes": [1, 2]})
    data = TableData(time="days", event="status", categorical={"smokes": [0, 1]})

    def read(status):
        labels = {"status": status, "smokes": {1: "Yes", 2: "No"}}
        pyreadstat.write_sav(frame, tmp_path / "table", variable_value_labels=labels)
        return opened(data, tmp_path / "table").table

    table = read({0: "Dead", 1: "Alive"})
    assert table.labels[:, 1].tolist() == [1, 0] and table.codes.tolist() == [[1, 0]]
    assert read({0: "Alive", 1: "Died of disease"}).labels[:, 1].tolist() == [0, 1]
    with pytest.raises(DataError, match="Died of disease"):
        read({0: "Died of disease", 1: "Alive"})
