"""What 8 bits, rank 16 and overlap cost in quality and save in bytes, beside whole updates.

    python -m benchmarks.compression [--shared ../shared] [--only whole|compressed] [CASE ...]

Three real daemons train in secure mode, once with whole updates and once with the three settings.
Bytes are the sum of `bytes_sent` in `/v1/rounds`, over all sites and rounds.

- mnist: the mnist template's 8 rounds, scored on the test digits.
- shakespeare: gpt-micro for 40 rounds on thirds of the first 90% of Tiny Shakespeare, which Andrej
  Karpathy compiled, scored on the last 10%. Its two task files may differ in more than the three
  settings, such as in the outer optimizer.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import accuracy_cases
from benchmarks.case_names import parse_with_cases
from benchmarks.language import RUN_SECONDS, thirds
from peerd.inference.loading import load_trained
from peerd.local.swarm import LocalSwarm
from tests.support.real_tables import Case

SLOW_LINKS = "bits = 8\nrank = 16\noverlap = true\n"


def with_aggregation(case: Case, lines: str) -> Case:
    task = case.task.replace("\n[aggregation]\n", f"\n[aggregation]\n{lines}")
    return Case(task, case.sites, case.held_out)


def shakespeare(shared: Path, folder: Path, compressed: bool) -> Case:
    text = (shared / "data/text/shakespeare.txt").read_bytes()
    cut = len(text) * 9 // 10
    sites = {name: folder / f"{name}.txt" for name in accuracy_cases.SITES}
    for path, part in zip(sites.values(), thirds(text[:cut]), strict=True):
        path.write_bytes(part)
    (folder / "test.txt").write_bytes(text[cut:])
    name = "shakespeare-slow-links" if compressed else "shakespeare"
    return Case((shared / f"tasks/{name}.toml").read_text(), sites, folder / "test.txt")


def mnist(shared: Path, folder: Path, compressed: bool) -> Case:
    case = accuracy_cases.mnist(shared, folder)
    whole = Case(case.task.replace("bits = 32\n", ""), case.sites, case.held_out)
    return with_aggregation(whole, SLOW_LINKS) if compressed else whole


CASES = {"shakespeare": shakespeare, "mnist": mnist}


def measure(case: Case, folder: Path) -> dict[str, Any]:
    # A slow machine must not turn a member into a straggler, which would change the schedule.
    task = with_aggregation(case, f"straggler_seconds = {RUN_SECONDS}\n").task
    with LocalSwarm(folder / "swarm", task, case.sites) as swarm:
        swarm.start()
        statuses = swarm.wait_finished(RUN_SECONDS).values()
        rounds = [report for name in swarm.names for report in swarm.rounds(name)]
    figures = load_trained(swarm.home(swarm.names[0])).evaluate(case.held_out)
    return {
        "loss": figures["loss"],
        "accuracy": figures["accuracy"],
        "bytes_sent": sum(report["bytes_sent"] for report in rounds),
        "fewest_participants": min(len(report["participants"]) for report in rounds),
        "attempts_failed": sum(status["attempts_failed"] for status in statuses),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--only", choices=["whole", "compressed"])
    options = parse_with_cases(parser, CASES)
    for name in options.cases:
        runs: dict[str, Any] = {}
        for kind in [options.only] if options.only else ["whole", "compressed"]:
            with tempfile.TemporaryDirectory() as folder:
                case = CASES[name](options.shared.absolute(), Path(folder), kind == "compressed")
                runs[kind] = measure(case, Path(folder))
        if not options.only:
            runs["times_fewer_bytes"] = (
                runs["whole"]["bytes_sent"] / runs["compressed"]["bytes_sent"]
            )
        print(json.dumps({name: runs}), flush=True)


if __name__ == "__main__":
    main()
