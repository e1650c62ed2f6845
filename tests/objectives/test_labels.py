import csv
import json
import tomllib

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import log_loss, roc_auc_score

from peerd.objectives.choose import objective_for
from peerd.study.scores import pooled_scores, score_terms
from peerd.task.parse import parse_task
from tests.support.commands import no_node_of_this_machine, peerd
from tests.support.findings import LABELS, findings_task, write_findings
from tests.support.refusals import refusal
from tests.support.trained_homes import trained_home

__all__ = ["no_node_of_this_machine"]
pytestmark = pytest.mark.usefixtures("no_node_of_this_machine")


def check(task, data, code=0):
    (data.parent / "task.toml").write_text(task)
    command = ("data", "check", "--task", data.parent / "task.toml", "--data", data, "--json")
    result = peerd(*command, code=code)
    return result.stderr if code else json.loads(result.stdout)


def test_scores_leave_out_unknown_labels_and_agree_with_scikit_learn(tmp_path):
    write_findings(train := tmp_path / "train.csv")
    labels = write_findings(test := tmp_path / "test.csv", 1)
    home = ("--home", trained_home(tmp_path / "home", findings_task(), train).path)
    figures = json.loads(peerd("evaluate", "--data", test, "--json", *home).stdout)
    rows = list(csv.DictReader(peerd("predict", "--data", test, *home).stdout.splitlines()))
    chances = np.array([[float(row["p_rare"]), float(row["p_common"])] for row in rows])
    known = labels >= 0
    areas = [
        roc_auc_score(y[k], p[k]) for y, p, k in zip(labels.T, chances.T, known.T, strict=True)
    ]
    assert min(areas) > 0.85
    assert [entry["auroc"] for entry in figures["labels"]] == pytest.approx(areas, abs=1e-3)
    assert [entry["known"] for entry in figures["labels"]] == [300, 225]
    assert figures["loss"] == pytest.approx(log_loss(labels[known], chances[known]), rel=1e-4)
    assert figures["accuracy"] == pytest.approx(((chances > 0.5) == labels)[known].mean())
    assert {row["prediction"] for row in rows} == {"", "rare", "common", "rare|common"}
    assert "\ncommon " in peerd("evaluate", "--data", test, *home).stdout


def test_any_spelling_reads_alike_and_only_a_row_with_no_label_is_skipped(tmp_path):
    (data := tmp_path / "rows.csv").write_text("a,b,rare,common\n1,2,1,\n2,3,0,1\n3,4,,0\n4,5,,\n")
    clean = check(findings_task(), data)
    assert (clean["samples"], clean["skipped"]) == (3, 1)
    assert clean["class_counts"] == clean["missing"] == {"rare": 1, "common": 1}
    data.write_text("a,b,Common,rare\n1,2,NA,Yes\n2,3,1.0,FALSE\n3,4,absent,-1\n4,5,unknown,?\n")
    assert 'line 4, column "rare": "-1" is neither a yes nor a no' in check(
        findings_task(), data, 1
    )
    marked = findings_task(data=f"{LABELS}\nmissing = [-1]")
    assert check(marked, data)["fingerprint"] == clean["fingerprint"]


@pytest.mark.parametrize("options", [(), ("--label", "edema", "--label", "effusion")])
def test_a_list_of_images_is_drafted_with_its_mark_for_uncertain(tmp_path, options):
    lines = ["file,edema,effusion"]
    for number in range(12):
        Image.new("L", (8, 8), number * 20).save(tmp_path / f"{number}.png")
        lines.append(
            f"{number}.png,{['1.0', '0.0', '-1.0'][number % 3]},{['', 1, 0, 0][number % 4]}"
        )
    (sheet := tmp_path / "labels.csv").write_text("\n".join(lines))
    task = peerd("task", "new", "labels", "--from", sheet, *options).stdout
    assert tomllib.loads(task)["data"]["labels"] == ["edema", "effusion"]
    found = check(task, sheet)
    assert (found["samples"], found["missing"]) == (11, {"edema": 3, "effusion": 2})


def test_a_pooled_label_with_few_of_one_answer_shows_no_count_of_it():
    task = parse_task(findings_task(training="[study]\nevaluate = true", top=""), "task")
    objective = objective_for(task)
    sums, outputs = objective.sums(detailed=True), torch.linspace(-2, 2, 80).reshape(40, 2)
    targets = (outputs > torch.tensor([1.8, 0])).float()
    objective.score(sums, outputs, targets, 40)
    objective.add_details(sums, outputs, targets)
    scores = pooled_scores(task, score_terms(objective, sums))
    rare, common = scores["labels"]
    assert (rare["positives"], rare["auroc"], rare["thresholds"]) == (None, None, [])
    assert (common["positives"], common["known"], common["auroc"]) == (20, 40, scores["auroc"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"common"]', '"common"]\nlabel = "y"', "data.label has no effect beside labels"),
        ('"common"]', '"Rare"]', "a repeated name"),
        ('"rare", "common"', "", "must name 1 to 1,000 columns"),
        ('"common"]', '"a"]', 'uses the column "a" a second time'),
        ('"mlp"\nhidden = [8]', '"linear"', "fits one outcome"),
    ],
)
def test_refusals(old, new, said):
    assert said in refusal(findings_task().replace(old, new))
