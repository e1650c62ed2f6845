"""Several labels, balanced weights and local tensors on real daemons, with overlap and low rank."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from peerd.local.swarm import LocalSwarm
from peerd.store import checkpoints
from peerd.store.figures import has_all_figures
from peerd.task.parse import parse_task
from tests.support.commands import peerd
from tests.support.findings import findings_task, write_findings

TRAINING = """class_weights = "balanced"
[aggregation]
overlap = true
rank = 2
[study]
describe = true
evaluate = true"""


def test_sites_pool_their_counts_and_scores_and_keep_their_own_norms(tmp_path):
    text = findings_task('norm = "batch"\nlocal = ["BatchNorm*"]', TRAINING, top="")
    sites, tests = (
        {name: tmp_path / f"{name}{end}.csv" for name in "abc"} for end in ("", "-test")
    )
    trained, held_out = (
        np.concatenate(
            [write_findings(files[n], seed + at, shift=at) for at, n in enumerate("abc")]
        )
        for files, seed in ((sites, 0), (tests, 3))
    )
    with LocalSwarm(tmp_path / "swarm", text, sites, validation=tests) as swarm:
        swarm.start()
        swarm.wait_finished()
        homes = {name: swarm.home(name) for name in sites}
        swarm.wait(lambda: has_all_figures(homes["a"], 1, swarm.task.study, 3))

    stored = {name: checkpoints.current_model(home) for name, home in homes.items()}
    assert not [name for name in load_file(stored["a"].weights) if name.startswith("2.")]
    means = [load_file(each.local)["local/2.running_mean"] for each in stored.values()]
    assert np.abs(means[0] - means[2]).max() > 0.2
    counts = (trained[:, :, None] == (0, 1)).sum(axis=0).ravel().tolist()
    assert stored["b"].statistics[6:] == counts
    assert checkpoints.standing_statistics(homes["a"], swarm.task) == stored["a"].statistics
    unweighted = parse_task(text.replace('class_weights = "balanced"', ""), "next")
    assert checkpoints.standing_statistics(homes["a"], unweighted) == stored["a"].statistics[:6]

    report = json.loads(peerd("report", "--home", homes["a"].path, "--json").stdout)
    assert report["cohort"]["columns"]["common"]["missing"] == 450
    rare, common = report["scores"]["labels"]
    assert (rare["positives"], common["known"]) == (held_out[:, 0].sum(), 675)
    assert min(rare["auroc"], common["auroc"]) > 0.9
    own = [
        json.loads(peerd("evaluate", "--home", homes[n].path, "--data", tests[n], "--json").stdout)
        for n in sites
    ]
    assert report["scores"]["loss"] == pytest.approx(np.mean([each["loss"] for each in own]))
    assert "Each label in round" in peerd("report", "--home", homes["a"].path).stdout
