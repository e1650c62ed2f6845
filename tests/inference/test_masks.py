import csv
import json
import os
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from peerd.data.examples import Site
from peerd.data.open import open_examples
from peerd.errors import ConfigError
from peerd.inference.loading import load_trained
from peerd.models.build import build_model
from peerd.objectives.choose import objective_for
from peerd.task.parse import parse_task
from peerd.training.evaluation import Evaluator
from peerd.training.trainer import Trainer
from tests.support.commands import peerd
from tests.support.scans import phantom, write_series, write_volumes
from tests.support.trained_homes import task_text, trained_home

DATA = 'kind = "segmentation"\nstructures = ["bright", "dark"]\nwindow = [0, 200]\n'
UNET = 'kind = "unet"\nfilters = [8, 8]\nnorm = "none"'
VOLUMES = task_text(DATA + "patch = [8, 8, 8]\nspacing = [1, 1, 1]", UNET)
WITHOUT_PEERD = (
    "import runpy, sys; sys.modules['peerd'] = None; del sys.argv[0]; sys.path[0] = sys.argv[0]; "
    "runpy.run_path(sys.argv[0] + '/predict.py', run_name='__main__')"
)


def voxels(file):
    return np.asarray(nibabel.load(file).dataobj)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    home = trained_home(folder / "home", VOLUMES, write_volumes(folder / "train", range(8)))
    return home, write_volumes(folder / "test", range(10, 13))


def test_masks_keep_their_geometry_and_have_the_dice_that_evaluate_gives(trained, tmp_path):
    home, test = trained
    arguments = ("--home", home.path, "--data", test)
    printed = peerd("predict", *arguments, "--output", tmp_path).stdout
    scores = []
    for row in csv.DictReader(printed.splitlines()):
        files = row["prediction"], test / "labelsTr" / row["sample"]
        mask, truth = map(nibabel.load, files)
        assert (mask.affine == truth.affine).all() and mask.shape == truth.shape
        assert mask.header.get_zooms() == truth.header.get_zooms()
        scores.append([dice(*(voxels(file) == value for file in files)) for value in (1, 2)])
    figures = json.loads(peerd("evaluate", *arguments, "--json").stdout)
    assert figures["samples"] == len(scores) == 3 and figures["dice"] > 0.85
    assert [s["dice"] for s in figures["structures"]] == pytest.approx(np.mean(scores, axis=0))
    assert figures["dice"] == pytest.approx(np.mean(scores))
    assert "\ndark " in peerd("evaluate", *arguments).stdout
    assert "name a new folder" in peerd("predict", *arguments, "--output", tmp_path, code=1).stderr


def test_the_sums_of_two_sites_give_the_figures_of_all_their_scans(trained):
    model = load_trained(trained[0])
    objective = objective_for(model.task, model.examples(trained[1]))
    evaluator, scans = Evaluator(objective, model.model), np.arange(3)
    pooled, other = (evaluator.add_up(part, scans[:0])[0] for part in (scans[:1], scans[1:]))
    pooled.vector += other.vector
    assert objective.finish(pooled)["dice"] == pytest.approx(evaluator.evaluate()["dice"], 1e-12)
    pooled["dice_scans"][1] = 2
    published = objective.finish_pooled(pooled, 3)
    assert [one["dice"] for one in published["structures"]] == [published["dice"], None]


def test_an_export_writes_the_same_masks_without_peerd(trained, tmp_path):
    home, test = trained
    scans = tmp_path / "scans"
    write_series(scans / "series", phantom(0, (12, 7, 4))[0])
    os.symlink(test / "imagesTr", scans / "nifti")
    peerd("export", tmp_path / "model", "--home", home.path)
    peerd("predict", "--model", tmp_path / "model", "--data", scans, "--output", tmp_path / "ours")
    command = [sys.executable, "-c", WITHOUT_PEERD, tmp_path / "model", scans, tmp_path / "alone"]
    subprocess.run(command, check=True)
    names = [file.relative_to(tmp_path / "ours") for file in (tmp_path / "ours").rglob("*.nii.gz")]
    assert len(names) == 4
    for name in names:
        assert (voxels(tmp_path / "ours" / name) == voxels(tmp_path / "alone" / name)).all()
    series = nibabel.as_closest_canonical(nibabel.load(tmp_path / "ours/series.nii.gz"))
    np.testing.assert_allclose(series.affine, np.diag([1, 2, 3, 1]))
    assert (series.get_fdata() == phantom(0, (12, 7, 4))[1]).mean() > 0.9


def test_pictures_of_any_size_get_masks_with_the_tasks_values(tmp_path):
    for seed in range(6):
        for folder, pixels in zip(
            ("images", "masks"), phantom(seed, (10 + 3 * seed, 21)), strict=True
        ):
            (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
            pixels = pixels.astype(np.uint8) * (100 if folder == "masks" else 1)
            Image.fromarray(pixels).save(tmp_path / f"set/{folder}/{seed}.png")
    data = DATA.replace('["bright", "dark"]', "{ bright = [100], dark = [200] }")
    home = trained_home(
        tmp_path / "home", task_text(data + "patch = [16, 16]", UNET), tmp_path / "set"
    )
    predictions = list(load_trained(home).predict(tmp_path / "set/images", tmp_path / "out"))
    assert len(predictions) == 6
    for name, file, _ in predictions:
        same = np.array(Image.open(file)) == np.array(Image.open(tmp_path / "set/masks" / name))
        assert same.mean() > 0.9


def test_a_scan_is_one_record_under_differential_privacy(trained):
    private = VOLUMES + '[privacy]\nunit = "record"\nradius = 1.0\nnoise_multiplier = 1.0\n'
    trainer = Trainer(parse_task(private, "task"), Site(), trained[1], "site")
    assert np.isfinite(next(trainer.train_alone()).metrics["loss"])


@pytest.mark.parametrize("patch", [(24, 16, 1), (20, 7, 16), (17, 32)])
def test_a_unet_takes_patches_that_are_thin_or_odd(patch):
    task = parse_task(task_text(f"{DATA}patch = {list(patch)}", 'kind = "unet"'), "task")
    assert build_model(task, Site())(torch.zeros(1, 1, *patch)).shape == (1, 3, *patch)


def test_volumes_are_classified_by_a_cnn(trained, tmp_path):
    os.symlink(trained[1] / "imagesTr", tmp_path / "scan")
    os.symlink(trained[1] / "labelsTr", tmp_path / "mask")
    data = 'kind = "image"\nsize = [8, 8, 4]\nchannels = 1\nclasses = ["scan", "mask"]'
    task = parse_task(task_text(data + '\naugment = ["flip"]', 'kind = "cnn"\nnorm = "batch"'), "t")
    batch = open_examples(task, tmp_path, Site()).batch(np.arange(6), np.random.default_rng(0))
    assert build_model(task, Site())(batch.inputs).shape == (6, 2)


@pytest.mark.parametrize(
    ("data", "model", "complaint"),
    [
        (DATA + "patch = [9, 9]", UNET, "halves the patch too often"),
        (DATA + "patch = [8, 8]\nspacing = [1, 1, 1]", UNET, "needs 2 numbers"),
        (DATA + "patch = [8, 8]\nbackground = [2]", UNET, "two meanings"),
        (DATA.replace("0, 200", "40, 4") + "patch = [8, 8]", UNET, "is not .lowest, highest"),
        (DATA.replace("bright", "Background") + "patch = [8, 8]", UNET, "lists the background"),
        ('kind = "image"\nsize = [8, 8]', UNET, 'data.kind = "segmentation"'),
        ('kind = "image"\nsize = [8, 8, 8]', 'kind = "mobilenet"', "has three sides"),
        ('kind = "image"\nsize = [8, 8, 8]\naugment = ["shift"]', 'kind = "cnn"', "only flip"),
    ],
)
def test_settings_that_cannot_work_are_refused(data, model, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse_task(task_text(data, model), "task")
