"""`peerd bench` from this checkout and from another, in alternating pairs. Needs root.

    python -m benchmarks.against_checkout FOLDER --lane webrtc --mtu 1500

Each run has its own network namespace, whose loopback device has the given MTU.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.compare import PRIVATE_NETWORK, run


def bench(checkout: Path, options: argparse.Namespace) -> dict[str, Any]:
    with_mtu = ["sh", "-c", f'ip link set lo mtu {options.mtu} && exec "$@"', "sh"]
    there = ["env", f"--chdir={checkout}", f"PYTHONPATH={checkout}", sys.executable]
    command = [*PRIVATE_NETWORK, *with_mtu, *there, "-m", "peerd", "bench", "--json"]
    return run([*command, "--lane", options.lane], options.peers, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the other checkout")
    parser.add_argument("--lane", default="webrtc")
    parser.add_argument("--mtu", type=int, default=65536)
    parser.add_argument("--peers", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    if not (options.folder / "peerd").is_dir():
        parser.error(f"{options.folder} is not a checkout of peerd")
    checkouts = Path(__file__).resolve().parents[1], options.folder.resolve()
    pairs = [[bench(each, options) for each in checkouts] for _ in range(options.pairs)]
    seconds = [[side["seconds_per_round"] for side in pair] for pair in pairs]
    ratio = round(statistics.median(ours / theirs for ours, theirs in seconds), 3)
    print(json.dumps({"ratio": ratio, "seconds": seconds, "last": pairs[-1]}))


if __name__ == "__main__":
    main()
