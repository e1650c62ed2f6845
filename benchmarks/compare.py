"""`peerd bench` beside hivemind and Flower, one after the other in one run. Needs root.

    python -m benchmarks.compare SCRIPTS HIVEMIND_PYTHON FLOWER_PYTHON [CASE...]

SCRIPTS holds bench_hivemind.py and bench_flower.py. Each system has its own environment, and each
run its own network namespace.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

PARAMS = 10_000_000
PRIVATE_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# peers, peerd's lane, and how often it is run against each other system
CASES = {
    "tls-8": (8, "tls", {"hivemind": 5}),
    "tls-8-flower": (8, "tls", {"flower-in-process": 1}),
    "tls-3": (3, "tls", {"hivemind": 3}),
    "webrtc-3": (3, "webrtc", {"flower-deployed": 1}),
}


def run(command: list[Any], peers: int, rounds: int) -> dict[str, Any]:
    sizes = ["--peers", peers, "--params", PARAMS, "--rounds", rounds]
    output = subprocess.run(list(map(str, command + sizes)), capture_output=True, text=True)
    if output.returncode:
        sys.exit(output.stderr[-3000:])
    result = json.loads(output.stdout.splitlines()[-1])
    keys = ("seconds_per_round", "round_seconds", "wire_bytes_per_round", "max_abs_error")
    return {key: result[key] for key in keys}


def main(scripts: str, hivemind: str, flower: str, *cases: str) -> None:
    secagg = [flower, Path(scripts, "bench_flower.py"), "--protocol", "secagg", "--runtime"]
    others = {
        "hivemind": ([hivemind, Path(scripts, "bench_hivemind.py")], 5),
        "flower-in-process": ([*secagg, "inproc"], 3),
        "flower-deployed": ([*secagg, "deploy", "--plain-warmup"], 3),
    }
    for case in cases or CASES:
        peers, lane, rivals = CASES[case]
        bench = [sys.executable, "-m", "peerd", "bench", "--json", "--lane", lane]
        for name, turns in rivals.items():
            command, rounds = others[name]
            # Taking turns evens out a machine whose speed drifts.
            pairs = [
                (run([*PRIVATE_NETWORK, *bench], peers, rounds), run(command, peers, rounds))
                for _ in range(turns)
            ]
            seconds = [[side["seconds_per_round"] for side in pair] for pair in pairs]
            ratio = round(statistics.median(ours / theirs for ours, theirs in seconds), 3)
            result = {"case": case, "against": name, "ratio": ratio, "seconds": seconds}
            print(json.dumps({**result, "last": pairs[-1]}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
