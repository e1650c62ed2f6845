"""What a node keeps of pooled figures, and the jobs that write it."""

from dataclasses import dataclass

from peerd.protocol.figures.record import Figure, FigureMark
from peerd.protocol.storage import DiskJob, RoundStore


@dataclass(frozen=True)
class RestoredFigures:
    figures: tuple[Figure, ...] = ()  # the cohort, the best scores and the newest, as far as held
    marks: tuple[FigureMark, ...] = ()
    marks_lost: bool = False


@dataclass(frozen=True, eq=False)
class MarkFigure(DiskJob[None]):
    mark: FigureMark

    def run(self, store: RoundStore) -> None:
        store.mark_figure(self.mark)


@dataclass(frozen=True, eq=False)
class StoreFigure(DiskJob[None]):
    figure: Figure

    def run(self, store: RoundStore) -> None:
        store.store_figure(self.figure)
