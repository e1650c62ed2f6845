"""What a next task takes over from the one before."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from peerd.config.home import Home
from peerd.errors import PeerdError
from peerd.library.alone import Alone
from peerd.store import admin, checkpoints, statements
from tests.support.commands import peerd
from tests.support.trained_homes import IMAGES, TABLE, task_text, trained_home, write_images


def publish(home, text, *options, code=0):
    (home.path / "next.toml").write_text(text)
    return peerd("task", "publish", home.path / "next.toml", *options, code=code).stderr


def test_weights_that_do_not_fit_are_refused_before_signing(home, tmp_path):
    narrow = task_text(TABLE, 'kind = "mlp"\nhidden = [16, 32]')
    assert "float32 [16] in the model" in publish(home, narrow, "--from-round", 2, code=78)
    assert statements.load_signed_task(home).version == 1
    publish(home, task_text(TABLE), "--from-round", 2)
    assert "weights" in statements.load_signed_task(home).files

    (tmp_path / "narrow.toml").write_text(narrow)
    given = ("--data", tmp_path / "train.csv", "--weights", checkpoints.current_model(home).weights)
    peerd("create", tmp_path / "narrow.toml", "--home", tmp_path / "new", *given, code=78)
    assert not (tmp_path / "new").exists()


def test_a_round_number_never_means_an_older_tasks_round(home):
    publish(home, task_text(TABLE))
    first = checkpoints.current_model(home, 1).weights.parent
    shutil.copytree(first, first.with_name("2" + first.name[1:]))
    assert checkpoints.current_model(home, 1).task_version == 2
    with pytest.raises(PeerdError, match=r"not kept .* one of \[1\]"):
        checkpoints.current_model(home, 3)


def test_statistics_carry_over_unless_new_ones_are_asked_for(home):
    swarm = task_text(TABLE).replace('scheme = "local"', "")
    home.config.write_text('signaling = "ws://127.0.0.1:1"\n' + home.config.read_text())
    signed_task = admin.publish(home, swarm, "next.toml")
    last = checkpoints.current_model(home).weights.parent
    shutil.copytree(last, last.with_name(f"{signed_task.version}{last.name[1:]}"))
    assert "statistics of the task before" in publish(home, swarm)
    assert "statistics" in statements.load_signed_task(home).files
    assert "statistics" not in publish(home, task_text(TABLE))
    assert "statistics" not in publish(home, swarm, "--new-statistics")
    assert not statements.load_signed_task(home).files


def test_lora_adapters_are_not_handed_to_a_task_without_them(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("some text " * 200)
    data, gpt = 'kind = "text"\ncontext_length = 8', 'kind = "gpt"\nlayers = 1'
    base = trained_home(tmp_path / "base", task_text(data, gpt), tmp_path / "a.txt")
    files = {"weights": checkpoints.current_model(base).weights.read_bytes()}
    lora = task_text(data, gpt + '\nfine_tune = "lora"')
    home = trained_home(tmp_path / "home", lora, tmp_path / "a.txt", files=files)
    monkeypatch.setenv("PEERD_HOME", str(home.path))
    assert "LoRA" in publish(home, task_text(data, gpt), "--from-round", 3, code=78)
    assert "version 2" in publish(home, lora, "--from-round", 3)


def test_publishing_over_an_unfinished_task_says_so(home):
    assert "unfinished" not in publish(home, task_text(TABLE))
    said = publish(home, task_text(TABLE))
    assert "replaces version 2, 'trial', which is unfinished at round 0 of 3" in said
    assert statements.load_signed_task(home).version == 3


TEXT = 'kind = "text"\ncontext_length = 8'
HUGE_IMAGES = IMAGES.replace("[8, 12]", "[512, 512]")
UNBUILDABLE = {
    "above the limit": task_text(HUGE_IMAGES, 'kind = "mlp"\nhidden = [4096]'),
    "would freeze random weights": task_text(TEXT, 'kind = "gpt"\nlayers = 1\nfine_tune = "lora"'),
    "is not a function": task_text(TABLE, 'kind = "custom"\nfactory = "json:no_such_model"'),
}


@pytest.mark.parametrize("complaint", UNBUILDABLE)
def test_a_model_that_data_check_refuses_is_not_signed(home, tmp_path, complaint):
    policy = '[policy]\nallowed_models = ["mlp", "gpt", "json:no_such_model"]\n'
    (new := tmp_path / "new").mkdir()
    for config in (home.config, new / "config.toml"):
        config.write_text(policy)
    (data := tmp_path / "a.txt").write_text("some text " * 200)
    sources = {TEXT: data, TABLE: tmp_path / "train.csv", HUGE_IMAGES: write_images(tmp_path / "i")}
    data = next(path for kind, path in sources.items() if kind in UNBUILDABLE[complaint])
    assert complaint in publish(home, UNBUILDABLE[complaint], code=78)
    task = home.path / "next.toml"
    assert complaint in peerd("data", "check", "--task", task, "--data", data, code=78).stderr
    assert complaint in peerd("create", task, "--data", data, "--home", new, code=78).stderr
    assert statements.load_signed_task(home).version == 1 and not (new / "owner.key").exists()


def test_a_factory_that_the_site_has_not_allowed_is_signed_untried(home):
    assert "the model was not tried" in publish(home, UNBUILDABLE["is not a function"])


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ('"no", "yes"', '"yes", "no"', "data.classes"),
        ('"a", "b"', '"b", "a"', "data.categorical"),
        ('["dose"]', '["level"]', "data.numeric"),
        (
            "numeric",
            "scaling = { dose = [0, 1] }\nnumeric",
            'data.scaling than round 2; write "dose" = [',
        ),
    ],
)
def test_weights_never_meet_other_classes_columns_or_scaling(home, old, new, key):
    assert key in publish(home, task_text(TABLE.replace(old, new)), "--from-round", 2, code=78)
    assert statements.load_signed_task(home).version == 1


@pytest.mark.parametrize("copied", [False, True])
def test_tuning_an_export_keeps_its_scaling_and_its_classes(home, tmp_path, copied):
    peerd("export", tmp_path / "export")
    weights, task = tmp_path / "export/model.safetensors", tmp_path / "next.toml"
    if copied:
        weights = weights.rename(tmp_path / "sent-by-mail.safetensors")
    (other := tmp_path / "other.csv").write_text("dose,ward,outcome\n1,a,no\n2,b,yes\n")
    create = ("create", task, "--data", other, "--weights", weights, "--home", tmp_path / "new")
    task.write_text(task_text(TABLE.replace('"no", "yes"', '"yes", "no"')))
    assert "another data.classes than the model in" in peerd(*create, code=78).stderr

    task.write_text(task_text(TABLE))
    assert "statistics that its first weights" in peerd(*create).stderr
    expected, new = checkpoints.current_model(home).statistics, Home(tmp_path / "new")
    attached = statements.attached_files(new, statements.load_signed_task(new))
    assert json.loads(attached["statistics"].read_text()) == expected
    assert Alone(task, other, "cpu", weights).trained().statistics == expected


def test_weights_that_are_saved_anew_serve_another_purpose(home, tmp_path):
    peerd("export", tmp_path / "export")
    save_file(load_file(tmp_path / "export/model.safetensors"), plain := tmp_path / "plain")
    publish(home, task_text(TABLE.replace('"no", "yes"', '"yes", "no"')), "--weights", plain)
    assert set(statements.load_signed_task(home).files) == {"weights"}
