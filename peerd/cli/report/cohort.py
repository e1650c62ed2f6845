"""The report's table of the cohort."""

from collections.abc import Iterator
from typing import Any

from peerd.cli.report.blocks import HIDDEN, Block, Grid, coverage, number

Json = dict[str, Any]


def cohort_blocks(report: Json) -> list[Block]:
    if (cohort := report["cohort"]) is None:
        return []
    if cohort["samples"] is None:
        return [f"The sites hold fewer than {cohort['min_cell']} samples, so none is described."]
    columns, label = cohort["columns"], cohort["label"]
    classes = next((list(each["by_class"]) for each in columns.values() if "by_class" in each), [])
    sizes = [cohort["samples"], *(columns[label]["counts"][name] for name in classes)]
    rows = [["Samples", *map(number, sizes)]]
    for name, column in columns.items():
        if not (classes and name == label):
            groups = [column, *(column["by_class"][each] for each in classes)]
            rows += [[name], *_rows(groups, sizes)]
    notes = []
    if cohort["min_cell"] > 1 and any(HIDDEN in cell for row in rows for cell in row[1:]):
        notes.append(
            f"{HIDDEN} is a count below {cohort['min_cell']}, a count that would give one away, or "
            "a figure of too few samples."
        )
    if any("median" in column for column in columns.values()):
        notes.append("Medians and quartiles are read from pooled histograms.")
    if cohort["version"] != report["version"]:
        notes.append(f"The rows were described by task {cohort['version']}, of the same columns.")
    caption = f"{coverage(cohort)}: {', '.join(cohort['site_names'])}."
    header = ["", "All", *(f"{label}: {name}" for name in classes)]
    return [Grid(caption, header, rows, notes)]


def _rows(groups: list[Json], sizes: list[int]) -> Iterator[list[str]]:
    def shares(title: str, counts: list[int | None]) -> list[str]:
        return [f"\t{title}", *map(_share, counts, sizes)]

    if "counts" in groups[0]:
        for value in groups[0]["counts"]:
            yield shares(value, [group["counts"][value] for group in groups])
    else:
        yield ["\tmean (SD)", *map(_mean, groups)]
        yield ["\tmedian (quartiles)", *map(_median, groups)]
    if groups[0]["missing"] != 0:
        yield shares("missing", [group["missing"] for group in groups])


def _share(count: int | None, size: int) -> str:
    return f"{count:,} ({count / size:.1%})" if count is not None and size else number(count)


def _mean(group: Json) -> str:
    mean, sd = group["mean"], group["sd"]
    return HIDDEN if mean is None else f"{number(mean, sd)} ({number(sd)})"


def _median(group: Json) -> str:
    def plain(value: float | None) -> str:
        return HIDDEN if value is None else f"{value:,.10g}"

    quartiles = f" ({' to '.join(map(plain, group['quartiles']))})" if group["quartiles"] else ""
    return plain(group["median"]) + quartiles
