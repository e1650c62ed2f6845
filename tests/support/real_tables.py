"""Real tables, dealt to sites, with some rows held out to score on."""

from pathlib import Path
from typing import NamedTuple

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


class Case(NamedTuple):
    task: str
    sites: dict[str, Path]
    held_out: Path


def hold_out(table: Path) -> tuple[str, list[str], list[str]]:
    """The header, the training rows, and every fourth row."""
    header, *rows = table.read_text().splitlines()
    return header, [row for number, row in enumerate(rows, 1) if number % 4], rows[3::4]


def write_rows(path: Path, header: str, rows: list[str]) -> Path:
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


def heart(shared: Path, folder: Path) -> Case:
    sites, pooled = {}, []
    for name in HOSPITALS:
        header, training, held_out = hold_out(shared / f"data/heart-disease/{name}.csv")
        sites[name] = write_rows(folder / f"{name}.csv", header, training)
        pooled += held_out
    task = (shared / "tasks/heart.toml").read_text()
    return Case(task, sites, write_rows(folder / "held-out.csv", header, pooled))
