import pytest
import torch

from peerd.data.examples import Site
from peerd.models.build import build_model
from peerd.task.catalogue import template, template_names
from peerd.task.data import ImageData, TableData
from peerd.task.parse import parse_task
from tests.support.commands import peerd


@pytest.mark.parametrize("name", template_names())
def test_a_template_is_listed_and_valid(name):
    assert f"\n{name} " in peerd("task", "list").stdout
    task = parse_task(peerd("task", "new", name).stdout, name)
    assert task.secure and task.min_peers == 3
    if isinstance(data := task.data, TableData | ImageData) and task.model.tag != "transformers":
        shape = (data.width,) if isinstance(data, TableData) else (data.channels, *data.size)
        outputs = build_model(task, Site())(torch.rand(2, *shape))
        named = data.classes or data.labels
        assert outputs.shape == ((2, len(named)) if named else (2,))
        local = template(name).replace('scheme = "decentralized"', 'scheme = "local"')
        assert parse_task(local, name).min_peers == 1
