"""The [data] section that is drafted from a site's files."""

import numpy as np
import pytest
from PIL import Image

from peerd.data.draft import draft_data
from peerd.errors import DataError
from peerd.task.data import ImageData
from peerd.task.parse import parse_task
from tests.support.ward_table import ROWS, task_text


def drafted(path, label=None):
    return parse_task(task_text(draft_data(path, label)), "draft").data


def test_a_table_is_drafted(table, opened):
    data = drafted(table)
    assert (data.label, data.classes) == ("Outcome", ["ill", "well"])
    assert (data.numeric, data.categorical) == (["weight (kg)"], {"smokes": ["NO", "yes"]})
    assert len(opened(data, table)) == 30
    assert drafted(table, "Weight (KG)").classes is None
    with pytest.raises(DataError, match="give --label one of patient_id, Note"):
        drafted(table, "age")


def test_a_draft_quotes_what_the_data_says(table, opened):
    table.write_text(',"a""]\n[x",y\n' + "0,\x7f\U0001f600\\,0\n1,b,1\n" * 3)
    assert len(opened(drafted(table), table)) == 6


def test_images_are_drafted(tmp_path, opened):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("L", (512, 256)).save(tmp_path / name / "1.png")
    (tmp_path / "list.csv").write_text("photo,animal\ncat/1.png,cat\ndog/1.png,dog\n")
    np.savez(tmp_path / "set", images=np.zeros((2, 64, 128), np.uint8), labels=["dog", "cat"])
    for path in (tmp_path, tmp_path / "list.csv", tmp_path / "set.npz"):
        data = drafted(path)
        assert (data.size, data.channels, data.classes) == ((64, 128), 1, ["cat", "dog"])
        assert len(opened(data, path)) == 2


def test_a_draft_keeps_a_class_called_none(table, opened):
    table.write_text("age,disorder\n1,None\n2,Apnea\n3,NA\n")
    assert drafted(table).classes == ["Apnea", "None"]
    assert len(opened(drafted(table), table)) == 2
    table.write_text("age,disorder\n1,None\n2,0\n3,1\n")
    assert drafted(table).classes == [0, 1]


@pytest.mark.parametrize("title", ["Export of ward 3, May 2024\n\n", "Ward,3\n,\n", ""])
def test_a_draft_finds_the_header_below_a_title_as_wide_as_the_table(table, title):
    table.write_text(f"{title}age,sick\n{ROWS}")
    assert (drafted(table).numeric, drafted(table).label) == (["age"], "sick")


def test_a_draft_refuses_a_table_without_a_header(table):
    table.write_text(ROWS)
    with pytest.raises(DataError, match="line 1: this is a sample"):
        drafted(table)


def test_a_draft_keeps_minus_beside_plus_and_drops_a_row_index(table, opened):
    rows = "".join(f"{n},{20 + n},{'+-'[n % 2]}\n" for n in range(12))
    table.write_text(f"Unnamed: 0,age,result\n{rows}")
    assert (drafted(table).numeric, drafted(table).classes) == (["age"], ["+", "-"])
    assert len(opened(drafted(table), table)) == 12


def test_a_folder_may_spell_its_class_with_other_separators(tmp_path, opened):
    for name in ("covid_positive", "no-finding"):
        (tmp_path / name).mkdir()
        Image.new("L", (8, 8)).save(tmp_path / name / "a.png")
    data = ImageData(size=(8, 8), classes=["COVID-Positive", "No finding"])
    assert opened(data, tmp_path).summary().class_counts == {"COVID-Positive": 1, "No finding": 1}


def test_a_draft_tells_class_folders_from_splits(tmp_path):
    for name in ("train/missing", "train/train", "test/missing"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / name / "1.png")
    assert drafted(tmp_path / "train").classes == ["missing", "train"]
    with pytest.raises(DataError, match="is not a class"):
        drafted(tmp_path)
