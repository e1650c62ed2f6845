"""A site's own settings: `config.toml` in its home."""
# ruff: noqa: RUF012 (msgspec copies an empty default for each instance)

import ipaddress
import re
from collections.abc import Iterator, Set
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from peerd.task.encoding import is_encoding
from peerd.task.fields import Complaint, Count, Port, Positive, Section, unused
from peerd.task.parse import parse_settings

MAX_DEVICES = 64

Location = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"\A[^\x00]*\Z")]  # a path


class WorkerConfig(Section, frozen=True, kw_only=True):
    device: str | list[str] = "auto"  # several devices train through DistributedDataParallel
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    tensorboard: Location | None = None

    def complaints(self, config: Any, given: Set[str], /) -> Iterator[Complaint]:
        names = [self.device] if isinstance(self.device, str) else self.device
        if not 1 <= len(names) <= MAX_DEVICES:
            yield "device", f'must list 1 to {MAX_DEVICES} devices; write "auto" if unsure'
        if not all(re.fullmatch("auto|cpu|cuda(:[0-9]{1,3})?", name) for name in names):
            yield "device", 'names an unknown device; use "auto", "cpu", "cuda" or "cuda:1"'


class NetworkConfig(Section, frozen=True, kw_only=True):
    bind: list[str] = []  # empty: loopback for a loopback signaling URL, else every address
    port_range: tuple[Port, Port] | None = None
    webrtc: bool = True
    direct: bool = True
    direct_port: Port = 0
    advertise: list[str] = []  # host:port at which others reach the direct lane
    relay: bool = True
    ca_file: Location | None = None
    upload_mb_per_second: Positive | None = None
    max_slice: Annotated[float, Meta(ge=0, le=1)] = 1.0  # the share of a sum that it would add up

    def complaints(self, config: Any, given: Set[str], /) -> Iterator[Complaint]:
        if not (self.webrtc or self.direct or self.relay):
            yield "", "turns every lane off; set webrtc, direct or relay to true"
        if not self.webrtc and (self.direct_port or not self.direct):
            yield from unused(["port_range"], given, "when no lane picks a port")
        if not self.direct:
            yield from unused(["direct_port", "advertise"], given, "with direct = false")
        if self.port_range and not 1 <= self.port_range[0] <= self.port_range[1]:
            yield "port_range", "must be the first and the last port; write it as [50000, 50100]"
        for address in self.bind:
            if not _is_ip_address(address):
                yield "bind", f'lists "{address}"; give IP addresses with no port, as in "10.0.0.5"'
        for address in self.advertise:
            if not _is_host_and_port(address):
                yield "advertise", f'lists "{address}"; write each as "host:port" or "[::1]:port"'


class Policy(Section, frozen=True, kw_only=True):
    """Floors that no task can lower."""

    min_peers: Count | None = None
    secure_only: bool = False
    max_epsilon: Positive | None = None
    delta: Annotated[float, Meta(ge=1e-15, le=0.1)] = 1e-5
    allowed_models: list[str] | None = None  # absent: built-in kinds only, no factory
    members: list[str] | None = None  # fingerprints
    share_metrics: bool = False
    pooled_figures: bool = True
    refuse_idle: bool = False  # never contribute an update that changes no parameter

    def complaints(self, config: Any, given: Set[str], /) -> Iterator[Complaint]:
        if self.max_epsilon is None:
            yield from unused(["delta"], given, "without max_epsilon")
        for member in self.members or ():
            if not re.fullmatch("[0-9A-Fa-f]{24}", re.sub("[- ]", "", member)):
                fix = "give whole fingerprints, from `peerd members --full`"
                yield "members", f'lists "{member}"; {fix}'


class Config(Section, frozen=True, kw_only=True):
    signaling: str | None = None  # absent for a local task
    data: Location | None = None
    validation: Location | None = None  # held-out data, in place of the task's split
    encoding: str | None = None  # of data files that are not Unicode
    decimal_mark: Literal[".", ","] | None = None  # in a column that does not show its own
    date_order: Literal["day-first", "month-first"] | None = None  # likewise
    columns: dict[str, str] = {}  # the task's column name -> this site's
    model_folders: dict[str, Location] = {}  # the task's model.pretrained -> this site's copy
    keep_rounds: Count = 5
    metrics_listen: str | None = None
    worker: WorkerConfig = WorkerConfig()
    network: NetworkConfig = NetworkConfig()
    policy: Policy = Policy()

    def complaints(self, config: Any, given: Set[str], /) -> Iterator[Complaint]:
        if self.signaling is not None and not _is_signaling_url(self.signaling):
            yield (
                "signaling",
                'is not a WebSocket URL; write it as "wss://host" or "ws://host:8750"',
            )
        if self.metrics_listen is not None and not _is_host_and_port(self.metrics_listen):
            yield "metrics_listen", 'is not a host and a port; write it as "127.0.0.1:9750"'
        if self.encoding is not None and not is_encoding(self.encoding):
            yield "encoding", 'is not the name of an encoding; write it like "cp1251" or "gbk"'
        for name, folder in self.model_folders.items():
            if not folder.startswith("/"):
                yield (
                    f"model_folders.{name}",
                    "is not an absolute path; give the folder's whole path",
                )
        for column, own in self.columns.items():
            if not own.strip():
                yield f"columns.{column}", "is empty; give the column's name in this site's file"


def parse_config(text: str, source: str) -> Config:
    return parse_settings(text, source, Config)


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _is_signaling_url(text: str) -> bool:
    return text.startswith(("ws://", "wss://")) and _names_a_host(text)


def _is_host_and_port(text: str) -> bool:
    return bool(re.fullmatch(r"[^/@?]+:[0-9]+", text)) and _names_a_host(f"//{text}")


def _names_a_host(url: str) -> bool:
    """By its form alone: nothing is looked up."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return False
    if port == 0 or not url.isprintable() or " " in url or "#" in url:
        return False
    if re.fullmatch("[0-9.]*", host) or ":" in host:
        return _is_ip_address(host)
    return len(host) < 254 and bool(re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", host))
