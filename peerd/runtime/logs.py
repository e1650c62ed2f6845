"""Logs on standard error: one line an event, with priorities when the journal reads them."""

import logging
import os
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


def configure_logging() -> None:
    """Send structlog's and the libraries' logs to standard error. PEERD_LOG sets the level."""
    name = os.environ.get("PEERD_LOG", "info").lower()
    if name not in LEVELS:
        raise ConfigError(f"PEERD_LOG is {printable(name)!r}; use one of {', '.join(LEVELS)}.")
    stream = sys.stderr or open(os.devnull, "w")  # noqa: SIM115  none if it was closed
    render = Renderer(journal=is_journal(stream), colour=wants_colour(stream))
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


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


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
