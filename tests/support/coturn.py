"""Runs the real coturn for a test."""

import pytest

from tests.support.netns import tool

SECRET = "a secret shared with coturn"


def command(address, port, folder):
    if not tool("turnserver"):
        pytest.skip("needs coturn (Debian: coturn)")
    return [
        tool("turnserver"),
        "-n",
        f"--listening-ip={address}",
        f"--relay-ip={address}",
        f"--listening-port={port}",
        "--use-auth-secret",
        f"--static-auth-secret={SECRET}",
        "--realm=peerd",
        "--no-tcp-relay",
        "--no-multicast-peers",
        "--denied-peer-ip=192.168.0.0-192.168.255.255",
        "--no-tls",
        "--no-dtls",
        "--relay-threads=1",
        "--log-file=stdout",
        f"--pidfile={folder / 'turn.pid'}",
        f"--userdb={folder / 'turn.db'}",
        *(["--allow-loopback-peers", "--no-cli"] if address == "127.0.0.1" else []),
    ]
