"""Memory, descriptors and disk of three real nodes over 1,000 rounds.

python -m benchmarks.soak
"""

import json
import random
import statistics
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.chaos import write_table
from peerd.local.swarm import LocalSwarm

ROUNDS = 1000
WINDOWS = {"early": range(100, 250), "late": range(850, ROUNDS - 5)}
TASK = f"""
name = "soak"
data = {{ kind = "table", label = "y", classes = [0, 1], numeric = ["a", "b"] }}
model = {{ kind = "mlp", hidden = [256, 256] }}
training = {{ rounds = {ROUNDS}, round_steps = 2 }}
"""


def sample(swarm: LocalSwarm, name: str, worker_pid: int) -> dict[str, float]:
    home = swarm.home(name)
    files = [path for path in home.path.rglob("*") if path not in (home.round_log, home.audit)]
    sizes = {"disk_mb": sum(path.stat().st_size for path in files) / 1e6}
    for kind, pid in (("daemon", swarm.process(name).pid), ("worker", worker_pid)):
        process = psutil.Process(pid)
        sizes[f"{kind}_mb"] = process.memory_info().rss / 1e6
        sizes[f"{kind}_descriptors"] = process.num_fds()
    return sizes


def main() -> None:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def observe() -> bool:
        status = swarm.status("a") or {"round": 0}
        for window, rounds in WINDOWS.items():
            if status["round"] in rounds:
                with suppress(FileNotFoundError):  # a round was pruned as we counted
                    for measure, value in sample(swarm, "a", status["worker_pid"]).items():
                        samples[measure][window].append(value)
        return bool(status["round"] == ROUNDS)

    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), random.Random(0)
        sites = {site: write_table(folder / f"{site}.csv", rng) for site in "abc"}
        with LocalSwarm(folder, TASK, sites) as swarm:
            swarm.start()
            swarm.wait(observe, 1800)
            swarm.wait_finished()
    for measure, windows in samples.items():
        early, late = (statistics.median(windows[window]) for window in WINDOWS)
        change = f"{late / early - 1:+.1%}"
        print(json.dumps({"measure": measure, "early": early, "late": late, "change": change}))


if __name__ == "__main__":
    main()
