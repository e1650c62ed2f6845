"""`peerd task new`, from a template or from data."""

import numpy as np
from PIL import Image

from peerd.cli.commands.task import draft
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.trained_homes import write_images, write_table
from tests.support.ward_table import ROWS


def test_a_task_is_drafted_from_a_table(tmp_path):
    table = write_table(tmp_path / "Ward 7.csv", 0)
    task = parse_task(peerd("task", "new", "--from", table).stdout, "draft")
    assert (task.name, task.data.label) == ("ward-7", "outcome")
    assert task.data.class_names == ["no", "yes"]
    numbers = peerd("task", "new", "--from", table, "--label", "level").stdout
    assert parse_task(numbers, "draft").data.classes is None
    assert "not for table data" in peerd("task", "new", "mnist", "--from", table, code=2).stderr


def test_a_task_is_drafted_from_images(tmp_path):
    drafted = peerd("task", "new", "--from", write_images(tmp_path / "scans")).stdout
    assert parse_task(drafted, "draft").data.class_names == ["dark", "light"]


def test_an_unknown_template_gets_a_suggestion():
    assert "use mnist" in peerd("task", "new", "mnsit", code=78).stderr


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


def test_a_survival_table_gets_the_survival_template(tmp_path):
    rows = "".join(f"{n // 2},{40 + n},{9 * n},{n % 2}\n" for n in range(12))
    (table := tmp_path / "ward.csv").write_text(f"who,age,weeks,relapse\n{rows}")
    options = ["--time", "weeks", "--event", "relapse", "--group", "who"]
    task = parse_task(peerd("task", "new", "--from", table, *options).stdout, "draft")
    assert (task.data.time, task.data.event, task.data.group) == ("weeks", "relapse", "who")
    assert (task.data.numeric, task.model.tag) == (["age"], "linear")
    assert "--time needs --from" in peerd("task", "new", "table", *options, code=2).stderr
