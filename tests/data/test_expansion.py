"""Small files that stand for endless work meet a stated limit, in every reader."""

import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pytest

from peerd.data import files
from peerd.data.tables import workbook
from peerd.data.text.corpus import Corpus
from peerd.errors import DataError
from peerd.task.data import ImageData, TableData

TABLE = TableData(label="y", classes=[0, 1], numeric=["a"])
IMAGES = ImageData(size=(8, 8), channels=1, classes=[0, 1])
ROWS = b"a,y\n1,0\n2,1\n"
RECORD = b'{"text": "a"}\n'
TOO_TIGHT = "limit of 200 times its size"


def four_gibibytes(path, start, filler, level=9):
    """A gzip file may hold many members, so one is packed and then repeated."""
    member = gzip.compress(filler * (2**22 // len(filler)), level)
    path.write_bytes(gzip.compress(start) + member * 1024)
    return path


def edited_workbook(path, extra_rows, merges=b"", method=zipfile.ZIP_DEFLATED):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["a", "y"], [1, 0]):
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", method) as new:
        for name in old.namelist():
            ending = extra_rows + b"</sheetData>" + merges
            new.writestr(name, old.read(name).replace(b"</sheetData>", ending))
    return path


def sample_in(row):
    return b'<row r="%d"><c r="A%d"><v>2</v></c><c r="B%d"><v>1</v></c></row>' % (row, row, row)


@pytest.mark.parametrize(
    ("filler", "level"), [(b"\n", 9), (b"\n", 1), (b"x", 9), (b"a,y\n", 9), (b"1,\r\n", 9)]
)
def test_a_gzipped_table_of_filler_is_refused(tmp_path, refused, filler, level):
    assert TOO_TIGHT in refused(TABLE, four_gibibytes(tmp_path / "a.csv.gz", ROWS, filler, level))


@pytest.mark.parametrize("name", ["a.txt.gz", "a.jsonl.gz"])
@pytest.mark.parametrize("filler", [b"\n", b"x"])
def test_gzipped_text_of_filler_is_refused(tmp_path, name, filler):
    with pytest.raises(DataError, match=TOO_TIGHT):
        Corpus(four_gibibytes(tmp_path / name, RECORD, filler)).survey()


def test_packed_images_of_filler_are_refused(tmp_path, refused):
    header = b"\0\0\x08\x03" + np.array([2**26, 8, 8], ">u4").tobytes()
    idx = four_gibibytes(tmp_path / "train-images-idx3-ubyte.gz", header, b"\0")
    assert TOO_TIGHT in refused(IMAGES, idx, labelled=False)
    assert TOO_TIGHT in refused(IMAGES, four_gibibytes(tmp_path / "a.csv.gz", b"file\n", b"\n"))
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((100, 1024, 1024), np.uint8))
    assert TOO_TIGHT in refused(IMAGES, tmp_path / "a.npz", labelled=False)


def test_blank_lines_are_allowed_as_far_as_excel_writes_them(
    tmp_path, opened, refused, monkeypatch
):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(ROWS + b",\n" * 2**20 + b"3,0\n"))
    assert len(opened(TABLE, path)) == 3
    (tmp_path / "a.jsonl").write_bytes(RECORD + b"\n" * 2_000_001)
    with pytest.raises(DataError, match=r"line 2: more blank lines .* limit of 2,000,000"):
        Corpus(tmp_path / "a.jsonl").survey()
    monkeypatch.setattr(files, "MAX_BLANK_LINES", 1000)
    path.write_bytes(gzip.compress(ROWS + b"\n" * 1001))
    assert "line 4: more blank lines follow than the limit of 1,000" in refused(TABLE, path)


def test_a_sheet_ends_at_excels_last_row(tmp_path, opened, refused):
    assert len(opened(TABLE, edited_workbook(tmp_path / "a.xlsx", sample_in(2**20)))) == 2
    far = edited_workbook(tmp_path / "a.xlsx", sample_in(2_000_000_000))
    assert 'sheet "Sheet": passes the limit of 1,048,576 rows' in refused(TABLE, far)


def test_gaps_and_merges_count_as_cells(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_CELLS", 100_000)
    wide = b"".join(b'<row r="%d"><c r="XFD%d"/></row>' % (row, row) for row in range(3, 13))
    assert "100,000 cells" in refused(TABLE, edited_workbook(tmp_path / "a.xlsx", wide))
    tall = b'<mergeCells><mergeCell ref="XFD2:XFD1000000"/></mergeCells>'
    merged = edited_workbook(tmp_path / "a.xlsx", sample_in(1_000_000), tall)
    assert "100,000 cells" in refused(TABLE, merged)


def test_a_workbook_of_filler_is_refused(tmp_path, refused):
    assert TOO_TIGHT in refused(TABLE, edited_workbook(tmp_path / "a.xlsx", b"<row/>" * 2**24))
    other = edited_workbook(tmp_path / "a.xlsx", b"", method=zipfile.ZIP_BZIP2)
    assert "Deflate" in refused(TABLE, other)
