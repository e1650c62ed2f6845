"""systemd's notify protocol: readiness, a status line and the watchdog. Silent without systemd."""

import asyncio
import contextlib
import os
import socket
import time

from peerd.errors import printable

FEEDS_PER_TIMEOUT = 4


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._status: str | None = None

    def ready(self) -> None:
        """Start-up or a reload is over."""
        self._send("READY=1")

    def status(self, text: str) -> None:
        """Set the line that `systemctl status` shows."""
        # A line break in a peer's name would start a command of its own.
        if text != self._status and self._send(f"STATUS={printable(text)}"):
            self._status = text

    def reloading(self) -> None:
        """`ready` must follow, also when the reload fails."""
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    async def feed_watchdog(self) -> None:
        """Run until cancelled, on the event loop, so that a stuck loop starves the watchdog."""
        timeout_seconds = watchdog_seconds()
        while self._address and timeout_seconds:
            self._send("WATCHDOG=1")
            await asyncio.sleep(timeout_seconds / FEEDS_PER_TIMEOUT)

    def _send(self, message: str) -> bool:
        if self._address:
            # A busy or restarting manager must neither block nor stop the daemon.
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
            ):
                manager.settimeout(1.0)
                manager.sendto(message.encode(), self._address)
                return True
        return False


def watchdog_seconds() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    watched = os.environ.get("WATCHDOG_PID", str(os.getpid()))
    if watched != str(os.getpid()) or not microseconds.isdecimal():
        return None
    return int(microseconds) / 1e6
