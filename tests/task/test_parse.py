# ruff: noqa: E501
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peerd.errors import ConfigError
from peerd.task.parse import decode_text, parse_task
from tests.support.refusals import refusal

TASK = """\
name = "café"

[data]
kind = "table"
label = "y"
classes = ["no", "yes"]
numeric = ["age"]

[data.categorical]
"blood type" = ["A", "B"]

[model]
kind = "mlp"

[training]
rounds = 2

[aggregation]
"""
EXTERNAL = 'name = "x"\n[model]\nkind = "external"\n[training]\nrounds = 1\n'


def setting(table, line):
    return TASK.replace(f"[{table}]\n", f"[{table}]\n{line}\n") if table else f"{line}\n{TASK}"


def test_the_acceptance_tasks_load_as_they_are(shared):
    texts = {path.name: path.read_text() for path in (shared / "tasks").glob("*.toml")}
    assert texts
    for name, text in texts.items():
        assert parse_task(text, name).name == tomllib.loads(text)["name"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_any_editor_gives_the_same_task(encoding, line_end):
    raw = TASK.replace("\n", line_end).encode(encoding)
    assert parse_task(decode_text(raw, "t"), "t") == parse_task(TASK, "t")


@pytest.mark.parametrize(
    ("table", "line", "expected"),
    [
        ("training", "learning_rat = 0.1", 'line 16: training.learning_rat is not a setting; the nearest is "learning_rate"'),
        ("training", "lr = 0.1", '"learning_rate"'),
        ("training", "min_peers = 3", "it belongs under [aggregation]"),
        ("aggregation", 'scheme = "local"', "it belongs at the top"),
        ("model", "filters = [8]", 'under [model] with kind = "cnn"'),
        ("training", "learning_rate = nan", "learning_rate is nan; set it to a number (above 0"),
        ("training", "learning_rate = inf", "learning_rate is inf"),
        ("training", 'batch_size = "8"', "without quotes"),
        ("training", "batch_size = true", "a whole number"),
        ("training", "batch_size = 0x" + "f" * 50, "a huge number"),
        ("training", 'optimizer = "Adam"', 'write "adam"'),
        ("training", "betas = [0.9]", "a list of 2 numbers"),
        ("model", "hidden = [8, 0]", "model.hidden, item 2, is 0"),
        ("training", "optimizer = adam", "line 16: `optimizer = adam` has text without quotes"),
        ("training", "optimizer = \u201cadam\u201d", "curly quotes"),
        ("training", "learning_rate = 0,1", "write it like 0.5"),
        ("training", "rounds = 3", "line 17: `rounds = 2` sets a key"),
        ("training", "momentum = 0.9", 'line 16: training.momentum has no effect with the optimizer "adam"'),
        ("training", 'optimizer = "sgd"\nbetas = [0.9, 0.9]', "line 17: training.betas has no effect"),
        ("training", "round_steps = 1\nround_epochs = 1", "round_epochs and round_steps both"),
        ("training", "min_learning_rate = 1.0", "is above learning_rate"),
        ("aggregation", "trim = 0.2", "trim has no effect"),
        ("aggregation", 'hub = "a"', "hub has no effect"),
        ("aggregation", 'kind = "robust"\nbits = 16', "bits has no effect"),
        ("aggregation", "min_peers = 2", 'set 3 or more, or use kind = "mean"'),
        ("aggregation", 'kind = "mean"\nmin_peers = 1', 'set 2 or more, or use scheme = "local"'),
        ("aggregation", 'kind = "robust"\nmin_peers = 2', "set 3 or more"),
        ("aggregation", "min_peers = 129", "128 or less"),
        ("", 'scheme = "federated"', "line 1: scheme needs a hub"),
        ("data", "scaling = { sex = [0, 1] }", "line 4: data.scaling.sex is not a numeric column"),
        ("data", "scaling = { age = [50, 0] }", "data.scaling.age, item 2, is 0"),
        ("data.categorical", "age = [1, 2]", 'line 10: data.categorical.age uses the column "age" a second'),
        ("data.categorical", '"a.b" = [1, 1.0]', 'line 10: data.categorical."a.b" lists "1.0" twice'),
        ("", "title = " + "[" * 5000, "nested too deeply"),
        ("", "a." * 100_000 + "a = 1", "line 1: is nested too deeply"),
        ("", "title = " + "9" * 5000, "thousands of digits"),
        ("", "#" * 2**20, "is over 1,048,576 bytes"),
        ("", '"\\u001b[2J" = 1', "\\x1b"),
    ],
    ids=lambda value: value[:24],
)  # fmt: skip
def test_a_refusal_names_the_place_and_the_fix(table, line, expected):
    assert expected in refusal(setting(table, line))


def test_parts_that_do_not_fit_each_other():
    assert "line 13: model.kind does not fit table data" in refusal(TASK.replace("mlp", "cnn"))
    assert 'write "mlp"' in refusal(TASK.replace("mlp", "MLP"))
    assert "data has no effect" in refusal(TASK.replace("mlp", "external"))
    assert "data is missing" in refusal(EXTERNAL.replace("external", "mlp"))
    assert "remove it, and also seed" in refusal(EXTERNAL + "batch_size = 4\nseed = 1\n")
    assert "line 15: training.rounds is missing" in refusal(TASK.replace("rounds = 2", ""))
    regression = setting("training", "label_smoothing = 0.1").replace("classes", "#")
    assert "label_smoothing has no effect" in refusal(regression)
    assert "two classes or more" in refusal(TASK.replace('"no", ', ""))


def test_a_local_task_keeps_only_what_one_site_uses():
    local = setting("", 'scheme = "local"')
    assert parse_task(local + "max_update = 1.0\n[aggregation.outer]\n", "t").min_peers == 1
    assert parse_task(local + 'kind = "mean"\nmin_peers = 1\n', "t").min_peers == 1
    assert "remove it, and also min_peers" in refusal(local + 'kind = "secure"\nmin_peers = 3\n')


def test_a_key_inside_a_long_text_is_not_taken_for_the_place():
    text = setting("training", "momentum = 0.5")
    assert "line 20:" in refusal(f'summary = """\n[training]\nmomentum = 1\n"""\n{text}')


VALUES = ["nan", "-1", "1e999", '""', '"x"', "[]", "[[]]", "[{}]", "{}", "{a=1}", "2020-01-01"]
VALUES += ["true", "9" * 400, "[nan, 1]", '{ kind = [] }', "1.5", "[1, 2]"]  # fmt: skip


def test_no_value_of_any_key_escapes_the_diagnosis():
    task = parse_task(TASK, "t")
    tables = {"": task} | {
        n: getattr(task, n) for n in ("data", "model", "training", "aggregation")
    }
    refused = 0
    for table, section in tables.items():
        for key in section.__struct_fields__:
            for value in VALUES:
                text = setting(table, f"\0{key} = {value}").replace(f"\n{key} =", "\n#")
                try:
                    parse_task(text.replace("\0", ""), "t")
                except ConfigError as error:
                    assert "is not valid:" not in str(error)
                    refused += 1
    assert refused > 500


@settings(max_examples=150, deadline=None, database=None)
@given(st.integers(0, len(TASK)), st.integers(0, 8), st.binary(max_size=6))
def test_damage_never_gives_a_traceback(at, cut, junk):
    raw = TASK.encode()
    try:
        parse_task(decode_text(raw[:at] + junk + raw[at + cut :], "t"), "t")
    except ConfigError as error:
        assert str(error).isprintable()


def test_parsing_loads_no_heavy_library():
    script = "import sys, peerd.task.parse; print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
