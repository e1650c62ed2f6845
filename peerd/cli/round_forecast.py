"""From measured rates to the seconds of a round, and the settings that would shorten the wait."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peerd.aggregation.traffic import forecast
from peerd.api.client import Client
from peerd.cli.terminal import duration, size
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.protocol.capacity import WORTHWHILE, seconds_per_byte, water_fill
from peerd.protocol.sum.topologies.base import WHOLE_SHARES
from peerd.store import statements
from peerd.store.checkpoints import committed_checkpoints
from peerd.task.parse import parse_task, with_aggregation
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

# In the order of what they cost in quality. Each is tried on top of those before it.
SETTINGS: tuple[tuple[str, Any], ...] = (("overlap", True), ("bits", 8), ("rank", 16))
TOLERATED_IDLE_SHARE = 0.05
SMALLEST_GAIN = 0.1  # of the wait
RECENT_ROUNDS = 5


@dataclass(frozen=True)
class Outlook:
    bytes_per_round: int  # each way at a site, with even slices
    exchange_seconds: float
    idle_seconds: float  # of a trainer, in each round
    settings: dict[str, Any] = field(default_factory=dict)  # of [aggregation], beside the task's


@dataclass(frozen=True)
class RoundForecast:
    slowest: str
    rate: float  # of that site, in bytes a second
    training_seconds: float
    now: Outlook
    suggestions: list[Outlook]
    even_slices_seconds: float | None  # if the slowest site is better off with no slice


def forecast_round(
    task_text: str, layout: ModelLayout, rates: Mapping[str, float], training_seconds: float
) -> RoundForecast:
    """`rates` has every site that takes part, and the hub."""
    task = parse_task(task_text, "the task")
    hub, slowest = task.aggregation.hub, min(rates, key=rates.__getitem__)
    sites, spared = len(rates.keys() - {hub}), False
    even = 1 / rates[slowest]  # seconds for each byte that `forecast` counts
    if hub and hub in rates and sites / rates[hub] > even:
        slowest, even = hub, sites / rates[hub]
    pace = even
    if task.aggregation.sliced:
        shares = water_fill(list(rates.values()), dict.fromkeys(range(sites), WHOLE_SHARES))
        slices = zip(shares, rates.values(), strict=True)
        uneven = max(seconds_per_byte(*each, sites) for each in slices)
        uneven /= seconds_per_byte(WHOLE_SHARES / sites, 1, sites)
        if uneven <= WORTHWHILE * even:
            pace, spared = uneven, shares[list(rates).index(slowest)] == 0

    def outlook(variant: Task, settings: dict[str, Any]) -> Outlook:
        sent = forecast(variant, layout, sites).bytes_per_round
        hidden = training_seconds if variant.aggregation.overlap else 0
        return Outlook(sent, sent * pace, max(sent * pace - hidden, 0), settings)

    now = best = outlook(task, {})
    suggestions = []
    for key, value in SETTINGS:
        if _idle_share(best, training_seconds) <= TOLERATED_IDLE_SHARE:
            break
        settings = best.settings | {key: value}
        if variant := with_aggregation(task_text, settings):
            tried = outlook(variant, settings)
            if tried.idle_seconds < (1 - SMALLEST_GAIN) * best.idle_seconds:
                suggestions.append(best := tried)
    even_seconds = now.bytes_per_round * even if spared else None
    return RoundForecast(slowest, rates[slowest], training_seconds, now, suggestions, even_seconds)


def forecast_of(home: Home, client: Client) -> RoundForecast | str:
    """Of the running daemon's task, or why there is none."""
    try:
        status, rounds = client.get("/v1/status"), client.get(f"/v1/rounds?last={RECENT_ROUNDS}")
    except PeerdError:
        return "rates are measured by the daemon, which does not answer"
    present = [peer for peer in status["peers"] if peer["connected"]]
    measured = {site["name"]: site.get("rate") for site in (status, *present)}
    if not present:
        return "no other member is linked"
    if not any(measured.values()):
        return "no exchange has yet been long enough to measure a rate"
    stored = [c for c in committed_checkpoints(home) if c.task_version == status["task_version"]]
    try:
        layout = Weights(np.memmap(stored[0].weights, np.uint8, "r")).layout
    except (IndexError, OSError, ValueError):
        return "this site holds no round of the task"
    # Under a hub a member has no link to the others, so the last round tells who they are.
    measured = dict.fromkeys(rounds[-1]["participants"] if rounds else ()) | measured
    usual = statistics.median(filter(None, measured.values()))
    rates = {name: rate or usual for name, rate in measured.items()}
    overlap = status.get("overlap", False)
    trained = [seconds_trained(each, overlap) for each in rounds if "training" in each["phases"]]
    text = statements.load_signed_task(home).task
    return forecast_round(text, layout, rates, statistics.median(trained or [0.0]))


def seconds_trained(report: Mapping[str, Any], overlap: bool) -> float:
    """With overlap, the trainer also works through the phases that are not its own."""
    phases: dict[str, float] = report["phases"]
    idle: float | None = report.get("idle_seconds") if overlap else None
    hidden = 0.0 if idle is None else sum(phases.values()) - phases["training"] - idle
    return phases["training"] + max(hidden, 0.0)


def as_lines(found: RoundForecast) -> Iterator[str]:
    name, now, training = printable(found.slowest), found.now, found.training_seconds

    def cost(outlook: Outlook) -> str:
        idle = f", trainers idle {_idle_share(outlook, training):.0%}" if training else ""
        sent, seconds = size(outlook.bytes_per_round), _seconds(outlook.exchange_seconds)
        return f"{sent} a round, about {seconds} to exchange{idle}"

    trains = f", and this site trains {_seconds(training)} a round" if training else ""
    yield f"The slowest site is {name}, at {size(found.rate)}/s or more{trains}."
    yield f"As the task is: {cost(now)}."
    for outlook in found.suggestions:
        settings = ", ".join(f"{k} = {str(v).lower()}" for k, v in outlook.settings.items())
        yield f"- With {settings} under [aggregation]: {cost(outlook)}."
    if found.even_slices_seconds is not None:
        yield (
            f"- With max_slice = 0 under [network] at {name}, even a round before any rate is"
            f" measured takes {_seconds(now.exchange_seconds)}"
            f" in place of {_seconds(found.even_slices_seconds)}."
        )


def _idle_share(outlook: Outlook, training_seconds: float) -> float:
    return outlook.idle_seconds / (outlook.idle_seconds + training_seconds or 1)


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 10 else duration(seconds)
