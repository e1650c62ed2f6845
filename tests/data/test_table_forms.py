"""Tables as other programs write them, and rows that are no samples."""

import io
import zipfile

import numpy as np
import openpyxl
import pytest
from msgspec.structs import replace

from peerd.task.data import TableData

DATA = TableData(label="ill", classes=[0, 1], numeric=["age", "weight"])
ROWS = [(35, 50.6, 0), (57, 91.0, 1), (54, 62.7, 0), (28, 61.5, 1), (43, 98.8, 0), (78, 73.0, 1)]


def text(header="age,weight,ill", row="{0},{1},{2}", above="", below=""):
    rows = "".join(f"{row.format(*cells, n=n)}\n" for n, cells in enumerate(ROWS, 1))
    return f"{header}\n{above}{rows}{below}"


@pytest.fixture
def saved(tmp_path):
    def saved(content, encoding="utf-8"):
        (tmp_path / "table").write_bytes(content.encode(encoding))
        return tmp_path / "table"

    return saved


READ = {
    "row names": (text('"age"\t"weight"\t"ill"', '"{n}"\t{0}\t{1}\t{2}'), 0),
    "row names and spaces": (text('"age" "weight" "ill"', '"car {n}" {0} {1} {2}'), 0),
    "aligned columns": (text("  age  weight ill ", "   {0}    {1}   {2} "), 0),
    "ids and a last separator": (text("id,age,weight,ill", "{n},{0},{1},{2},"), 0),
    "empty last cells left off": (text("age,weight,ill,note").replace("0\n", "0,seen\n"), 0),
    "units": (text(above="years,kg,yes/no\n"), 1),
    "descriptions and units": (text(above="Age at entry,Body weight,Outcome\ny,kg,\n"), 2),
    "figures": (text(below="N,6,6\nMean,72.9,0.5\nSD,18.7,0.5\nMin,50.6,0\nMax,98.8,1\n"), 5),
    "notes": (text(below="\n(6 rows)\nSource: ward 3\n"), 2),
}


@pytest.mark.parametrize("name", READ)
def test_a_form_gives_the_clean_values(name, saved, opened):
    content, skipped = READ[name]
    summary = opened(DATA, saved(content)).summary()
    assert summary.fingerprint == opened(DATA, saved(text())).summary().fingerprint
    assert sum(summary.skipped.values()) == skipped


REFUSED = [
    ("row names", text('"age"\t"weight"\t"ill"\t"note"', '"{n}"\t{0}\t{1}\t{2}\t')),
    ("row names", text("age,weight,ill,note", "{n},{0},{1},{2},")),
    ("row names", text(row="{n},{0},{1},{2}")),
    ("no header row", text("31, 60.5, 0")),
    ("no header row", "red,round,yes\nred,flat,no\ngreen,round,yes\n"),
    ("line 8: the row holds the sums", text(below="295,437.6,1\n")),
    ("line 8: the row holds the means", text(below="49.17,72.93,1\n")),
    ("line 8: the row has 1 cell", text(below="61")),
    ("line 3: the row has 3 cells", "age weight ill note\n35 50 0 a\n57 1 b\n"),
]


@pytest.mark.parametrize(("expected", "content"), REFUSED)
def test_a_refusal_names_the_true_cause(expected, content, saved, refused):
    assert expected in refused(DATA, saved(content))


@pytest.mark.parametrize("last", ["Max,60,70,1\n", "SD,60,70,1\n", "Max,60,70,1\nTotal,1,2,3\n"])
def test_a_last_sample_may_be_called_like_a_figure(last, saved, opened):
    assert len(opened(DATA, saved(text("who,age,weight,ill", "P{n},{0},{1},{2}", "", last)))) == 7


def test_a_near_class_is_offered_in_the_tasks_own_spelling(saved, refused):
    message = refused(replace(DATA, classes=["<=50K", ">50K"]), saved(text(row="1,2,<=50K.")))
    assert 'classes = { "<=50K" = ["<=50K", "<=50K."]' in message


def test_null_as_spss_exports_it_is_missing(saved, opened):
    assert opened(DATA, saved(text().replace("91.0", "#NULL!"))).summary().missing == {"weight": 1}


def test_strict_open_xml_is_named(tmp_path, refused):
    openpyxl.Workbook().save(book := io.BytesIO())
    with zipfile.ZipFile(book) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
        for name in source.namelist():
            usual = b"schemas.openxmlformats.org/officeDocument/2006"
            target.writestr(
                name, source.read(name).replace(usual, b"purl.oclc.org/ooxml/officeDocument")
            )
    assert "is Strict Open XML" in refused(DATA, tmp_path / "a.xlsx")


@pytest.mark.parametrize(("mark", "expected"), [(".", 1.015), (",", 1015)])
def test_a_site_can_state_its_decimal_mark(mark, expected, saved, opened, refused):
    path = saved('age,weight,ill\n"52,5",1.015,1\n')
    assert "set `decimal_mark`" in refused(DATA, path)
    assert opened(DATA, path, decimal_mark=mark).table.numbers.tolist() == [[52.5], [expected]]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "здоров"), ("cp1250", "příliš"), ("cp1253", "υγιής"), ("gbk", "健康")],
)
def test_a_site_can_state_its_encoding(encoding, word, saved, opened, refused):
    data, content = replace(DATA, classes=[word, "other"]), text(row="{0},{1}," + word)
    assert "`encoding` in config.toml" in refused(data, saved(content, encoding))
    for actual in (encoding, "utf-8"):
        summary = opened(data, saved(content, actual), encoding=encoding).summary()
        assert (summary.class_counts[word], summary.encoding, summary.notes) == (6, actual, [])


def test_the_first_accent_may_stand_far_down(saved, opened):
    content = text("age,weight,ill,note", "{0},{1},{2}," + "x" * 100_000) * 2 + "1,2,0,Genève\n"
    summary = opened(DATA, saved(content, "cp1252")).summary()
    assert summary.encoding == "cp1252" and "read as Windows-1252" in summary.notes[0]


def test_repeats_and_conflicting_labels_are_reported(saved, opened):
    once = text("id,age,weight,ill", "{n},50,70,{2}")
    assert opened(DATA, saved(once)).summary().notes == []
    repeats, conflicts = opened(DATA, saved(f"{once}{once}1,50,70,1\n")).summary().notes
    assert "6 of 13 rows repeat" in repeats and "labels: 1 of 13" in conflicts


def test_codes_that_differ_by_a_last_zero_stay_apart(saved, opened, refused):
    path = saved("icd,ill\n401.1,0\n401.10,1\n")
    both = TableData(label="ill", classes=[0, 1], categorical={"icd": ["401.1", "401.10"]})
    assert opened(both, path).table.codes.tolist() == [[0, 1]]
    assert "would count as one" in refused(replace(both, categorical={"icd": ["401.1"]}), path)
    assert opened(replace(both, categorical={"icd": [401.1]}), path).table.codes.tolist() == [
        [0, 0]
    ]


def test_a_column_of_many_codes_gives_a_flag_for_each_listed_one(saved, opened):
    data = TableData(label="ill", classes=[0, 1], codes={"icd": ["I10", "E11*", "401.1"]})
    cells = ["i10; E11.9", "E119 I10 Z99", "['4011']", "401.10", "", "I10 Hypertension stage 401.1"]
    examples = opened(data, saved("icd,ill\n" + "".join(f'"{cell}",1\n' for cell in cells)))
    flags = [[1, 1, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert examples.batch(np.arange(6)).inputs[:, 1::3].tolist() == flags
    assert examples.summary().notes == ['Rows whose codes in "icd" are all unlisted: 1.']


DATED = TableData(label="ill", classes=[0, 1], dates=["seen"], missing=["1900-01-01"])


def dated(*cells):
    return "seen;ill\n" + "".join(f"{cell};1\n" for cell in cells)


def years(*moments):
    seconds = np.array(moments, "datetime64[s]") - np.datetime64("1970")
    return [1970 + seconds / np.timedelta64(31_556_952, "s")]


SPELLINGS = """2024-03-01|2024/3/1|20240301|01.03.2024|1. 3. 2024|1 March 2024|1st Mar 2024
01-Mar-2024|March 1, 2024|2024-03-01 00:00:00.000|2024-03-01T01:30+01:30|2024-02-29 19:00-0500
2024-03-01T00:00:00Z|01MAR2024|01MAR2024:00:00:00|Mar 1 2024 12:00 AM"""


def test_every_spelling_of_a_date_gives_one_number(saved, opened):
    cells = SPELLINGS.replace("\n", "|").split("|")
    numbers = opened(DATED, saved(dated(*cells, "NA", "1 Jan 1900"))).table.numbers
    np.testing.assert_allclose(numbers, years(*["2024-03-01"] * 16, "NaT", "NaT"), rtol=1e-14)


@pytest.mark.parametrize(
    ("other", "stated", "expected"),
    [
        ("13/01/2024", None, "2024-02-01"),
        ("01/13/2024", None, "2024-01-02"),
        ("01/13/2024", "day-first", "2024-01-02"),
        ("2024-01-13", "month-first", "2024-01-02"),
        ("2024-01-13", "day-first", "2024-02-01"),
    ],
)
def test_the_column_or_the_site_gives_the_order(other, stated, expected, saved, opened):
    numbers = opened(DATED, saved(dated("01/02/2024", other)), date_order=stated).table.numbers
    np.testing.assert_allclose(numbers, years(expected, "2024-01-13"), rtol=1e-14)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/02/1957"], "whether the day or the month stands first"),
        (["13/02/1957", "02/13/1957"], "and the month on line 3"),
        (["13/02/57"], "two digits"),
        (["20857"], "count of days"),
        (["1957-02-30"], "is not a date"),
    ],
)
def test_a_doubtful_date_is_refused_and_never_quoted(cells, expected, saved, refused):
    message = refused(DATED, saved(dated(*cells))).partition(', line 2, column "seen": ')[2]
    assert expected in message and "57" not in message
