"""A site's own settings: `config.toml` in its home."""

from peerd.task.fields import Count, Fraction, Port, Positive, Section


class WorkerConfig(Section, frozen=True, kw_only=True):
    device: str | list[str] = "auto"  # several devices train through DistributedDataParallel
    threads: Count | None = None
    tensorboard: str | None = None


class NetworkConfig(Section, frozen=True, kw_only=True):
    bind: list[str] = []  # empty: loopback for a loopback signaling URL, else every address
    port_range: tuple[Port, Port] | None = None
    webrtc: bool = True
    direct: bool = True
    direct_port: Port = 0
    advertise: list[str] = []  # host:port at which others reach the direct lane
    relay: bool = True
    ca_file: str | None = None
    upload_mb_per_second: Positive | None = None


class Policy(Section, frozen=True, kw_only=True):
    """Floors that no task can lower."""

    min_peers: Count | None = None
    secure_only: bool = False
    max_epsilon: Positive | None = None
    delta: Fraction = 1e-5
    allowed_models: list[str] | None = None  # absent: built-in kinds only, no factory
    members: list[str] | None = None  # fingerprints
    share_metrics: bool = False


class Config(Section, frozen=True, kw_only=True):
    signaling: str | None = None  # absent for a local task
    data: str | None = None
    columns: dict[str, str] = {}  # the task's column name -> this site's
    keep_rounds: Count = 5
    metrics_listen: str | None = None
    worker: WorkerConfig = WorkerConfig()
    network: NetworkConfig = NetworkConfig()
    policy: Policy = Policy()
