import pytest
import torch

from peerd.data.examples import Site
from peerd.models.build import build_model
from peerd.task.catalogue import template, template_names
from peerd.task.data import ImageData, TableData
from peerd.task.parse import parse_task
from tests.support.trained_homes import peerd, write_images, write_table


@pytest.mark.parametrize("name", template_names())
def test_a_template_is_listed_and_valid(name):
    assert f"\n{name} " in peerd("task", "list").stdout
    task = parse_task(peerd("task", "new", name).stdout, name)
    assert task.secure and task.min_peers == 3
    if isinstance(data := task.data, TableData | ImageData):
        shape = (data.width,) if isinstance(data, TableData) else (data.channels, *data.size)
        assert build_model(task, Site())(torch.rand(2, *shape)).shape == (2, len(data.classes))
        local = template(name).replace('scheme = "decentralized"', 'scheme = "local"')
        assert parse_task(local, name).min_peers == 1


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
