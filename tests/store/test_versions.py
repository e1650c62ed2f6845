import json

import pytest

from peerd.store.checkpoints import current_model
from tests.support.commands import peerd


def listed():
    return {model["name"]: model for model in json.loads(peerd("model", "list", "--json").stdout)}


def test_a_loaded_version_is_used_and_leaves_the_head_alone(home, held_out):
    def scored(*options):
        return json.loads(peerd("evaluate", "--data", held_out, "--json", *options).stdout)

    head = current_model(home)
    assert peerd("model", "save").stdout == "trial-v1-r3\n"
    peerd("model", "save", "early", "--round", 1)
    assert scored()["round"] == 3
    peerd("model", "load", "early")
    assert [name for name, model in listed().items() if model["in_use"]] == ["early"]
    assert scored()["round"] == 1
    assert scored()["loss"] != scored("--model", "working")["loss"]
    assert scored("--model", "trial-v1-r3") == scored("--model", "working")
    assert current_model(home) == head
    peerd("model", "delete", "early")
    assert list(listed()) == ["working", "trial-v1-r3"]
    assert scored()["round"] == 3


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("save", "../outside"), "cannot name"),
        (("save", "working"), "cannot name"),
        (("save", "kept"), "already saved"),
        (("save", "late", "--round", "9"), "not kept"),
        (("load", "absent"), "No saved version"),
        (("delete", ".."), "No saved version"),
        (("delete", "working"), "only saved versions"),
    ],
)
def test_a_mistake_changes_nothing(home, arguments, complaint):
    peerd("model", "save", "kept")
    before = sorted(home.path.rglob("*"))
    assert complaint in peerd("model", *arguments, code=1).stderr
    assert sorted(home.path.rglob("*")) == before


def test_a_damaged_version_is_refused_and_can_be_deleted(home):
    peerd("model", "save", "kept")
    folder = home.path / "models/kept"
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    assert "was changed" in peerd("model", "load", "kept", code=1).stderr
    (folder / "peerd.json").write_text("{")
    assert "(damaged)" in peerd("model", "list").stdout
    peerd("model", "delete", "kept")
    assert list(listed()) == ["working"]


def test_a_damaged_round_is_not_passed_over_in_silence(home, caplog):
    current_model(home).weights.write_bytes(b"rot")
    assert current_model(home).round == 2
    assert "Round 3 is passed over" in caplog.text


def test_a_round_that_cannot_be_read_is_never_replaced_by_an_older_one(home):
    weights = current_model(home).weights
    weights.unlink()
    weights.mkdir()  # fails to open for root too
    for command in (("model", "save"), ("model", "list")):
        assert f"{weights} cannot be read" in peerd(*command, code=1).stderr
