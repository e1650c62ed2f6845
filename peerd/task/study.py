"""The task's [study] table: figures that are pooled over all sites."""

from collections.abc import Iterator, Set
from typing import Any

from peerd.task.aggregation import FEWEST_PEERS
from peerd.task.data import Labelled, TableData
from peerd.task.fields import Complaint, Count, Section, only_read

MAX_NUMERIC, MAX_CATEGORIES = 1000, 10_000  # so that the cohort's histograms fit one message
MAX_SCORED_LABELS = 100


class Study(Section, frozen=True, kw_only=True):
    describe: bool = False
    evaluate: bool = False
    min_cell: Count = 5

    @property
    def pools(self) -> bool:
        return self.describe or self.evaluate

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        if not self.pools:
            yield from only_read({"describe", "evaluate"}, given, "unless figures are pooled")
            return
        key = "describe" if self.describe else "evaluate"
        if task.data is None:
            yield key, "needs data that peerd reads itself, and not a script's; remove it"
        if task.privacy is not None:
            yield key, "gives exact figures, which [privacy] does not cover; remove one of them"
        if self.describe and not isinstance(task.data, Labelled):
            yield "describe", "is for tables and images; remove it"
        if self.describe and isinstance(data := task.data, TableData):
            values = sum(len(listed) + 1 for listed in data.categorical.values())
            if len(data.numeric) > MAX_NUMERIC or values > MAX_CATEGORIES:
                yield (
                    "describe",
                    (
                        f"takes at most {MAX_NUMERIC:,} numeric columns and {MAX_CATEGORIES:,} "
                        "categories; remove it, or describe fewer columns in a task of their own"
                    ),
                )
        if self.evaluate and len(getattr(task.data, "labels", None) or ()) > MAX_SCORED_LABELS:
            yield "evaluate", f"takes at most {MAX_SCORED_LABELS} labels; list fewer, or remove it"
        if task.scheme != "local" and task.min_peers < (fewest := FEWEST_PEERS["secure"]):
            yield key, f"needs a secure sum; set aggregation.min_peers to {fewest} or more"
