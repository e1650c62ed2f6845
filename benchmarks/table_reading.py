"""How the time and memory of reading a table grow with its length.

Each reading runs in a fresh process. Memory is the growth of its peak, and time is CPU time, both
without start-up and imports.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import median

from peerd.task.data import TableData

DATA = TableData(
    label="sick",
    classes=[0, 1],
    numeric=["age", "weight", "sugar", "seen"],
    categorical={"sex": ["female", "male"], "ward": [1, 2, 3, 4]},
)


def write_table(path: Path, rows: int) -> None:
    random = Random(0)
    with path.open("w") as file:
        file.write("name,age,weight,sugar,seen,sex,ward,sick\n")
        for row in range(rows):
            sugar = "?" if row % 7 == 0 else f"{random.uniform(3, 9):.2f}"
            numbers = f"{random.randrange(100)},{random.uniform(40, 120):.1f},{sugar},{1.7e9 + row}"
            sex = random.choice(["female", "male"])
            file.write(f'"Patient, {row}",{numbers},{sex},{row % 4 + 1},{row % 2}\n')


def convert(path: Path, suffix: str) -> None:
    import pandas as pd
    import pyreadstat

    frame = pd.read_csv(path, na_values="?")
    if suffix == "parquet":
        frame.to_parquet(path)
    else:
        getattr(pyreadstat, f"write_{suffix}")(frame, path)


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def read_once(path: Path) -> dict[str, float]:
    # Imported here to keep the parent small, since a child's peak starts at its parent's size.
    from peerd.data.tables.read import read_table

    before, started = peak_bytes(), time.process_time()
    table = read_table(DATA, path, {})
    seconds = time.process_time() - started
    return {"rows": len(table.lines), "seconds": seconds, "memory_bytes": peak_bytes() - before}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="of the shorter table")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--format", choices=["csv", "parquet", "sav", "dta"], default="csv")
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        print(json.dumps(read_once(options.read)))
        return
    runs: dict[str, list[dict[str, float]]] = {"short": [], "long": []}
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "short"), options.rows)
        write_table(Path(folder, "long"), 10 * options.rows)
        for name in runs if options.format != "csv" else ():
            with ProcessPoolExecutor(1) as apart:  # or this process would grow
                apart.submit(convert, Path(folder, name), options.format).result()
        for name in list(runs) * options.repeats:  # in turn, so that both meet the same load
            command = [
                sys.executable,
                "-m",
                "benchmarks.table_reading",
                "--read",
                f"{folder}/{name}",
            ]
            runs[name].append(json.loads(subprocess.check_output(command)))
    short, long = (
        {key: median(run[key] for run in results) for key in results[0]}
        for results in runs.values()
    )
    ratios = {
        "time_ratio": long["seconds"] / short["seconds"],
        "memory_ratio": long["memory_bytes"] / max(short["memory_bytes"], 1),
    }
    print(json.dumps({"short": short, "long": long, **ratios}, indent=2))


if __name__ == "__main__":
    main()
