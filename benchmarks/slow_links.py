"""Real daemons behind slow lines, beside plain TCP on the same lines. Needs root.

    python -m benchmarks.slow_links --mbit 30,30,30 --train-seconds 0 --same-start
    python -m benchmarks.slow_links --mbit 100,100,100,100,100,10 --params 4000000 --train-seconds 0
    python -m benchmarks.slow_links --rounds 8 --aggregation "bits = 8" --aggregation "rank = 16" \
        --aggregation "overlap = true"

Each site is a network namespace with no route out. The baseline moves the bytes of an even 32-bit
all-reduce between all sites at once. The result is one line of JSON.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from benchmarks.slow_link_site import SIDE
from tests.support.netns import PUBLIC, Host
from tests.support.netns_swarm import SpreadSwarm

SERVER_MBIT = 1000
LANES_OFF = {"auto": [], "tls": ["webrtc"], "webrtc": ["direct"], "relay": ["direct", "webrtc"]}
PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
FINAL_ROUNDS = 2  # with overlap, the last waits for the one before it and then for itself


def lay_lines(stack: ExitStack, mbit: list[float], rtt_ms: float, loss: float) -> list[Host]:
    middle, *hosts = (stack.enter_context(closing(Host())) for _ in range(len(mbit) + 1))
    numbers = map(str, [rtt_ms / 2000, loss, *(rate * 1e6 / 8 for rate in mbit)])
    router = middle.spawn(sys.executable, "-m", "benchmarks.access_lines", *numbers, **PIPES)
    if not router.stdout.readline():
        sys.exit("The TUN devices could not be made.")
    for index, host in enumerate(hosts):
        middle.ip(f"link set site{index} netns {host.pid}")
        host.ip(f"link set site{index} txqueuelen 5000")
        host.configure(f"site{index}", f"{PUBLIC}.{index + 1}")
    return hosts


def at_every_site(hosts: list[Host], role: str, arguments: list[Any], limit: float) -> list[Any]:
    command = sys.executable, "-m", "benchmarks.slow_link_site", role
    processes = [
        host.spawn(*command, json.dumps(own), **PIPES)
        for host, own in zip(hosts, arguments, strict=True)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return [json.loads(process.communicate(timeout=limit)[0]) for process in processes]


def idle_share(script: dict[str, Any]) -> float:
    steady = slice(None, -FINAL_ROUNDS if len(script["idle"]) > FINAL_ROUNDS + 1 else None)
    idle, trained = (sum(script[key][steady]) for key in ("idle", "trained"))
    return round(float(idle / (idle + trained)), 4)


def measure(options: argparse.Namespace, stack: ExitStack) -> dict[str, Any]:
    mbit = [float(rate) for rate in options.mbit.split(",")]
    *hosts, server = lay_lines(stack, [*mbit, SERVER_MBIT], options.rtt_ms, options.loss)
    sites = {f"site{index}": host for index, host in enumerate(hosts)}
    size = 2 * 4 * options.params // len(hosts)
    flows = [(h.address, [o.address for o in hosts if o is not h], size) for h in hosts]
    tcp = max(at_every_site(hosts, "tcp", flows, options.limit))

    folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
    folder.mkdir(exist_ok=not options.keep)
    task = 'name = "slow"\nmodel = { kind = "external" }\n'
    task += "\n".join([f"training = {{ rounds = {options.rounds} }}", "[aggregation]"])
    swarm = stack.enter_context(
        SpreadSwarm(folder, "\n".join([task, *options.aggregation]), server, sites)
    )
    for name in sites:
        with swarm.home(name).config.open("a") as config:
            print(
                "\n[network]",
                *(f"{k} = false" for k in LANES_OFF[options.lane]),
                sep="\n",
                file=config,
            )
    swarm.serve("--relay")
    swarm.start()
    swarm.wait(lambda: all(len(swarm.links(name)) == len(sites) - 1 for name in sites))
    training = options.params, options.train_seconds, options.same_start
    homes = [(str(swarm.home(name).path), *training) for name in sites]
    scripts = at_every_site(hosts, "script", homes, options.limit)

    statuses = swarm.wait_finished()
    rounds = [[row for row in swarm.rounds(name) if row["round"]] for name in sites]
    waits = [max(each) for each in zip(*(script["idle"] for script in scripts), strict=False)]
    attach = max(s["attached"] for s in scripts) - max(s["called"] for s in scripts)
    return {
        "mbit": mbit,
        "lanes": sorted({p["lane"] for s in statuses.values() for p in s["peers"] if p["lane"]}),
        "plain_tcp_seconds": round(tcp, 2),
        "attach_seconds": round(attach, 2),
        "average_seconds": [round(wait, 2) for wait in waits],
        "times_plain_tcp": round(statistics.median(waits) / tcp, 3),
        "idle_share": [idle_share(script) for script in scripts],
        "median_bytes_sent": [statistics.median(r["bytes_sent"] for r in own) for own in rounds],
        "measured_mbit": [s["rate"] and round(s["rate"] * 8 / 1e6, 1) for s in statuses.values()],
        "attempts_failed": sum(status["attempts_failed"] for status in statuses.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mbit", default="30,30,30", help="each site's rate, up and down")
    parser.add_argument("--rtt-ms", type=float, default=50)
    parser.add_argument("--loss", type=float, default=0, help="the share lost each way")
    parser.add_argument("--params", type=int, default=10_000_000, help="in whole millions")
    parser.add_argument("--train-seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lane", choices=list(LANES_OFF), default="auto")
    parser.add_argument("--aggregation", action="append", default=[], help="a line of that table")
    parser.add_argument("--same-start", action="store_true", help="all attach equal weights")
    parser.add_argument("--limit", type=float, default=900, help="seconds for each part")
    parser.add_argument("--keep", type=Path, help="a new folder for the homes and logs")
    options = parser.parse_args()
    if options.params <= 0 or options.params % SIDE**2:
        parser.error("--params must be a whole number of millions")
    with ExitStack() as stack:
        print(json.dumps(measure(options, stack)))


if __name__ == "__main__":
    main()
