"""timm's real networks and weights. Where torchvision cannot be imported, a stand-in takes its
place: timm imports it for data loading and for one layer that these networks do not use."""

import importlib
import sys
from unittest.mock import MagicMock

import pytest
import torch
from safetensors.torch import save

from peerd.data.examples import Site
from peerd.errors import ConfigError, PeerdError
from peerd.models.build import build_model
from tests.support.mock_hub import point_client, serving
from tests.support.model_tasks import CLASSES, images, task_of

TORCHVISION_PARTS = ["", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional"]


@pytest.fixture(scope="module")
def timm():
    if importlib.util.find_spec("timm") is None:
        pytest.skip("needs timm")
    with pytest.MonkeyPatch.context() as patch:
        try:
            importlib.import_module("torchvision")
        except (ImportError, RuntimeError):
            stand_in = MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}))
            for part in TORCHVISION_PARTS:
                patch.setitem(sys.modules, f"torchvision{part}", stand_in)
        return importlib.import_module("timm")


def timm_task(settings, channels=3):
    return task_of(images(32, 32, channels) + CLASSES, f'kind = "timm"\n{settings}')


def test_published_weights_load_without_unpickling_and_freeze(timm, monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("unpickled"))
    try:
        model = build_model(timm_task('name = "resnet18.a1_in1k"\nfreeze = true'), Site())
    except PeerdError as error:
        if "Cannot fetch" not in str(error):
            raise
        pytest.skip("needs the Hugging Face hub")
    network = model[1].network
    assert network.bn1.running_var.std() > 0  # a fresh one holds only ones
    learning = [name for name, weights in network.named_parameters() if weights.requires_grad]
    assert learning == ["fc.weight", "fc.bias"]
    before = network.bn1.running_mean.clone()
    assert model.train()(torch.rand(2, 3, 32, 32)).shape == (2, 3)
    assert torch.equal(before, network.bn1.running_mean)


def test_weights_are_fetched_once_and_without_the_sites_token(timm, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_of_this_site")
    published, task = timm.create_model("test_resnet"), timm_task('name = "test_resnet"')
    with serving() as hub:
        point_client(monkeypatch, hub.url, tmp_path)
        hub.files["model.safetensors"] = save(published.state_dict())
        build_model(task, Site())
        assert hub.requests and not any("Authorization" in headers for headers in hub.requests)
        hub.requests.clear()
        network = build_model(task, Site())[1]
        assert not hub.requests
    assert torch.equal(network.layer1[0].conv1.weight, published.layer1[0].conv1.weight)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_network_is_fitted_to_the_tasks_images(timm, name):
    model = build_model(timm_task(f'name = "{name}"\npretrained = false', channels=1), Site())
    assert model(torch.rand(2, 1, 32, 32)).shape == (2, 3)


@pytest.mark.parametrize("name", ["resnet188", "resnet18.a1_in1"])
def test_an_unknown_name_gets_a_suggestion(timm, name):
    with pytest.raises(ConfigError, match="such as resnet18"):
        build_model(timm_task(f'name = "{name}"'), Site())


def test_a_site_without_timm_is_told_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ConfigError, match="pip install"):
        build_model(timm_task('name = "resnet18"'), Site())
