"""Pooled figures on disk: a folder for each task, which is never pruned."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from peerd.aggregation.totals import Totals
from peerd.config.home import Home
from peerd.protocol.figures.record import Best, Figure, FigureMark, Kind
from peerd.protocol.figures.storage import RestoredFigures
from peerd.protocol.head import Head
from peerd.store import statements
from peerd.store.files import Damaged, read_record, write_record
from peerd.task.study import Study

log = logging.getLogger("peerd")


@dataclass(frozen=True)
class PooledFigure:
    """As a reader needs it."""

    kind: Kind
    round: int | None  # none for the cohort
    model_digest: str | None
    sites: list[str]
    totals: Totals


class FigureFolder:
    def __init__(self, home: Home, task_version: int) -> None:
        self.path = home.path / "figures" / str(task_version)

    def store(self, figure: Figure) -> None:
        write_record(self.path / file_name(figure), figure)

    def store_mark(self, mark: FigureMark) -> None:
        write_record(self._mark("scores" if mark.head else "describe"), mark)

    def mark(self, kind: Kind) -> FigureMark | None:
        """Raises `Damaged`, since a mark that is lost is not the same as none."""
        try:
            return read_record(self._mark(kind), FigureMark)
        except FileNotFoundError:
            return None

    def cohort(self) -> Figure | None:
        return _whole(self.path / "describe.json")

    def scores(self) -> list[Figure]:
        """The oldest first."""
        return [figure for name in self.score_names() if (figure := self.read(name))]

    def newest_scores(self, round: int | None = None) -> Figure | None:
        return next(filter(None, map(self.read, reversed(self.score_names(round)))), None)

    def best(self) -> Best | None:
        newest = self.newest_scores()
        return newest.best if newest else None

    def heads_to_keep(self) -> list[Head]:
        """The best, and the last that this site scored, whose figure may still come."""
        best, mark = self.best(), None
        with suppress(Damaged):
            mark = self.mark("scores")
        return [head for head in (best and best.head, mark and mark.head) if head]

    def restore(self) -> RestoredFigures:
        marks, lost, best = [], False, self.best()
        for kind in get_args(Kind):
            try:
                marks.append(self.mark(kind))
            except Damaged:
                lost = True
        of_best = self.newest_scores(best.head.round) if best else None
        figures = self.cohort(), of_best, self.newest_scores()
        return RestoredFigures(tuple(filter(None, figures)), tuple(filter(None, marks)), lost)

    def score_names(self, round: int | None = None) -> list[str]:
        """The oldest first. There is one for each round, and paths would take ten times as long."""
        prefix = "scores-" if round is None else f"scores-{round:010}-"
        try:
            names = os.listdir(self.path)
        except FileNotFoundError:
            return []
        return sorted(n for n in names if n.startswith(prefix) and n.endswith(".json"))

    def read(self, name: str) -> Figure | None:
        return _whole(self.path / name)

    def _mark(self, kind: Kind) -> Path:
        return self.path / f"mark-{kind}.json"


def file_name(figure: Figure) -> str:
    head = figure.subject.head
    return f"scores-{head.round:010}-{head.digest.hex()[:16]}.json" if head else "describe.json"


def read_figures(home: Home, task_version: int) -> list[PooledFigure]:
    """The cohort if there is one, and then each scored round in order."""
    folder, registry = FigureFolder(home, task_version), statements.load_registry(home)
    found = {}
    for figure in filter(None, [folder.cohort(), *folder.scores()]):
        head, sites = figure.subject.head, sorted(map(registry.name, figure.roster))
        number, digest = (head.round, head.model_digest.hex()) if head else (None, None)
        found[number] = PooledFigure(figure.subject.kind, number, digest, sites, figure.totals)
    return list(found.values())


def best_round(home: Home, task_version: int) -> int | None:
    """By the pooled loss, so it is the same at every site."""
    best = FigureFolder(home, task_version).best()
    return best.head.round if best else None


def has_all_figures(home: Home, task_version: int, study: Study, last_round: int) -> bool:
    """Whether this site holds all that a finished task asks for."""
    folder = FigureFolder(home, task_version)
    if study.describe and folder.cohort() is None:
        return False
    return not study.evaluate or folder.newest_scores(last_round) is not None


def own_cohort(home: Home, task_version: int) -> Totals | None:
    """What this site added to the cohort."""
    with suppress(Damaged):
        if mark := FigureFolder(home, task_version).mark("describe"):
            return mark.own
    return None


def _whole(path: Path) -> Figure | None:
    try:
        return read_record(path, Figure)
    except FileNotFoundError:
        return None
    except Damaged as error:
        log.warning("A pooled figure is passed over: %s", error)
        return None
