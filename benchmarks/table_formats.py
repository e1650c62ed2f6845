"""Save each CSV table as xlsx, Parquet, SPSS and Stata, and compare the fingerprints.

python -m benchmarks.table_formats ../shared/data/titanic/titanic.csv [MORE.csv ...]
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pyreadstat

from peerd.cli.commands.task import draft
from peerd.data.tables.read import read_table
from peerd.task.data import TableData
from peerd.task.parse import parse_task


def fingerprints(table: Path, folder: Path) -> dict[str, str]:
    data = parse_task(draft(None, table), "the draft").data
    assert isinstance(data, TableData)
    frame = pd.read_csv(table, na_values="?")
    writers = {
        "xlsx": partial(frame.to_excel, index=False),
        "parquet": frame.to_parquet,
        "sav": partial(pyreadstat.write_sav, frame),
        "dta": partial(pyreadstat.write_dta, frame),
    }
    paths = {"csv": table} | {suffix: folder / f"table.{suffix}" for suffix in writers}
    for suffix, write in writers.items():
        write(paths[suffix])
    return {suffix: read_table(data, path, {}).fingerprint() for suffix, path in paths.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    differing = 0
    for table in parser.parse_args().tables:
        with tempfile.TemporaryDirectory() as folder:
            found = fingerprints(table, Path(folder))
        differing += len(set(found.values())) > 1
        print(f"{table.name:18}", *(f"{suffix} {digest[:12]}" for suffix, digest in found.items()))
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
