"""`peerd data check`."""

import json

import pytest
from click.testing import CliRunner

from peerd.cli.main import cli
from peerd.config.home import Home
from peerd.data.draft import draft_data
from peerd.store import admin
from tests.support.ward_table import TABLE, task_text


@pytest.fixture
def check(tmp_path):
    def check(*arguments, task=None):
        if task:
            (tmp_path / "task.toml").write_text(task)
            arguments += ("--task", tmp_path / "task.toml")
        words = ["data", "check", "--home", tmp_path / "home", *arguments]
        return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)

    return check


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


def test_create_and_join_keep_the_validation_data_and_the_check_reads_it(table, check, tmp_path):
    def run(home, *words):
        result = CliRunner().invoke(cli, list(map(str, ["--home", tmp_path / home, *words])))
        assert result.exit_code == 0, result.output
        return result.stdout

    (task := tmp_path / "task.toml").write_text(
        task_text(draft_data(table)).replace('"local"', '"decentralized"')
    )
    (later := tmp_path / "later.csv").write_text(TABLE + "31;;1,5;no;dead\n")
    paths = ("--data", table, "--validation", later)
    run("owner", "create", task, "--signaling", "ws://127.0.0.1:8750", *paths)
    run("home", "join", run("owner", "invite", "b").strip(), *paths)
    assert f'validation = "{later}"' in (tmp_path / "owner/config.toml").read_text()
    assert f"{later}, line 34" in check("--no-trial").stderr
