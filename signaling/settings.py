"""What the operator of a signaling server can choose."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    swarms: frozenset[bytes] | None = None  # owners' public keys; None admits any swarm
    max_connections: int = 10_000
    max_per_address: int = 4096  # behind a reverse proxy, all members share one address
    max_per_swarm: int = 256
    max_buffered_mb: int = 128
    stun_port: int | None = None
    stun_url: str | None = None
    turn_url: str | None = None
    turn_secret: str | None = None
    relay: bool = False
    relay_mb_per_second: float | None = None  # for each swarm
    relay_gb_per_day: float | None = None  # for each swarm
