import json

import pytest
import torch
from torch import nn

from peerd.data.examples import Site
from peerd.errors import ConfigError
from peerd.inference.loading import load_export, load_trained
from peerd.models.build import build_model
from peerd.models.site_local import keep_local
from peerd.models.tensors import digest, local_tensors, shared_tensors
from peerd.store.checkpoints import LOCAL
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.findings import findings_task, write_findings
from tests.support.sites import trainer_for
from tests.support.trained_homes import trained_home

FED_BN = 'norm = "batch"\nlocal = ["BatchNorm*"]'
NORM = {"2.weight", "2.bias", "2.running_mean", "2.running_var", "2.num_batches_tracked"}


def model_with(patterns):
    return build_model(
        parse_task(findings_task(f'norm = "batch"\nlocal = {patterns}'), "t"), Site()
    )


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["BatchNorm*"], NORM),
        (["*.running_?ar", "5"], {"2.running_var", "5.weight", "5.bias"}),
        ([], set()),
    ],
)
def test_a_pattern_matches_a_name_or_a_class(patterns, expected):
    model = model_with(patterns)
    assert local_tensors(model).keys() == expected
    assert shared_tensors(model).keys() == model.state_dict().keys() - expected


def test_a_tied_tensor_stays_under_any_of_its_names():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    keep_local(model, ["1.weight"])
    assert list(shared_tensors(model)) == ["0.bias", "1.bias"]


@pytest.mark.parametrize(
    ("patterns", "said"),
    [
        (["BatchNorm*", "LayerNorm"], '"LayerNorm", which matches no'),
        (["*"], "no parameter to share"),
    ],
)
def test_patterns_that_match_nothing_or_all_are_refused(patterns, said):
    with pytest.raises(ConfigError, match=said):
        model_with(patterns)


def test_a_restarted_trainer_goes_on_with_the_same_bits(tmp_path):
    write_findings(data := tmp_path / "rows.csv")
    running, restarted = (trainer_for(findings_task(FED_BN), data) for _ in range(2))
    list(running.train_round(0))
    running.save(stored := tmp_path / LOCAL)
    restarted.go_on_from(shared_tensors(running.model))
    loss, trained = running.evaluate().metrics, digest(local_tensors(running.model))
    with restarted.as_stored(str(stored)):
        assert restarted.evaluate().metrics == loss
    assert digest(local_tensors(restarted.model)) != trained
    restarted.restore(str(stored))
    for trainer in (running, restarted):
        list(trainer.train_round(1))
    assert digest(running.model.state_dict()) == digest(restarted.model.state_dict())


def test_a_site_that_never_trained_scores_with_the_statistics_of_its_own_inputs(tmp_path):
    write_findings(data := tmp_path / "rows.csv")
    write_findings(shifted := tmp_path / "shifted.csv", 1, shift=5)
    trainer = trainer_for(findings_task(FED_BN), data)
    list(trainer.train_alone())
    evaluator = trainer_for(findings_task(FED_BN), shifted, site=Site(evaluator=True))
    evaluator.use_statistics(trainer.statistics)
    evaluator.go_on_from(shared_tensors(trainer.model))
    with evaluator.as_stored(None):
        measured = evaluator.evaluate().metrics["validation_loss"]
    assert measured < 0.5 < 1 < evaluator.evaluate().metrics["validation_loss"]


def test_a_saved_version_and_an_export_hold_them_and_say_so(tmp_path, caplog):
    write_findings(data := tmp_path / "rows.csv")
    home = trained_home(tmp_path / "home", findings_task(FED_BN), data)
    trained = local_tensors(load_trained(home).model)
    assert trained["2.num_batches_tracked"] == 90
    peerd("model", "save", "kept", "--home", home.path)
    for path in home.rounds.glob(f"*/{LOCAL}"):
        path.unlink()  # as at a hub
    said = peerd("export", own := tmp_path / "own", "--model", "kept", "--home", home.path).stderr
    assert "own local tensors" in said and "site's own tensors" in (own / "README.md").read_text()
    assert set(json.loads((own / "peerd.json").read_text())["content"]["local_tensors"]) == NORM
    assert digest(local_tensors(load_export(own).model)) == digest(trained)

    peerd("export", hub := tmp_path / "hub", "--home", home.path)
    assert "first values" in caplog.text and "first values" in (hub / "README.md").read_text()
    assert torch.equal(local_tensors(load_export(hub).model)["2.weight"], torch.ones(8))
