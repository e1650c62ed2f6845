"""Feed damaged input to the wire, signaling, invitation and task parsers. Fails on a crash, on an
input that takes a second of CPU, or if a parser asks for a gigabyte.

python -m benchmarks.fuzz --inputs 1000000
"""

import argparse
import json
import resource
import signal
import time
from collections import Counter

import psutil

from tests.support.fuzzing import outcomes, targets

MAX_SECONDS = 1.0
SPARE_ADDRESS_BYTES = 1 << 30
SHARES = {"round message": 8, "task": 2, "invitation": 3}  # the others have one each


def hang(*_: object) -> None:
    raise TimeoutError(f"an input took {MAX_SECONDS} s")


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    parsers, counts, slowest, before = targets(), {}, 0.0, peak_megabytes()
    limit = psutil.Process().memory_info().vms + SPARE_ADDRESS_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, hang)
    shares = {name: SHARES.get(name, 1) for name in parsers}
    for name, target in parsers.items():
        counts[name], began = Counter(), time.thread_time()
        count = -(-options.inputs * shares[name] // sum(shares.values()))
        for outcome in outcomes(target, count, options.seed):
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
            counts[name][outcome] += 1
            now = time.thread_time()
            slowest, began = max(slowest, now - began), now
    signal.setitimer(signal.ITIMER_PROF, 0)
    result = {
        "inputs": sum(counter.total() for counter in counts.values()),
        "slowest_seconds": round(slowest, 3),
        "peak_megabytes": {"before": before, "after": peak_megabytes()},
        "parsers": counts,
    }
    print(json.dumps(result))
    raise SystemExit(slowest >= MAX_SECONDS)


if __name__ == "__main__":
    main()
