"""What a daemon and its trainer say: one JSON message a line on a Unix socket.

The built-in worker and `peerd.attach` speak the same words. Weights pass as safetensors files.

    daemon                 trainer
    Assignment     ->
                   <-      Prepared
    Train          ->                    again for every new head; it replaces an earlier Train
                   <-      (Tallied), Evaluated, Logged...
    (Hurry)        ->
                   <-      Trained
"""

from msgspec import Struct

from peerd.aggregation.totals import Totals
from peerd.api.reports import Event, Metrics, Problem
from peerd.config.settings import Config

SOCKET_VERSION = 1
MAX_LINE_BYTES = 1 << 24
ALIVE_SECONDS = 1.0


class Assignment(Struct, tag=True, kw_only=True):
    """Sent on connecting. When the task or config changes, the daemon hangs up."""

    version: int = SOCKET_VERSION
    name: str  # this site's
    task: str  # the text of the task file
    task_version: int
    config: Config
    files: dict[str, str]  # paths of what the owner attached: "tokenizer", "weights"
    exchange: str  # a folder for the files that the trainer hands in
    cache: str  # a folder that outlives the trainer
    evaluator: bool = False  # all of this site's data is held out


class Train(Struct, tag=True, kw_only=True):
    """Load this head, evaluate it, and train from it unless `train` is false."""

    ticket: int
    round: int  # the head's; 0 for the first weights
    model_digest: str
    weights: str
    local: str | None  # the `Trained.local` to go on from; absent at the start
    statistics: list[float]  # the swarm's sum of `Prepared.statistics`
    salt: int  # not 0 once an update from this head is spent: mix it into every seed
    train: bool
    finished: bool
    participants: list[str] = []  # the sites whose updates made this head
    # Where the task leaves work in the site's own weights; `peerd.client.rebase` applies both.
    rest: str | None = None  # to add to the head: what this site has trained and not sent
    absorbed: str = ""  # the last `Trained.snapshot` that was opened; any later one never will be


class Hurry(Struct, tag=True):
    """The wait for stragglers is over: hand in what you have after the next batch."""

    ticket: int


class TrainerRefused(Struct, tag="Refused"):
    """The daemon will not work with this trainer, and hangs up."""

    message: str


class Prepared(Struct, tag=True, kw_only=True):
    weights: str  # the first weights: each shared tensor once, and no frozen one
    parameters: list[str]  # which of them are parameters rather than buffers
    frozen: dict[str, str] = {}  # name -> hex digest of each tensor that is compared, not sent
    adapters: str = ""  # hex digest of what its low-rank adapters do that no tensor shows
    statistics: list[float] = []  # this site's terms of the table statistics
    counted_classes: int = 0  # how many of them, at the end, are counts for "balanced" weights
    samples: int = 0
    cost: list[float] = []  # `Trained.cost` of a whole round


class Trained(Struct, tag=True, kw_only=True):
    """The daemon takes both files away, so each needs a fresh name."""

    ticket: int
    weights: str
    local: str | None = None  # optimizer, schedule, data position and random state
    snapshot: str = ""  # a fresh name for these weights
    samples: int  # the work done, which is the update's weight
    metrics: Metrics = {}
    cost: list[float] = []  # per-record privacy: the Renyi divergence spent at each order
    sums: list[float] = []  # a linear model's derivatives, which stand in for the weights
    idle_seconds: float | None = None  # spent waiting for orders since the update before


class Evaluated(Struct, tag=True, kw_only=True):
    """Follows every `Train` of the built-in worker; empty where the site holds nothing out."""

    round: int
    model_digest: str
    metrics: Metrics = {}  # validation_loss, validation_accuracy, ...
    confusion: list[list[int]] | None = None


class Tallied(Struct, tag=True, kw_only=True):
    """This site's terms of a pooled figure. They leave the daemon only under masks."""

    totals: Totals
    holds_out: bool  # whether the site has held-out samples
    ticket: int | None = None  # of the `Train` whose head was scored; none for the cohort


class Logged(Struct, tag=True):
    event: Event


class Warned(Struct, tag=True):
    """Something for the site's status that does not stop the trainer. It stays for the task."""

    problem: Problem


class Alive(Struct, tag=True):
    """Sent by a thread from the moment of connecting, so that a frozen trainer is noticed."""


class Failed(Struct, tag=True):
    message: str
    permanent: bool  # the same input would fail again
    about_data: bool = False  # the message may quote a value, so it is never logged


ToTrainer = Assignment | Train | Hurry | TrainerRefused
ToDaemon = Prepared | Trained | Evaluated | Tallied | Logged | Warned | Alive | Failed
