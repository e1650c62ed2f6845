"""`peerd bench` beside hivemind and Flower, one after the other in one run. Needs root.

    python -m benchmarks.compare SCRIPTS HIVEMIND_PYTHON FLOWER_PYTHON [CASE...]

SCRIPTS holds bench_hivemind.py and bench_flower.py. Each system has its own environment, and each
run its own network namespace.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

PARAMS = 10_000_000
PRIVATE_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# peers, peerd's lane, and what it is compared with
CASES = {
    "tls-8": (8, "tls", ["hivemind", "flower-in-process"]),
    "tls-3": (3, "tls", ["hivemind"]),
    "webrtc-3": (3, "webrtc", ["flower-deployed"]),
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
        "hivemind": ([hivemind, Path(scripts, "bench_hivemind.py")], 6),
        "flower-in-process": ([*secagg, "inproc"], 4),
        "flower-deployed": ([*secagg, "deploy", "--plain-warmup"], 3),
    }
    for case in cases or CASES:
        peers, lane, rivals = CASES[case]
        bench = [sys.executable, "-m", "peerd", "bench", "--json", "--lane", lane]
        ours = run([*PRIVATE_NETWORK, *bench], peers, 6)
        print(json.dumps({"case": case, "system": "peerd", **ours}), flush=True)
        for name in rivals:
            command, rounds = others[name]
            theirs = run(command, peers, rounds)
            ratio = round(ours["seconds_per_round"] / theirs["seconds_per_round"], 3)
            print(json.dumps({"case": case, "system": name, "ratio": ratio, **theirs}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
