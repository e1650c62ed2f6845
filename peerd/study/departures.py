"""Where one site's data departs from the other sites', as other units or a swapped code would.

Only that site can tell, since it takes its own terms. They are for its operator, and for no report
that is passed on.
"""

import math
from collections.abc import Iterator

import numpy as np

from peerd.aggregation.totals import Totals
from peerd.config.home import Home
from peerd.errors import printable
from peerd.objectives.histograms import area_under_roc
from peerd.privacy.small_cells import Counts
from peerd.store import statements
from peerd.store.figures import FigureFolder, own_cohort
from peerd.study.cohort import quantile
from peerd.study.columns import CohortLayout, Floats, NumberSums
from peerd.task.schema import Task

FEWEST_SAMPLES = 20  # here and elsewhere
# Sites differ by nature, so a departure must be both large and beyond chance.
RANK_GAP, SHARE_GAP, MISSING_GAP = 0.35, 0.4, 0.5
BEYOND_CHANCE = 3.0  # standard errors


def site_departures(home: Home, task_version: int) -> list[str]:
    """Of the data as it was when that task's cohort was described; none before then."""
    own, pooled = own_cohort(home, task_version), FigureFolder(home, task_version).cohort()
    if own is None or pooled is None or statements.load_credential(home).id not in pooled.roster:
        return []
    task = statements.task_of(statements.load_signed_task(home, task_version))
    return departures(task, own, pooled.totals)


def departures(task: Task, own: Totals, pooled: Totals) -> list[str]:
    """Whole sentences, which are safe for a terminal."""
    layout, fewest = CohortLayout.of(task), max(FEWEST_SAMPLES, 4 * task.study.min_cell)
    ours, all_sites = layout.unpack(own), layout.unpack(pooled)
    tables = {n: (c.table, all_sites.numbers[n].table) for n, c in ours.numbers.items()}
    tables |= {n: (table, all_sites.categories[n]) for n, table in ours.categories.items()}
    found, trends = [], {}
    for name, (here, everywhere) in tables.items():
        there = everywhere - here
        if min(here.sum(), there.sum()) < fewest or there.min() < 0:
            continue
        sentences = list(_of_missing(here, there))
        here, there = here[:-1], there[:-1]
        if min(here.sum(), there.sum()) >= fewest:
            if name in ours.numbers:
                sentences += _of_level(all_sites.numbers[name], here, there)
            else:
                sentences += _of_shares(layout.categorical[name], here, there)
            if layout.groups == 2 and name != layout.label:
                trends[name] = _is_reversed(here, there, ordered=name in ours.numbers)
        found += [f'"{printable(name)}" {sentence}' for sentence in sentences]
    return found + _of_trends(layout, trends)


def _of_missing(here: Counts, there: Counts) -> Iterator[str]:
    ours, theirs = (table[-1].sum() / table.sum() for table in (here, there))
    if ours - theirs >= MISSING_GAP:
        yield f"is missing {_compared(ours, theirs)}; check its marks for a missing value."


def _of_level(column: NumberSums, here: Counts, there: Counts) -> Iterator[str]:
    histograms = np.array([here.sum(axis=1), there.sum(axis=1)])
    area, error = area_under_roc(histograms)
    if abs(area - 0.5) >= max(RANK_GAP, BEYOND_CHANCE * error):
        medians = (quantile(histogram, column.edges, 0.5) for histogram in histograms)
        ours, theirs = ("far off" if value is None else f"about {value:.3g}" for value in medians)
        yield (
            f"is much {'lower' if area > 0.5 else 'higher'} here than at the other sites: its "
            f"median is {ours}, and theirs {theirs}; check its units."
        )


def _of_shares(values: list[str], here: Counts, there: Counts) -> Iterator[str]:
    ours, theirs = (table.sum(axis=1) / table.sum() for table in (here, there))
    at = int((ours - theirs).argmax())
    error = math.sqrt(1 / here.sum() + 1 / there.sum()) / 2
    if ours[at] - theirs[at] >= max(SHARE_GAP, BEYOND_CHANCE * error):
        yield f'is "{printable(values[at])}" {_compared(ours[at], theirs[at])}; check its codes.'


def _compared(ours: float, theirs: float) -> str:
    """Roughly, so that a share tells no count."""
    here, there = (f"{round(float(share), 1):.0%}" for share in (ours, theirs))
    return f"in about {here} of the rows here, and {there} at the other sites"


def _is_reversed(here: Counts, there: Counts, *, ordered: bool) -> bool | None:
    """Whether the column, or one of its values, goes with the class the other way.

    None if no way is clear both here and elsewhere.
    """
    ways = _leanings(here, ordered) * _leanings(there, ordered)
    return bool((ways < 0).any()) if ways.any() else None


def _leanings(table: Counts, ordered: bool) -> Floats:
    """1 where the second class has clearly more or higher values, -1 where the first has, or 0."""
    sizes = table.sum(axis=0)
    if sizes.min() < FEWEST_SAMPLES // 2:
        return np.zeros(1)
    if ordered:
        area, error = area_under_roc(table.T)
        gaps, errors = np.array([area - 0.5]), np.array([error])
    else:
        shares = table.sum(axis=1) / sizes.sum()
        gaps = np.diff(table / sizes)[:, 0]
        errors = np.sqrt(shares * (1 - shares) * (1 / sizes).sum())
    return np.where(np.abs(gaps) > BEYOND_CHANCE * errors, np.sign(gaps), 0.0)


def _of_trends(layout: CohortLayout, trends: dict[str, bool | None]) -> list[str]:
    names = [f'"{printable(name)}"' for name, is_reversed in trends.items() if is_reversed]
    label = f'"{printable(layout.label or "")}"'
    if len(names) > max(1, list(trends.values()).count(False)):
        return [
            f"{label} goes the other way here than at the other sites with {', '.join(names)}; "
            "check whether its codes are swapped."
        ]
    return [
        f"{name} goes with {label} the other way here than at the other sites; check its codes."
        for name in names
    ]
