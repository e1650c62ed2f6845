"""Five real nodes train while their daemons, workers and server are killed and frozen.

    python -m benchmarks.chaos [SEED] [--slow-links]

A killed daemon or server is started again 1 to 3 s later, as a service manager would, and a frozen
process goes on after 2 to 12 s. Workers are left to their daemons. With --slow-links the task has
8 bits, rank 4 and overlap.
"""

import argparse
import json
import os
import random
import signal
import statistics
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

from peerd.local.swarm import LocalSwarm

ROUNDS = 200
TASK = f"""
name = "chaos"
data = {{ kind = "table", label = "y", classes = [0, 1], numeric = ["a", "b"] }}
model = {{ kind = "mlp" }}
training = {{ rounds = {ROUNDS}, round_seconds = 0.5 }}
[aggregation]
min_peers = 3
"""
SLOW_LINKS = "bits = 8\nrank = 4\noverlap = true\n"


def write_table(path: Path, rng: random.Random) -> Path:
    points = [(rng.gauss(0, 1), rng.gauss(0, 1)) for _ in range(500)]
    path.write_text("a,b,y\n" + "".join(f"{a},{b},{int(a * b > 0)}\n" for a, b in points))
    return path


class Chaos:
    def __init__(self, swarm: LocalSwarm, rng: random.Random) -> None:
        self.swarm, self.rng = swarm, rng
        self.faults: list[tuple[float, str]] = []
        self.repairs: dict[str, tuple[float, partial[None]]] = {}

    def strike(self) -> None:
        swarm, rng = self.swarm, self.rng
        name = rng.choice(swarm.names)
        kind = rng.choices(["daemon", "worker", "server"], [5, 3, 2])[0]
        target = "server" if kind == "server" else f"{kind} {name}"
        if target in self.repairs or (kind == "worker" and f"daemon {name}" in self.repairs):
            return
        if kind == "worker":
            pid, start = (swarm.status(name) or {}).get("worker_pid"), partial(time.sleep, 0)
        elif kind == "daemon":
            pid, start = swarm.process(name).pid, partial(swarm.start, name, wait=False)
        else:
            assert swarm.signaling_process
            pid, start = swarm.signaling_process.pid, partial(swarm.start_signaling)
        if pid is None:
            return
        number = rng.choice([signal.SIGKILL, signal.SIGSTOP])
        os.kill(pid, number)
        self.faults.append((time.time(), f"{number.name} {kind}"))
        if number == signal.SIGKILL:
            self.repairs[target] = time.time() + rng.uniform(1, 3), start
        else:
            thaw = partial(os.kill, pid, signal.SIGCONT)
            self.repairs[target] = time.time() + rng.uniform(2, 12), thaw

    def repair_for(self, seconds: float) -> None:
        end = time.time() + seconds
        while time.time() < end:
            for target, (due, repair) in list(self.repairs.items()):
                if time.time() >= due:
                    del self.repairs[target]
                    with suppress(ProcessLookupError):
                        repair()
            time.sleep(0.1)


def first_commits(swarm: LocalSwarm) -> list[float]:
    """When each round was first committed anywhere."""
    times = defaultdict(list)
    for name in swarm.names:
        for line in swarm.home(name).round_log.read_text().splitlines():
            with suppress(ValueError):
                report = json.loads(line)
                times[report["round"]].append(report["time"])
    return sorted(map(min, times.values()))


def main(seed: int = 0, slow_links: bool = False) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = {site: write_table(folder / f"{site}.csv", rng) for site in "abcde"}
        with LocalSwarm(folder, TASK + SLOW_LINKS * slow_links, sites) as swarm:
            swarm.start()
            swarm.wait(lambda: all(swarm.home(site).round_log.exists() for site in sites))
            chaos, began = Chaos(swarm, rng), time.time()
            while len(first_commits(swarm)) < ROUNDS:
                struck = len(chaos.faults)
                chaos.strike()
                chaos.repair_for(rng.uniform(2, 4) if len(chaos.faults) > struck else 0.1)
                if time.time() - began > 1800:
                    swarm.wait(lambda: False, 0)  # fails, with every node's state and log
            while chaos.repairs:
                chaos.repair_for(0.5)
            statuses, commits = swarm.wait_finished(), first_commits(swarm)
            losses = [swarm.rounds(site)[-1]["metrics"].get("validation_loss") for site in sites]
    delays = defaultdict(list)
    for moment, kind in chaos.faults:
        if moment < commits[-1]:
            delay = commits[bisect_right(commits, moment)] - moment
            for key in (kind, kind.split()[0], "all"):
                delays[key].append(delay)
    summary = {
        kind: {"count": len(d), "median": round(statistics.median(d), 2), "max": round(max(d), 2)}
        for kind, d in sorted(delays.items())
    }
    result = {
        "nodes_finished": len(statuses),
        "digests": len({status["model_digest"] for status in statuses.values()}),
        "final_validation_losses": losses,
        "seconds": round(commits[-1] - began),
        "seconds_to_next_commit": summary,
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--slow-links", action="store_true")
    main(**vars(parser.parse_args()))
