import gzip
import io
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from peerd.data.tables import read
from peerd.errors import DataError
from peerd.objectives.choose import objective_for
from peerd.task.data import TableData
from peerd.task.model import MlpModel
from peerd.task.schema import Task
from peerd.task.training import Training

DATA = TableData(
    label="sick",
    classes={"no": [0], "yes": [1, 2]},
    numeric=["age", "blood_sugar"],
    categorical={"town": ["Genève", "None"]},
    missing=[-9],
)
CLEAN = "id,age,blood_sugar,town,sick\na,41,1.234,Genève,0\nb,,1200.5,None,1\nc,63,-0.5,,2\n"
CELLS = [
    ["id", "age", "blood_sugar", "town", "sick"],
    ["a", 41, 1.234, "Genève", 0],
    ["b", None, 1200.5, "None", 1],
    ["c", 63, -0.5, None, 2],
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "my.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def rewritten(book, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


FORMULA = workbook(data=[CELLS[0], ["a", "=40+1", *CELLS[1][2:]], *CELLS[2:]])
SAME = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "grouped": SEMICOLONS.replace("1200,5", "1.200,5"),
    "spaced groups": SEMICOLONS.replace("1200,5", "1\u202f200,5"),
    "quoted groups": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("è", "e\u0300"),
    "old mac": CLEAN.replace("\n", "\r"),
    "titles": f"sep=,\nWard 3, by age\n\n{CLEAN},,,,\n \n",
    "padding": CLEAN.replace(",", " , "),
    "case": CLEAN.upper().replace("BLOOD_SUGAR", "Blood Sugar"),
    "order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "1.0 for 1": CLEAN.replace("41", "4.1e1").replace(",1\n", ",1.0\n"),
    "true for 1": CLEAN.replace(",1\n", ",TRUE\n"),
    "class names": CLEAN.replace(",2\n", ",Yes\n"),
    "missing marks": CLEAN.replace("b,,", "b,-9.0,").replace(",,2", ",N/A,2"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("sick,", "sick"),
    "a long note": CLEAN.replace("\nb,", '\n"b,\n""x""" ,'),
    "a total": CLEAN + "Total,104,1201,,3\n",
    "totals and means": CLEAN + "Total (n=3),104,1201,,3\n,Mean,400,,1\n",
    "joined files": CLEAN.replace("\nc,", "\nid,age,blood_sugar,town,sick\nc,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xlsx": workbook(notes=[["age", "in years"]], data=[["Ward 3"], [], *CELLS]),
    "xlsx of a wrong size": rewritten(workbook(data=CELLS), b'ref="A1:E4"', b'ref="A1:B2"'),
    "xlsx formula": rewritten(FORMULA, b"40+1</f><v", b"40+1</f><v>41</v><w"),
}


@pytest.mark.parametrize("name", SAME)
def test_each_way_of_saving_gives_the_same_values(name, saved, opened):
    table = read.read_table(DATA, saved(SAME[name]), {})
    np.testing.assert_array_equal(table.numbers, [[41, np.nan, 63], [1.234, 1200.5, -0.5]])
    assert table.codes.tolist() == [[0, 1, -1]]
    assert table.labels.tolist() == [0, 1, 1]
    assert table.fingerprint() == opened(DATA, saved(CLEAN)).summary().fingerprint


def test_a_merged_cell_fills_its_rows(saved):
    merge = b'</sheetData><mergeCells><mergeCell ref="B2:B3"/></mergeCells>'
    table = read.read_table(DATA, saved(rewritten(workbook(a=CELLS), b"</sheetData>", merge)), {})
    assert table.numbers[0].tolist() == [41, 41, 63]


def test_any_changed_value_changes_the_fingerprint(saved, opened):
    changes = [("", ""), ("41", "42"), ("b,,", "b,0,"), ("None", ""), (",0\n", ",1\n")]
    summaries = [opened(DATA, saved(CLEAN.replace(*change))).summary() for change in changes]
    assert len({summary.fingerprint for summary in summaries}) == len(changes)


BAD = {
    'line 4, column "sick": "3" is not among': CLEAN.replace(",2\n", ",3\n"),
    'write "Genève"': CLEAN.replace("Genève", "Geneve"),
    'line 2, column "age": "41 y" is not a number': CLEAN.replace("41", "41 y"),
    '"inf" is not a number': CLEAN.replace("41", "inf"),
    '"4_1" is not a number': CLEAN.replace("41", "4_1"),
    '"1.2.3" is not a number': CLEAN.replace("-0.5", "1.2.3"),
    '"1e999" is beyond': CLEAN.replace("41", "1e999"),
    '"\\x1b[2J" is not': CLEAN.replace("41", "\x1b[2J"),
    'and "1200.5" on line 3 have different': CLEAN.replace("-0.5", '"-0,5"'),
    "line 3: the row has 6 cells": CLEAN.replace("1200.5", "1200,5"),
    "line 4: the row has 3 cells": CLEAN[:-6],
    "line 2: a quote": CLEAN.replace("\na,", '\n"a,').replace("\nb,", '\n"b",'),
    '"blood_sugar" = "blood sugar (mg)" under': CLEAN.replace("blood_sugar", "blood sugar (mg)"),
    'columns 1 and 2 are both named "age"': CLEAN.replace("id,", "age,"),
    "has a header but no rows": CLEAN.split("\n")[0],
    "is empty": "\n\n",
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-12],
    "its text is damaged": CLEAN.encode("utf-16")[:-1],
    "line 5: the row is longer": CLEAN + "," * 4_000_001,
    "line 5: a cell is longer": CLEAN + "x" * 200_000,
    "old or password-protected Excel": b"\xd0\xcf\x11\xe0" + bytes(100),
    "the workbook is damaged": workbook(data=CELLS)[:-40],
    '"a" and "b" both have': workbook(a=CELLS, b=CELLS),
    'sheet "data", row 2, column "age": "=40+1"': FORMULA,
}


@pytest.mark.parametrize("expected", BAD)
def test_a_refusal_names_the_place(expected, saved, refused):
    path = saved(BAD[expected])
    message = refused(DATA, path)
    assert expected in message and message.startswith(str(path))


def test_a_path_that_is_no_table(tmp_path, refused):
    assert "no such file" in refused(DATA, tmp_path / "absent.csv")
    assert "is a folder" in refused(DATA, tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;z;y\n1.234;0,5;0\n", None),
        ("x;z;y\n1.234;0.5;0\n", [1.234]),
        ("x;z;y\n1,234;0,5;0\n", [1.234]),
        ('x,z,y\n"1,234",0.5,0\n', None),
        ('x,z,y\n1.234,"0,5",0\n', None),
        ("x,z,y\n1.234,1,0\n", [1.234]),
        ("x;z;y\n" + "1.234;0.5;0\n" * 40 + "2,5;1;0\n", [1234] * 40 + [2.5]),
        ("x;z;y\n" + "2,5;1;0\n" * 40 + "1.234;0.5;0\n", [2.5] * 40 + [1234]),
        ("x;z;y\n1.234;1;0\n", None),
        ('x,z,y\n"1,234",1,0\n', None),
    ],
)
def test_a_thousand_or_about_one(text, expected, saved, refused, monkeypatch):
    monkeypatch.setattr(read, "CHUNK_CELLS", 1)
    data = TableData(label="y", classes=[0, 1], numeric=["x", "z"])
    if expected is None:
        assert "could be 1234" in refused(data, saved(text))
    else:
        assert read.read_table(data, saved(text), {}).numbers[0].tolist() == expected


def test_total_as_a_value_is_a_sample(saved, opened):
    data = TableData(label="y", classes=[0, 1], categorical={"knee": ["partial", "total"]})
    assert len(opened(data, saved("knee,y\npartial,0\npartial,0\ntotal,1\n"))) == 3
    assert len(opened(DATA, saved(CLEAN.replace("\nb", "\ntotal").replace("\nc", "\ntotal")))) == 3


def test_a_last_row_that_only_resembles_a_total_is_kept(saved, opened):
    assert len(opened(DATA, saved(CLEAN.replace("\nc", "\nTotal knee replacement")))) == 3
    assert len(opened(DATA, saved(CLEAN.replace("\nc", "\nSum")), labelled=False)) == 3


def test_ditto_marks_do_not_swallow_the_rows_between_them(saved, refused):
    ditto = CLEAN.replace("\na,", '\n",').replace("\nc,", '\n",')
    assert "line 2: quotes" in refused(DATA, saved(ditto))


def test_a_site_names_its_own_columns_and_rows_without_labels_are_counted(saved, opened):
    path = saved(CLEAN.replace("age", "Alter").replace(",1\n", ",?\n"))
    summary = opened(DATA, path, columns={"age": "alter"}).summary()
    assert (summary.samples, summary.skipped) == (2, {"no label": 1})
    assert (summary.class_counts, summary.missing) == ({"no": 1, "yes": 1}, {"town": 1})


def test_unlabelled_input_keeps_every_row(saved, opened):
    examples = opened(DATA, saved("age,blood_sugar,town\n1,2,None\n\n?,?,?\n,,\n"), labelled=False)
    assert [examples.name(index) for index in range(len(examples))] == ["2", "4"]


def test_inputs_are_scaled_flagged_and_one_hot(saved, opened):
    examples = opened(replace(DATA, scaling={"blood_sugar": (0.5, 100.0)}), saved(CLEAN))
    rows = np.arange(3)
    assert examples.statistics(rows) == [2, 104, 41**2 + 63**2]
    examples.use_statistics(examples.statistics(rows))
    inputs, targets = examples.batch(rows)
    expected = [[-1, 0.00734, 0, 0, 1, 0, 0], [0, 12, 1, 0, 0, 1, 0], [1, -0.01, 0, 0, 0, 0, 1]]
    np.testing.assert_allclose(inputs, expected, rtol=1e-6)
    assert (inputs.shape[1], targets.tolist()) == (DATA.width, [0, 1, 1])


def test_sites_scale_alike_by_their_summed_statistics(saved, opened):
    data = TableData(label="y", numeric=["time", "constant", "nobody"])
    random = np.random.default_rng(0)
    times = 1.7e12 + random.normal(0, 8.64e7, (3, 200)).round()
    labels = random.normal(3e5, 1e4, (3, 200)).round()
    sites = []
    for part in zip(times, labels, strict=True):
        rows = "".join(f"{time},0.1,,{label}\n" for time, label in zip(*part, strict=True))
        sites.append(opened(data, saved(f"time,constant,nobody,y\n{rows}")))
    rows = np.arange(200)
    sites[0].use_statistics(np.sum([site.statistics(rows) for site in sites], axis=0).tolist())
    inputs, read = sites[0].batch(rows)
    task = Task(name="t", data=data, model=MlpModel(), training=Training(rounds=1))
    objective = objective_for(task, sites[0])
    targets = objective.targets(read)
    np.testing.assert_allclose(inputs[:, 0], (times[0] - times.mean()) / times.std(), atol=1e-5)
    np.testing.assert_allclose(inputs[:, 1:], [[0, 0, 0, 0, 1]] * 200, atol=1e-9)
    np.testing.assert_allclose(targets, (labels[0] - labels.mean()) / labels.std(), atol=1e-5)
    np.testing.assert_allclose(objective.unscale(targets), labels[0], atol=0.01)


def test_fixed_scaling_lets_no_statistics_leave(saved, opened):
    data = replace(DATA, scaling={"age": (50.0, 10.0), "blood_sugar": (0.0, 1.0)})
    assert opened(data, saved(CLEAN)).statistics(np.arange(3)) == []


@settings(
    max_examples=200,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(list(SAME)), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=6))
def test_damage_never_gives_a_traceback(saved, name, where, cut, junk):
    raw = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    at = int(where * len(raw))
    with suppress(DataError):
        assert len(read.read_table(DATA, saved(raw[:at] + junk + raw[at + cut :]), {}).lines)
