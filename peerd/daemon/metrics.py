"""The node's status as Prometheus text."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from peerd.api.reports import RoundReport, State, StatusReport

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# The key in a round's metrics -> the series and its help.
ROUND_METRICS = {
    "loss": ("training_loss", "Training loss at this site"),
    "accuracy": ("training_accuracy_ratio", "Training accuracy at this site"),
    "samples": ("training_samples", "Samples that this site trained on in the last round"),
    "validation_loss": ("validation_loss", "The shared model's loss on held-out data"),
    "validation_accuracy": ("validation_accuracy_ratio", "Its accuracy on held-out data"),
    "peak_memory_bytes": ("worker_peak_memory_bytes", "The worker's peak memory"),
}


def render_metrics(status: StatusReport, latest: RoundReport | None) -> bytes:
    registry = CollectorRegistry()
    registry.register(Snapshot(status, latest))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class Snapshot(Collector):
    def __init__(self, status: StatusReport, latest: RoundReport | None) -> None:
        self.status = status
        self.latest = latest

    def collect(self) -> Iterator[Metric]:
        yield from node_metrics(self.status)
        yield from peer_metrics(self.status)
        if self.latest:
            yield from round_metrics(self.latest)


def node_metrics(status: StatusReport) -> Iterator[Metric]:
    labels = {
        "version": status.version,
        "name": status.name,
        "swarm": status.swarm,
        "task": status.task,
        "scheme": status.scheme,
        "aggregation": status.aggregation,
    }
    info = GaugeMetricFamily("peerd_node_info", "What this node is", labels=list(labels))
    info.add_metric(list(labels.values()), 1)
    yield info

    states = {state: state == status.state for state in get_args(State)}
    yield by_label("state", "1 for the state that the node is in", "state", states)
    codes = {warning.code: True for warning in status.warnings}
    yield by_label("warning", "1 for each warning in force", "code", codes)
    yield gauge("round", "The newest committed round", status.round)
    yield gauge("task_rounds", "Rounds that the task asks for", status.rounds)
    yield gauge("task_version", "The version of the task in force", status.task_version)
    yield gauge("min_peers", "The threshold in force, this node included", status.min_peers)
    yield gauge("signaling_connected", "1 with a signaling server", status.signaling_connected)
    if status.seconds_left is not None:
        yield gauge("remaining_seconds", "Estimated time to the last round", status.seconds_left)

    yield counter("sent_bytes", "Bytes sent to members", status.bytes_sent)
    yield counter("received_bytes", "Bytes received from members", status.bytes_received)
    yield counter("failed_attempts", "Attempts at a round that failed", status.attempts_failed)
    yield counter("worker_restarts", "Restarts of the worker", status.worker_restarts)

    for key, (name, summary) in ROUND_METRICS.items():
        if key in status.metrics:
            yield gauge(name, summary, status.metrics[key])
    if privacy := status.privacy:
        yield gauge("privacy_spent_epsilon", "Privacy spent so far", privacy.epsilon)
        if privacy.budget is not None:
            yield gauge("privacy_budget_epsilon", "Where the node stops", privacy.budget)


def peer_metrics(status: StatusReport) -> Iterator[Metric]:
    yield gauge(
        "peers_connected", "Other members with a link", sum(p.connected for p in status.peers)
    )
    # Two seats may bear one name, and a scrape with a repeated series is refused.
    labels = ["peer", "id"]
    connected = GaugeMetricFamily("peerd_peer_connected", "1 with a link", labels=labels)
    rounds = GaugeMetricFamily("peerd_peer_round", "The member's newest round", labels=labels)
    round_trip = GaugeMetricFamily(
        "peerd_peer_round_trip_seconds", "Round trip to the member", labels=[*labels, "lane"]
    )
    for peer in status.peers:
        values = [peer.name, peer.id[:8]]
        connected.add_metric(values, peer.connected)
        if peer.round is not None:
            rounds.add_metric(values, peer.round)
        if peer.lane and peer.round_trip_seconds is not None:
            round_trip.add_metric([*values, peer.lane], peer.round_trip_seconds)
    yield from (connected, rounds, round_trip)


def round_metrics(latest: RoundReport) -> Iterator[Metric]:
    yield gauge("last_round_timestamp_seconds", "When the last round was committed", latest.time)
    yield gauge("last_round_duration_seconds", "How long it took", latest.seconds)
    yield gauge("last_round_participants", "Members in its roster", len(latest.participants))
    yield by_label("last_round_phase_seconds", "Where its time went", "phase", latest.phases)


def gauge(name: str, summary: str, value: float) -> Metric:
    return GaugeMetricFamily(f"peerd_{name}", summary, value=value)


def counter(name: str, summary: str, value: float) -> Metric:
    return CounterMetricFamily(f"peerd_{name}_total", summary, value=value)


def by_label(name: str, summary: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"peerd_{name}", summary, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
