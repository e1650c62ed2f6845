"""How fast `peerd status` answers while rounds run, and how much memory an idle daemon holds.

The swarm is the demo's: four daemons and four PyTorch workers on this machine. Each status is a
new process, timed from its start to its exit.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from peerd.cli.demo.run import TASK, deal
from peerd.local.swarm import LocalSwarm

SAMPLES = 30
SETTLE_SECONDS = 5.0
PEERD = Path(sys.executable).with_name("peerd")


def time_status(swarm: LocalSwarm, name: str) -> tuple[float, str]:
    started = time.perf_counter()
    output = subprocess.check_output([PEERD, "status", "--home", swarm.home(name).path], text=True)
    return time.perf_counter() - started, output.split()[1]


def spread(seconds: list[float]) -> dict[str, float]:
    return {
        "samples": len(seconds),
        "median": round(statistics.median(seconds), 3),
        "max": round(max(seconds), 3),
    }


def idle_footprint(swarm: LocalSwarm, name: str) -> dict[str, float]:
    daemon = psutil.Process(swarm.process(name).pid)
    time.sleep(SETTLE_SECONDS)
    return {
        "daemon_cpu_percent": daemon.cpu_percent(SETTLE_SECONDS),
        "daemon_rss_mb": round(daemon.memory_info().rss / 1e6, 1),
        "worker_rss_mb": round(sum(c.memory_info().rss for c in daemon.children(True)) / 1e6, 1),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sites, _ = deal(Path(folder))
        with LocalSwarm(Path(folder), TASK.read_text(), sites) as swarm:
            name = swarm.names[0]
            swarm.start(name)
            swarm.wait(lambda: (swarm.status(name) or {}).get("state") == "waiting_for_peers")
            alone = idle_footprint(swarm, name)
            swarm.start()
            swarm.wait(lambda: (swarm.status(name) or {}).get("round"))
            busy = []
            while (timed := time_status(swarm, name))[1] != "finished":
                busy.append(timed[0])
            swarm.wait_finished()
            finished = idle_footprint(swarm, name)
            quiet = [time_status(swarm, name)[0] for _ in range(SAMPLES)]
    report = {
        "status_seconds_during_rounds": spread(busy),
        "status_seconds_idle": spread(quiet),
        "idle_waiting_for_peers": alone,
        "idle_finished": finished,
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
