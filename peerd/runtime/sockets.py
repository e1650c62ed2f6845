"""Addresses and network errors as text."""

import ipaddress
import os
import ssl
from urllib.parse import urlsplit


def split_address(text: str) -> tuple[str, int]:
    """`host:port` or `[ipv6]:port`. Raises `ValueError` for anything else."""
    parts = urlsplit(f"//{text}")
    if parts.port is None or parts.netloc != text or "@" in text:
        raise ValueError(f"{text!r} is not host:port")
    return parts.hostname or "", parts.port


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def describe(error: BaseException) -> str:
    """A network error in a few plain words."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'reason', None) or 'no reason given'})"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
