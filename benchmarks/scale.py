"""Whole daemons, disk included, with many peers or a large model.

python -m benchmarks.scale 3 124000000
python -m benchmarks.scale 32 1000000
python -m benchmarks.scale 3 124000000 --slow-links
python -m benchmarks.scale 3 124000000 --bits 16 --outer

With --slow-links the model is one matrix of 1,000 columns, sent at 8 bits and rank 16. --outer adds
the outer optimizer. The error is given only for the plain mean, which these options do not make.
"""

import argparse
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from peerd.local.swarm import LocalSwarm
from tests.support.standin import Standin, task_text

ROUNDS = 3
SLOW_LINKS = {"bits": 8, "rank": 16, "overlap": True}


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main(peers: int, size: int, slow_links: bool, bits: int | None, outer: bool) -> None:
    settings = {**(SLOW_LINKS if slow_links else {}), **({"bits": bits} if bits else {})}
    settings |= {"outer": {}} if outer else {}
    task = task_text(ROUNDS, peers, straggler_seconds=600.0, **settings)
    first = {"w": np.zeros((size // 1000, 1000) if slow_links else size, np.float32)}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sites = dict.fromkeys(f"site-{index}" for index in range(peers))
        swarm = stack.enter_context(LocalSwarm(folder, task, sites))
        swarm.start()
        trainers = [
            stack.enter_context(Standin(swarm.home(name), first=first, step=float(index)))
            for index, name in enumerate(sites)
        ]
        statuses = swarm.wait_finished(1200)
        swarm.wait(lambda: trainers[0].orders[-1].finished)
        trainers[0].stop()
        result = {
            "peers": peers,
            "params": size,
            "round_seconds": [round(report["seconds"], 2) for report in swarm.rounds("site-0")],
            "attempts_failed": sum(status["attempts_failed"] for status in statuses.values()),
            "max_abs_error": float(
                np.abs(trainers[0].weights["w"] - ROUNDS * (peers - 1) / 2).max()
            ),
            "daemon_peak_mb": round(max(peak_mb(swarm.process(name).pid) for name in sites)),
            "model_mb": round(4 * size / 1e6),
        }
    if settings:
        del result["max_abs_error"]
    print(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=int)
    parser.add_argument("size", type=int)
    parser.add_argument("--slow-links", action="store_true")
    parser.add_argument("--bits", type=int)
    parser.add_argument("--outer", action="store_true")
    main(**vars(parser.parse_args()))
