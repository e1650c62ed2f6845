"""A real daemon fine-tunes a hub's model, and commands later rebuild it on that base alone."""

import json

import pytest
import torch
from safetensors.torch import load_file, save

from peerd.data.examples import Site
from peerd.inference import loading
from peerd.local.swarm import LocalSwarm
from peerd.models.build import build_model
from peerd.models.gpt.export import export_gpt
from tests.support.commands import peerd
from tests.support.language_tasks import task_text, text_task
from tests.support.mock_hub import point_client, serving

TUNED = 'pretrained = "some/base"\nfine_tune = "lora"'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("base")


@pytest.fixture(scope="module")
def hub(folder):
    task = text_task('layers = 1\nblock = "gpt2"')
    export_gpt(build_model(task, Site()), task, Site(), folder / "base")
    with serving() as hub:
        hub.files = {path.name: path.read_bytes() for path in (folder / "base").iterdir()}
        yield hub


@pytest.fixture(scope="module")
def home(folder, hub):
    """Its daemon met a hub that refused at first, and keeps its cache where a service would."""
    (text := folder / "text.txt").write_text("to be or not to be " * 50)
    task = task_text(TUNED, training="rounds = 1\nround_steps = 2")
    with pytest.MonkeyPatch.context() as patch:  # the owner fetches the tokenizer
        point_client(patch, hub.url, folder / "owners-cache")
        swarm = LocalSwarm(folder, task, {"peerd": text})
    with swarm:
        cache = folder / "caches/peerd/huggingface/hub"
        swarm.environment |= {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache)}
        hub.refusal = (403, None)
        swarm.start()
        swarm.wait(lambda: "HTTP 403" in swarm.log("peerd"))
        hub.refusal = None
        swarm.wait_finished()
    return swarm.home("peerd").path


@pytest.fixture
def changed_hub(folder, monkeypatch, tmp_path):
    """A command with an empty cache, and a hub whose model has changed since the training."""
    weights = load_file(folder / "base/model.safetensors")
    weights["transformer.wte.weight"] = torch.rand_like(weights["transformer.wte.weight"])
    with serving() as hub:
        config = (folder / "base/config.json").read_bytes()
        hub.files = {"config.json": config, "model.safetensors": save(weights)}
        point_client(monkeypatch, hub.url, tmp_path / "cache")
        yield hub


def test_no_command_uses_another_base(folder, home, changed_hub, tmp_path):
    peerd("model", "save", "kept", "--home", home)
    for command in (
        ["evaluate", "--data", folder / "text.txt"],
        ["generate", "to"],
        ["generate", "to", "--model", "kept"],
        ["export", tmp_path / "out"],
    ):
        refused = peerd(*command, "--home", home, code=78)
        assert "not the one that was trained on" in refused.stderr
    assert not (tmp_path / "out").exists()


def test_a_command_on_a_services_home_reads_the_services_cache(
    folder, home, changed_hub, monkeypatch, tmp_path
):
    monkeypatch.setattr("peerd.config.home.SYSTEM_HOME", home)
    monkeypatch.setattr(loading, "SYSTEM_CACHES", folder / "caches")
    peerd("export", tmp_path / "out", "--home", home)
    assert not changed_hub.requests
    scoring = ("evaluate", "--data", folder / "text.txt", "--json", "--home", home)
    at_home = json.loads(peerd(*scoring).stdout)
    exported = load_file(tmp_path / "out/model.safetensors")["transformer.wte.weight"]
    base = load_file(folder / "base/model.safetensors")["transformer.wte.weight"]
    assert torch.equal(exported, base)
    monkeypatch.setattr(loading, "SYSTEM_CACHES", tmp_path)
    assert json.loads(peerd(*scoring, "--model", tmp_path / "out").stdout) == at_home
