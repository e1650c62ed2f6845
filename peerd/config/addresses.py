"""Whether a config's addresses are well formed. Nothing is looked up."""

import ipaddress
import re
from urllib.parse import urlsplit


def is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def is_signaling_url(text: str) -> bool:
    return text.startswith(("ws://", "wss://")) and _names_a_host(text)


def is_host_and_port(text: str) -> bool:
    return bool(re.fullmatch(r"[^/@?]+:[0-9]+", text)) and _names_a_host(f"//{text}")


def _names_a_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return False
    if port == 0 or not url.isprintable() or " " in url or "#" in url:
        return False
    if re.fullmatch("[0-9.]*", host) or ":" in host:
        return is_ip_address(host)
    return len(host) < 254 and bool(re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", host))
