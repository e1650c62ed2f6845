"""The pin of a published model: where its files come from, and which are refused."""

import json
import shutil

import msgspec
import pytest

from peerd.data.base_model import PIN_ROLE, BaseModel, make_pin
from peerd.data.hub import WEIGHTS
from peerd.errors import ConfigError
from tests.support import mock_hub
from tests.support.tiny_models import save_model

pytest.importorskip("transformers")

NAME = "some/model"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("published"), max_shard_size="8KB")


@pytest.fixture
def folder(published, tmp_path):
    return shutil.copytree(published, tmp_path / "copy")


@pytest.fixture
def hub(published, tmp_path, monkeypatch):
    with mock_hub.serving() as hub:
        hub.files = {path.name: path.read_bytes() for path in published.iterdir()}
        mock_hub.point_client(monkeypatch, hub.url, tmp_path / "cache")
        yield hub


def shown_files(tmp_path, pin, folders):
    (tmp_path / "pin").write_bytes(msgspec.json.encode(pin))
    base = BaseModel(NAME, {PIN_ROLE: tmp_path / "pin"}, folders)
    base.tokenizer()
    with base.opened(weights=True) as (_, links):
        return {path.name for path in links.iterdir()}


@pytest.mark.parametrize("absent", ["EntryNotFound", None], ids=["hub", "mirror"])
def test_one_pin_serves_the_hub_a_cache_and_a_folder(hub, folder, tmp_path, monkeypatch, absent):
    names, hub.absent = set(hub.files), absent
    for stranger in ("modeling.py", "pytorch_model.bin", "adapter_config.json"):
        hub.files[stranger] = b"{}"
        (folder / stranger).write_text("{}")
    pin = make_pin(NAME, {})
    assert (set(pin.files), pin.commit) == (names, mock_hub.COMMIT)
    assert not any("Authorization" in headers for headers in hub.requests)

    hub.refusal, asked = (401, "GatedRepo"), len(hub.requests)
    assert make_pin(NAME, {}) == pin
    assert shown_files(tmp_path, pin, {}) == names
    mock_hub.point_client(monkeypatch, hub.url, tmp_path / "empty cache")
    assert make_pin(NAME, {NAME: str(folder)}).files == pin.files
    assert shown_files(tmp_path, pin, {NAME: str(folder)}) == names
    assert len(hub.requests) == asked
    hub.refusal = None
    assert shown_files(tmp_path, pin, {}) == names


def test_a_site_with_any_other_file_is_refused(folder, tmp_path):
    folders = {NAME: str(folder)}
    pin = make_pin(NAME, folders)
    assert {"config.json", "tokenizer.json", "chat_template.jinja"} < pin.files.keys()
    for name in pin.files:
        original = (folder / name).read_bytes()
        (folder / name).write_bytes(original + b" ")
        with pytest.raises(ConfigError, match=f"is not the {name} of {NAME} that the task pins"):
            shown_files(tmp_path, pin, folders)
        (folder / name).write_bytes(original)


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((401, "GatedRepo"), "is gated"),
        ((404, "RepoNotFound"), "has no public model"),
        ((404, None), "or its mirror, has no public model"),
        (None, "only as a pickle"),
    ],
)
def test_a_model_that_cannot_be_had_gets_the_true_cause(hub, refusal, message):
    hub.refusal = refusal
    hub.files["pytorch_model.bin.index.json"] = hub.files.pop(f"{WEIGHTS}.index.json")
    with pytest.raises(ConfigError, match=message):
        make_pin(NAME, {})


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("file", "fields", "message"),
    [
        ("config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.C"}}, "never runs"),
        ("config.json", {"model_type": "newer"}, 'has no "newer"; upgrade'),
        ("config.json", {"quantization_config": {"quant_method": "gptq"}}, "is quantized"),
        (f"{WEIGHTS}.index.json", {"weight_map": {"a": "model.bin"}}, "only safetensors"),
        (f"{WEIGHTS}.index.json", {"weight_map": {"a": "../b.safetensors"}}, "beside it"),
    ],
)
def test_code_pickles_and_other_folders_stay_closed(folder, tmp_path, file, fields, message):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change(folder / file, **fields)
    with pytest.raises(ConfigError, match=message):
        shown_files(tmp_path, make_pin(NAME, {NAME: str(folder)}), {NAME: str(folder)})
    assert not (tmp_path / "ran").exists()
