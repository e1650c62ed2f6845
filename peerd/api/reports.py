"""What a node reports about itself: the JSON of the local API."""

import math
from typing import Any, Literal

from msgspec import Struct

State = Literal[
    "connecting",
    "syncing",
    "training",
    "waiting_for_peers",
    "aggregating",
    "paused",
    "finished",
    "error",
]
Metrics = dict[str, float]
# error: rounds are held up; warning: they may be, or data is at risk; info: neither.
Severity = Literal["error", "warning", "info"]


class Problem(Struct, frozen=True):
    """One entry of `warnings`."""

    code: str
    message: str
    remedy: str
    severity: Severity = "warning"  # an older trainer sends none


class PeerReport(Struct, kw_only=True):
    name: str
    id: str
    fingerprint: str
    connected: bool
    trains: bool = True  # an evaluator and a hub do not
    lane: str | None = None
    route: str | None = None
    round_trip_seconds: float | None = None
    link_rate: float | None = None  # bytes a second that the link has carried in an exchange
    rate: float | None = None  # and that the site says it has moved on all its links
    state: State | None = None
    round: int | None = None
    model_digest: str | None = None
    awaited: str | None = None  # why this node waits for it
    left_out: str | None = None  # why it is left out of rosters
    contributed: bool | None = None  # to any round of the task; None if this node cannot tell
    metrics: Metrics = {}  # only if that site shares them


class ExchangeReport(Struct, kw_only=True):
    """The exchange that this node is in. Rates are in bytes a second, of the last two seconds."""

    progress: float  # 0 to 1, of the sum that this node holds
    send_rate: float | None = None
    receive_rate: float | None = None
    slowest: str | None = None  # the member at the other end of the slowest link
    slices: dict[str, float] = {}  # the share that each member adds up, if they are uneven


class PrivacyReport(Struct, kw_only=True):
    unit: str
    epsilon: float  # spent so far
    delta: float
    budget: float | None
    not_covered: list[str] = []


class RoundReport(Struct, kw_only=True):
    """A committed round."""

    task_version: int
    round: int
    participants: list[str]
    absent: list[str] = []  # the other sites that this node knew of at the commit
    model_digest: str
    time: float  # Unix time of the commit at this node
    seconds: float = 0.0  # since the commit before it
    phases: dict[str, float] = {}  # seconds: training, waiting, exchanging, committing, syncing
    idle_seconds: float | None = None  # of the trainer, which with overlap works in any phase
    waited_for: dict[str, int] = {}  # whole seconds of waiting, by the site that was not ready
    bytes_sent: int = 0
    bytes_received: int = 0
    # `loss`, `accuracy`, `samples` and `peak_memory_bytes` are of this site's training;
    # `validation_*` score the shared model on this site's held-out data.
    metrics: Metrics = {}


class StudyReport(Struct, kw_only=True):
    """The task's pooled figures."""

    described: bool
    sites: list[str] = []  # that every one of them covers
    scored_round: int | None = None  # the newest
    scores: dict[str, Any] = {}  # of that round: `samples`, `loss` and the objective's headlines
    stopped_early: bool = False  # by `training.patience`


class ScoresReport(Struct, kw_only=True):
    """One round's pooled scores."""

    task_version: int
    round: int
    model_digest: str
    sites: int
    scores: dict[str, Any]  # as in `StudyReport`


class TaskReport(Struct, kw_only=True):
    """An earlier task, as far as this site followed it."""

    version: int
    name: str
    round: int
    finished: bool
    chosen_round: int | None = None  # the best, or a linear model's fit
    pooled: ScoresReport | None = None  # of that round
    validation_loss: float | None = None  # of that round, on this site's held-out data


class StatusReport(Struct, kw_only=True):
    version: str
    name: str
    fingerprint: str
    swarm: str
    task: str
    task_version: int
    scheme: str
    aggregation: str  # the mode in force
    state: State
    round: int
    rounds: int
    model_digest: str | None
    min_peers: int
    peers: list[PeerReport]
    warnings: list[Problem]
    contributed: bool | None = None  # as for a peer
    signaling_connected: bool = False
    pid: int = 0
    worker_pid: int | None = None
    round_progress: float | None = None  # 0 to 1, of this site's training in this round
    seconds_left: float | None = None
    seconds_since_round: float = 0.0  # since the newest commit here, or before one since the start
    stalled: bool = False  # the round is long overdue, so there is no `seconds_left`
    metrics: Metrics = {}  # of the newest round
    classes: list[str] = []
    confusion: list[list[int]] | None = None  # rows are true classes, on held-out data
    confusion_round: int | None = None
    model: str = ""  # its kind
    owner: bool = False
    evaluator: bool = False
    trains: bool = True  # as for a peer
    overlap: bool = False
    adds_noise: bool = False  # also while `privacy` is none because the ledger cannot be read
    best_round: int | None = None  # by the pooled loss, or without one by this site's own
    study: StudyReport | None = None
    privacy: PrivacyReport | None = None
    bytes_sent: int = 0
    bytes_received: int = 0
    bytes_since: float = 0.0  # Unix time at which those two counts began
    rate: float | None = None  # as for a peer
    exchange: ExchangeReport | None = None
    attempts_failed: int = 0
    worker_restarts: int = 0
    queue: list[str] = []  # at the owner: the names of the tasks that wait their turn


class Event(Struct, kw_only=True):
    """One line of the training log, and one server-sent event."""

    kind: Literal["batch", "epoch", "round"]
    round: int  # the round that this work goes into
    epoch: int | None = None
    step: int | None = None
    progress: float | None = None  # 0 to 1 within the round
    metrics: Metrics = {}
    participants: list[str] = []  # of a round
    model_digest: str | None = None  # of a round


def finite(metrics: Metrics) -> Metrics:
    """JSON has no NaN and no infinity."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
