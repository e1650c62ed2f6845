"""The built-in trainer against a bare PyTorch loop on one core, and the time that rounds add.

    python -m benchmarks.trainer_speed [--rounds 4] [--task FILE] [--text FILE]

The two loops take short turns, so that both meet the same machine. Then real daemons run
the task, alone and as three sites. A round's added time is its whole length, from commit to commit,
less the slowest site's training: evaluation, files, the secure exchange and the store.
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch.nn import functional

from peerd.data.examples import Site
from peerd.local.swarm import LocalSwarm
from peerd.models.build import build_model
from peerd.task.parse import parse_task
from peerd.task.schema import Task
from peerd.training.team import Team
from peerd.training.trainer import Trainer

SHARED = Path(__file__).resolve().parents[2] / "shared"
TURNS, STEPS_PER_TURN = 11, 10  # the first turn is a warm-up


def bare_loop(task: Task, text: bytes) -> Callable[[], int]:
    """The least that trains the same model in the same way, with torch's fastest AdamW."""
    model, training, length = build_model(task, Site()), task.training, task.data.context_length
    tokens = torch.from_numpy(np.frombuffer(text, np.uint8).astype(np.int64))
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim >= 2) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, training.weight_decay), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, training.learning_rate, training.betas, fused=True)

    def one_round() -> int:
        for _ in range(training.round_steps):
            starts = torch.randint(len(tokens) - length - 1, (training.batch_size, 1))
            windows = tokens[starts + torch.arange(length + 1)]
            logits = model(windows[:, :-1])
            functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        return training.round_steps * training.batch_size * length

    return one_round


def built_in(task: Task, data: Path) -> Callable[[], int]:
    trainer = Trainer(task, Site(), data, "site", Team(torch.device("cpu")))
    bases = iter(range(task.training.rounds))

    def one_round() -> int:
        for _ in trainer.train_round(next(bases)):
            pass
        return int(trainer.work.sums["counted"])

    return one_round


def compare_loops(task: Task, data: Path) -> dict[str, float]:
    task = replace(task, training=replace(task.training, rounds=TURNS, round_steps=STEPS_PER_TURN))
    loops = {"bare": bare_loop(task, data.read_bytes()), "built_in": built_in(task, data)}
    speeds: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(TURNS):
        for name, one_round in loops.items():
            began = time.perf_counter()
            speeds[name].append(one_round() / (time.perf_counter() - began))
    bare, ours = (statistics.median(speeds[name][1:]) for name in loops)
    return {
        "bare_tokens_per_second": bare,
        "built_in_tokens_per_second": ours,
        "ratio": ours / bare,
    }


def time_rounds(folder: Path, task_text: str, sites: dict[str, Path]) -> dict[str, float]:
    """The first round, which includes start-up, is left out."""
    with LocalSwarm(folder, task_text, sites) as swarm:
        swarm.start()
        swarm.wait_finished(600)
        logs = [swarm.rounds(name) for name in sites]
    whole = logs[0][-1]["time"] - logs[0][0]["time"]
    later = list(zip(*logs, strict=True))[1:]
    training = sum(max(report["metrics"]["seconds"] for report in reports) for reports in later)
    speeds = [reports[0]["metrics"]["tokens_per_second"] for reports in later]
    return {
        "seconds_per_round": whole / len(later),
        "added_by_rounds": whole / training - 1,
        "worker_tokens_per_second": statistics.median(speeds),
    }


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--task", type=Path, default=SHARED / "tasks/shakespeare.toml")
    parser.add_argument("--text", type=Path, default=SHARED / "data/text/shakespeare.txt")
    options = parser.parse_args()
    torch.set_num_threads(1)
    text = options.text.read_bytes()
    third = len(text) * 9 // 30
    task_text = re.sub(r"(?m)^rounds = \d+", f"rounds = {options.rounds}", options.task.read_text())
    alone = task_text.replace('"decentralized"', '"local"').partition("[aggregation]")[0]
    with tempfile.TemporaryDirectory() as name:
        folder, sites = Path(name), {}
        for index, site in enumerate("abc"):
            sites[site] = folder / f"{site}.txt"
            sites[site].write_bytes(text[index * third : (index + 1) * third])
        with one_core():
            results = {
                "loops": compare_loops(parse_task(task_text, "the task"), sites["a"]),
                "one_site_on_one_core": time_rounds(folder / "one", alone, {"a": sites["a"]}),
            }
        results["three_sites"] = time_rounds(folder / "three", task_text, sites)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
