"""What a long-running process tells whoever runs it: logs, and notices to systemd.

Logs go to standard error, one line an event, with priorities when the journal reads them.
"""

import asyncio
import logging
import os
import socket
import sys
import time
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any, TextIO

import structlog

from peerd.errors import ConfigError, printable

MAX_VALUE_CHARACTERS = 1000

LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
JOURNAL_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
COLOURS = {"debug": "2", "info": "32", "warning": "33", "error": "31", "critical": "1;31"}

FEEDS_PER_TIMEOUT = 4


def configure_logging() -> None:
    """Send structlog's and the libraries' logs to standard error. PEERD_LOG sets the level."""
    name = os.environ.get("PEERD_LOG", "info").lower()
    if name not in LEVELS:
        raise ConfigError(f"PEERD_LOG is {printable(name)!r}; use one of {', '.join(LEVELS)}.")
    stream = sys.stderr or open(os.devnull, "w")  # noqa: SIM115  none if it was closed
    colour = stream.isatty() and not os.environ.get("NO_COLOR")
    render = Renderer(journal=is_journal(stream), colour=colour)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(LEVELS[name]),
        logger_factory=lambda *_: LineWriter(stream),
    )
    # Below warnings, aiortc and aioice log packets and passwords.
    logging.basicConfig(level=logging.WARNING, handlers=[LibraryLogs()], force=True)
    logging.captureWarnings(True)


def is_journal(stream: TextIO) -> bool:
    """The variable alone does not tell: a shell inside a service inherits it."""
    try:
        file = os.fstat(stream.fileno())
    except (OSError, ValueError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{file.st_dev}:{file.st_ino}"


class LineWriter:
    """Drops what cannot be written: a full disk or a closed pipe must not stop a run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, line: str) -> None:
        # Past the stream's buffer, where a line would stay and fail again at exit.
        data = f"{line}\n".encode(self._stream.encoding, "backslashreplace")
        with suppress(OSError):
            while data:
                data = data[os.write(self._stream.fileno(), data) :]

    debug = info = warning = error = critical = write


class LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = min(record.levelno, logging.ERROR) // 10 * 10
        structlog.get_logger().log(
            level, record.getMessage(), library=record.name, exc_info=record.exc_info
        )


class Renderer:
    def __init__(self, *, journal: bool, colour: bool) -> None:
        self.journal = journal
        self.colour = colour

    def __call__(self, logger: object, method: str, event: MutableMapping[str, Any]) -> str:
        level = event.pop("level")
        message = printable(str(event.pop("event", "")), MAX_VALUE_CHARACTERS)
        traceback = str(event.pop("exception", "")).splitlines()
        fields = [f"{self.paint(f'{key}=', '2')}{shown(value)}" for key, value in event.items()]
        lines = [" ".join([self.paint(message, "1"), *fields])]
        lines += [f"  {printable(line, MAX_VALUE_CHARACTERS)}" for line in traceback]
        if self.journal:
            return "\n".join(f"<{JOURNAL_PRIORITIES[level]}>{line}" for line in lines)
        stamp = self.paint(time.strftime("%Y-%m-%d %H:%M:%S"), "2")
        return f"{stamp} {self.paint(level.ljust(7), COLOURS[level])} " + "\n".join(lines)

    def paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour else text


def shown(value: object) -> str:
    """A field's value, quoted where it could otherwise pass for further fields."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    text = printable(str(value), MAX_VALUE_CHARACTERS)
    if text and not any(character in text for character in ' "='):
        return text
    return '"' + text.replace('"', '\\"') + '"'


class Notifier:
    """systemd's notify protocol: readiness, a status line and the watchdog. Silent without it."""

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
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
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
