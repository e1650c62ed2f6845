import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
import torch

from peerd.data.examples import Site
from peerd.data.open import open_examples
from peerd.errors import DataError
from peerd.objectives.survival import RiskSets, count_pairs
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.linear_fits import fit_task, patients
from tests.support.trained_homes import trained_home, write_images

WITHOUT_PEERD = """
import csv, json, sys
sys.modules["peerd"] = sys.modules["torch"] = None
import numpy, onnxruntime
onnxruntime.disable_telemetry_events()
def value(f, row):
    cell = row[f["column"]]
    if f["kind"] == "scaled":
        return (float(cell) - f["centre"]) / f["spread"] if cell else 0
    return cell == f.get("value", "")
features = json.load(open("preprocessing.json"))["features"]
inputs = [[value(f, row) for f in features] for row in csv.DictReader(open(sys.argv[1]))]
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
print(session.run(None, {"inputs": numpy.float32(inputs)})[0].tolist())
"""
NETWORK = {"model": 'kind = "mlp"\nhidden = [8]', "training": "rounds = 4\nlearning_rate = 0.02"}


def concordance(times, events, risks):
    """By its definition, pair by pair."""
    outlives = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = events[:, None] & outlives
    return ((np.sign(risks[:, None] - risks) + 1) / 2)[pairs].sum(), pairs.sum()


@pytest.mark.parametrize("size", [1, 2, 7, 64, 301])
def test_pairs_are_counted_with_ties_in_times_and_risks(size):
    times, events, risks = np.random.default_rng(size).integers([[9], [2], [6]], size=(3, size))
    assert count_pairs(times, events > 0, risks) == concordance(times, events > 0, risks)


def test_the_loss_is_efrons_and_a_batch_without_events_teaches_nothing():
    frame = patients(60)
    risks = torch.tensor(frame.age.to_numpy() / 10, requires_grad=True)
    targets = torch.tensor(frame[["days", "died"]].to_numpy())
    model = sm.PHReg(frame.days, frame[["age"]], frame.died, ties="efron")
    assert RiskSets.of(targets).loss(risks).item() == pytest.approx(-model.loglike([0.1]), 1e-12)
    targets[:, 1] = 0
    RiskSets.of(targets).loss(risks).backward()
    assert not risks.grad.any()


@pytest.mark.parametrize("settings", [{}, NETWORK], ids=["linear", "network"])
def test_risks_are_scored_predicted_and_the_same_without_peerd(settings, tmp_path):
    pytest.importorskip("onnxscript")
    frame = patients(1100)
    frame.loc[::9, "age"] = np.nan
    frame[:400].to_csv(train := tmp_path / "train.csv", index=False)
    (frame := frame[400:]).to_csv(test := tmp_path / "test.csv", index=False)  # over one batch
    text = 'scheme = "local"\n' + fit_task("cox", **settings)
    home = "--home", trained_home(tmp_path / "home", text, train).path
    rows = csv.DictReader(peerd("predict", "--data", test, *home).stdout.splitlines())
    risks = np.array([float(row["risk"]) for row in rows])
    figures = json.loads(peerd("evaluate", "--data", test, "--json", *home).stdout)
    concordant, pairs = concordance(frame.days.to_numpy(), frame.died.to_numpy() > 0, risks)
    assert figures["concordance"] == pytest.approx(concordant / pairs, 1e-9)
    assert figures["concordance"] > 0.66 and figures["events"] == frame.died.sum()
    assert "concordance" in peerd("evaluate", "--data", test, *home).stdout

    peerd("export", folder := tmp_path / "export", "--onnx", *home)
    command = [sys.executable, "-I", "-c", WITHOUT_PEERD, test]
    printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    np.testing.assert_allclose(json.loads(printed), risks, atol=1e-5)


def read(tmp_path, *rows):
    (path := tmp_path / "rows.csv").write_text("\n".join(["age,ward,days,died", *rows]))
    return open_examples(parse_task(fit_task("cox", ["age"]), "task"), path, Site())


def test_events_are_read_in_their_usual_spellings_and_incomplete_rows_are_counted(tmp_path):
    rows = "1,a,0,Dead", "2,a,2.5,FALSE", "3,a,,1", "4,a,7,NA", "5,a,9,1.0", "6,a,3,alive"
    examples = read(tmp_path, *rows)
    assert examples.labels.tolist() == [[0, 1], [2.5, 0], [9, 1], [3, 0]]
    assert examples.summary().skipped == {"no label": 2}


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1,a,-4,1", "line 3.*days.*negative time"), ("1,a,4,2", "line 3.*died.*write 1 if it did")],
)
def test_an_impossible_time_or_event_is_named(row, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, "1,a,4,1", row)


def test_images_take_times_and_events_from_their_list(tmp_path):
    images = write_images(tmp_path / "images")
    (sheet := images / "list.csv").write_text("died,file,days\n1,dark/0.png,5\n0,light/0.png,8\n")
    data = '[data]\nkind = "image"\nsize = [8, 8]\ntime = "days"\nevent = "died"\n'
    task = parse_task(f'name = "x"\n{data}[model]\nkind = "cnn"\n[training]\nrounds = 1', "task")
    assert open_examples(task, sheet, Site()).labels.tolist() == [[5, 1], [8, 0]]
    sheet.unlink()
    with pytest.raises(DataError, match="times and events"):
        open_examples(task, images, Site())
