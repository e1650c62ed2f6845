"""How many bytes a task's rounds will take, from its settings and its model's layout."""

from dataclasses import dataclass

from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Occasion
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights


@dataclass(frozen=True)
class TrafficForecast:
    """What one site sends, and also receives, without the small messages. Slices are even."""

    sites: int
    bytes_per_round: int
    last_round_bytes: int


def forecast(task: Task, layout: ModelLayout, sites: int | None = None) -> TrafficForecast:
    """For `min_peers` sites, unless a number is given."""
    sites, head, last = sites or task.min_peers, Weights.blank(layout), task.training.rounds
    if task.aggregation.hub is not None:
        vectors = 1.0
    else:
        vectors = sites - 1 if task.aggregation.kind == "robust" else 2 * (sites - 1) / sites

    def sent(number: int) -> float:
        ring = choose_codec(task, head, Occasion(number, sites)).ring
        return vectors * ring.size * ring.dtype.itemsize

    usual = [sent(number) for number in (1, 2) if number < last]  # a matrix's sides take turns
    return TrafficForecast(
        sites, round(sum(usual) / len(usual) if usual else sent(last)), round(sent(last))
    )
