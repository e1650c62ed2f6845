import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from peerd.cli.commands.task import draft
from peerd.cli.main import cli
from peerd.config.home import Home
from peerd.data.draft import draft_data
from peerd.errors import DataError
from peerd.store import admin
from peerd.task.data import ImageData
from peerd.task.parse import parse_task

TABLE = "Ward 3\n\npatient_id;Note;weight (kg);smokes;Outcome\n" + "".join(
    f"{n};note {n};{60 + n},5;{['yes', 'NO', ''][n % 3]};{['well', 'ill'][n % 2]}\n"
    for n in range(30)
)


def task_text(data, model='kind = "mlp"'):
    return f'name = "t"\nscheme = "local"\n{data}\n[model]\n{model}\n[training]\nrounds = 1\n'


def drafted(path, label=None):
    return parse_task(task_text(draft_data(path, label)), "draft").data


@pytest.fixture
def table(tmp_path):
    (tmp_path / "ward.csv").write_text(TABLE)
    return tmp_path / "ward.csv"


@pytest.fixture
def check(tmp_path):
    def check(*arguments, task=None):
        if task:
            (tmp_path / "task.toml").write_text(task)
            arguments += ("--task", tmp_path / "task.toml")
        words = ["data", "check", "--home", tmp_path / "home", *arguments]
        return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)

    return check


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


ROWS = "".join(f"{20 + n},{n % 2}\n" for n in range(12))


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


def test_a_hundred_numbered_classes_of_tiny_images_give_a_task(tmp_path):
    np.savez(tmp_path / "set.npz", images=np.zeros((100, 4, 4), np.uint8), labels=np.arange(100))
    assert parse_task(draft(None, tmp_path / "set.npz", None), "t").data.classes == [*range(100)]


def test_a_folder_or_a_template_tells_a_list_of_images_from_a_table(tmp_path):
    def kind(template, path):
        return parse_task(draft(template, path, None), "t").data.tag

    for n in range(12):
        Image.new("L", (8, 8)).save(tmp_path / f"{20 + n}.png")
    (tmp_path / "labels.csv").write_text(f"id,breed\n{ROWS}")
    assert kind(None, tmp_path) == kind("image", tmp_path / "labels.csv") == "image"
    (tmp_path / "ward.csv").write_text("photo,age,label\n" + ROWS.replace(",", ".jpg,50,"))
    assert kind("table", tmp_path / "ward.csv") == "table"


def test_a_folder_may_spell_its_class_with_other_separators(tmp_path, opened):
    for name in ("covid_positive", "no-finding"):
        (tmp_path / name).mkdir()
        Image.new("L", (8, 8)).save(tmp_path / name / "a.png")
    data = ImageData(size=(8, 8), classes=["COVID-Positive", "No finding"])
    assert opened(data, tmp_path).summary().class_counts == {"COVID-Positive": 1, "No finding": 1}


@pytest.mark.parametrize(
    ("factory", "said"),
    [("lazy", "has no values yet"), ("Masked", "mask"), ("failing", "ValueError: no such width")],
)
def test_a_broken_custom_model_gets_a_sentence_below_the_summary(table, check, factory, said):
    factory = f"tests.support.models:{factory}"
    task = task_text(draft_data(table), f'kind = "custom"\nfactory = "{factory}"')
    result = check("--data", table, "--allow", factory, task=task)
    assert result.exit_code and "30 used" in result.stdout and said in result.stderr


def test_a_custom_text_model_must_cover_the_special_tokens(tmp_path, check):
    (tmp_path / "a.txt").write_text("plain text " * 900)
    factory = "tests.support.models:bigrams"
    task = task_text('[data]\nkind = "text"', f'kind = "custom"\nfactory = "{factory}"')
    result = check("--data", tmp_path / "a.txt", "--allow", factory, task=task)
    assert "256 logits" in result.stderr and "265" in result.stderr


def test_a_draft_tells_class_folders_from_splits(tmp_path):
    for name in ("train/missing", "train/train", "test/missing"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / name / "1.png")
    assert drafted(tmp_path / "train").classes == ["missing", "train"]
    with pytest.raises(DataError, match="is not a class"):
        drafted(tmp_path)


def test_check_needs_no_home(table, check, tmp_path):
    task = task_text(draft_data(table))
    table.write_text(TABLE + "31;;1,5;no;?\n")
    report = json.loads(check("--data", table, "--json", task=task).stdout)
    assert (report["samples"], report["skipped"], report["missing"]) == (30, 1, {"smokes": 10})
    assert report["trial"]["seconds"] > 0 and report["trial"]["peak_memory_bytes"] > 0
    shown = check("--data", table, task=task).stdout
    assert "30 used, 1 skipped" in shown and report["fingerprint"] in shown
    assert not (tmp_path / "home").exists()

    table.write_text(TABLE + "31;;1,5;no;dead\n")
    result = check("--data", table, "--json", task=task)
    assert (result.exit_code, result.stdout) == (1, "")
    assert 'line 34, column "Outcome"' in result.stderr


def test_check_uses_the_nodes_task_data_and_column_names(table, check, tmp_path):
    home = Home(tmp_path / "home")
    admin.create(home, task_text(draft_data(table)), "task", signaling=None, data=table)
    table.write_text(TABLE.replace("smokes", "raucht"))
    assert '"smokes"' in check().stderr
    home.config.write_text(home.config.read_text() + '\n[columns]\nsmokes = "raucht"\n')
    assert "30 used" in check("--no-trial").stdout


def test_check_reads_a_tilde_as_the_worker_does(table, check, tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    admin.create(home, task_text(draft_data(table)), "task", signaling=None, data=table)
    home.config.write_text('data = "~/ward.csv"\n')
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "30 used" in check("--no-trial").stdout


def test_a_model_that_is_not_allowed_still_leaves_the_summary(table, check):
    task = task_text(draft_data(table), 'kind = "custom"\nfactory = "absent.module:make"')
    result = check("--data", table, task=task)
    assert result.exit_code != 0 and "30 used" in result.stdout
    assert "allowed_models" in result.stderr


def test_check_serves_text(tmp_path, check):
    (tmp_path / "a.txt").write_text("to be or not to be\n" * 50)
    data = '[data]\nkind = "text"\ntokenizer = "characters"\ncontext_length = 8'
    result = check("--data", tmp_path / "a.txt", "--json", task=task_text(data, 'kind = "gpt"'))
    assert json.loads(result.stdout)["samples"] > 100


def test_the_four_hospitals_lose_no_row(shared, check):
    for name, rows in {"cleveland": 303, "hungarian": 294, "switzerland": 123, "va": 200}.items():
        data = shared / f"data/heart-disease/{name}.csv"
        result = check("--task", shared / "tasks/heart.toml", "--data", data, "--json")
        assert json.loads(result.stdout)["samples"] == rows
