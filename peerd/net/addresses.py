"""Which addresses this node binds, tells others about, and agrees to dial."""

import ipaddress
from urllib.parse import urlsplit

import ifaddr

from peerd.config.settings import NetworkConfig
from peerd.runtime.sockets import is_loopback


def bind_addresses(config: NetworkConfig, signaling_url: str | None) -> list[str]:
    """Empty means every address."""
    if config.bind:
        return [] if {"0.0.0.0", "::"} & set(config.bind) else list(config.bind)
    host = urlsplit(signaling_url or "//localhost").hostname or ""
    if is_loopback(host):
        return ["::1" if ":" in host else "127.0.0.1"]
    return []


def stays_on_loopback(bound: list[str]) -> bool:
    return bool(bound) and all(map(is_loopback, bound))


def interface_addresses() -> list[str]:
    try:
        adapters = ifaddr.get_adapters()
    except OSError:  # out of descriptors, or in a sandbox that forbids netlink
        return []
    found = [
        address.ip if isinstance(address.ip, str) else address.ip[0]
        for adapter in adapters
        for address in adapter.ips
    ]
    return [address for address in found if may_dial(address, [])]


def may_dial(address: str, bound: list[str]) -> bool:
    """Peers name the addresses, so those that only mean something on this host are left alone."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_link_local or ip.is_multicast or ip.is_unspecified:
        return False
    return any(is_loopback(own) == ip.is_loopback for own in bound) if bound else not ip.is_loopback
