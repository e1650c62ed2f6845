import sys

import pytest
import torch

from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.models.build import build_model
from tests.support.model_tasks import CLASSES, images, task_of

TABLE = 'kind = "table"\nlabel = "y"\nnumeric = ["a", "b"]\n'


@pytest.mark.parametrize("norm", ["batch", "group", "none"])
@pytest.mark.parametrize(
    ("data", "model", "shape"),
    [
        (TABLE, 'kind = "mlp"', (4,)),
        (images(5, 7, 1), 'kind = "mlp"', (1, 5, 7)),
        (images(19, 30), 'kind = "cnn"\nkernel = 5', (3, 19, 30)),
        (images(32, 32), 'kind = "mobilenet"\nversion = 1\nwidth = 0.25', (3, 32, 32)),
        (images(9, 20, 1), 'kind = "mobilenet"\nwidth = 0.1', (1, 9, 20)),
    ],
)
def test_every_parameter_learns_even_from_a_batch_of_one(data, model, shape, norm):
    model += f'\nnorm = "{norm}"'
    classifier = build_model(task_of(data + CLASSES, model), Site())
    outputs = classifier(torch.rand(1, *shape))
    assert outputs.shape == (1, 3)
    outputs.sum().backward()
    assert all(parameter.grad is not None for parameter in classifier.parameters())
    assert build_model(task_of(data, model), Site())(torch.rand(2, *shape)).shape == (2,)


@pytest.mark.parametrize(("version", "published"), [(1, 4_231_976), (2, 3_504_872)])
def test_mobilenets_have_the_published_size(version, published):
    data = images(224, 224) + f"classes = {list(range(1000))}"
    model = build_model(task_of(data, f'kind = "mobilenet"\nversion = {version}'), Site())
    assert sum(parameter.numel() for parameter in model.parameters()) == published
    assert model[:-4](torch.rand(1, 3, 224, 224)).shape[2:] == (7, 7)


def test_the_task_seeds_the_model_and_leaves_the_callers_generator_alone():
    task = task_of(TABLE, 'kind = "mlp"')
    before = torch.get_rng_state()
    first = build_model(task, Site())
    assert torch.equal(before, torch.get_rng_state())
    torch.rand(1)
    torch.testing.assert_close(first.state_dict(), build_model(task, Site()).state_dict())


def test_more_halvings_than_the_image_allows_are_refused():
    with pytest.raises(ConfigError, match="at most 2 filters"):
        build_model(task_of(images(7, 64), 'kind = "cnn"\nfilters = [4, 4, 4]'), Site())


def test_a_model_that_would_fill_the_memory_is_refused():
    with pytest.raises(ConfigError, match="above the limit"):
        build_model(task_of(images(4096, 4096), 'kind = "cnn"'), Site())


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    source = "from torch import nn\ndef make(outputs): return nn.Linear(4, outputs)\nother = dict\n"
    source += "def nothing(): pass\n"
    (tmp_path / "site_models.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("site_models", None)


def test_a_factory_is_imported_only_when_the_site_lists_it(own_module):
    model = 'kind = "custom"\nfactory = "site_models:make"\narguments = { outputs = 3 }'
    task = task_of(TABLE + CLASSES, model)
    for allowed in (None, [], ["site_models:other"]):
        with pytest.raises(ConfigError, match="allowed_models"):
            build_model(task, Site(allowed_models=allowed))
        assert "site_models" not in sys.modules
    assert build_model(task, Site(allowed_models=["site_models:make"])).out_features == 3


@pytest.mark.parametrize(
    ("factory", "complaint"),
    [
        ("site_modelz:make", "cannot be imported"),
        ("site_models:absent", "not a function"),
        ("site_models:make", "model.arguments"),
        ("site_models:nothing", "gave a NoneType"),
    ],
)
def test_a_broken_factory_gets_a_sentence(own_module, factory, complaint):
    task = task_of(TABLE, f'kind = "custom"\nfactory = "{factory}"')
    with pytest.raises(ConfigError, match=complaint):
        build_model(task, Site(allowed_models=[factory]))


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:models", "../x"])
def test_a_timm_name_cannot_point_at_a_repository_or_folder(name):
    with pytest.raises(ConfigError, match=r"model\.name"):
        task_of(images(32, 32), f'kind = "timm"\nname = "{name}"')
