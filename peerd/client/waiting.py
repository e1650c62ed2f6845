"""A script's wait for the swarm: its limit, and what it says about whom it waits for."""

import logging
import math
import time

import msgspec

from peerd.api.client import Client
from peerd.api.reports import StatusReport
from peerd.config.home import Home
from peerd.errors import PeerdError, printable

QUIET_SECONDS = 5.0  # a longer wait is mentioned
CHANGE_SECONDS = 15.0  # between looks at whether its cause has changed
REPEAT_SECONDS = 60.0  # between mentions of one cause
STATUS_SECONDS = 2.0

log = logging.getLogger("peerd")


class WaitTimeout(PeerdError, TimeoutError):
    """The swarm did not answer in time. The message says who is awaited."""


class Patience:
    """Call `begin` for each wait, and `check` while it lasts."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._mentioned, self._repeat_at = "", 0.0
        self.begin(None)

    def begin(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise PeerdError(f"timeout is {timeout!r}; give a number of seconds, or None.")
        self._timeout = math.inf if timeout is None else timeout
        self._began = time.monotonic()
        self._ask_at = self._began + QUIET_SECONDS

    def check(self) -> None:
        now = time.monotonic()
        if now - self._began >= self._timeout:
            raise WaitTimeout(f"Gave up on the swarm after {self._timeout:g} s. {self._cause()}")
        if now >= self._ask_at:
            self._ask_at, cause = now + CHANGE_SECONDS, self._cause()
            if cause != self._mentioned or now >= self._repeat_at:
                self._mentioned, self._repeat_at = cause, now + REPEAT_SECONDS
                log.warning("peerd is waiting for the swarm. %s", cause)

    def _cause(self) -> str:
        try:
            answer = Client(self._home, STATUS_SECONDS).get("/v1/status")
        except PeerdError as error:
            return str(error)
        return cause_of_wait(msgspec.convert(answer, StatusReport))


def cause_of_wait(status: StatusReport) -> str:
    if status.state == "paused":
        return "This site is paused; run `peerd resume`."
    sentences = [f"{w.message} {w.remedy}" for w in status.warnings if w.severity == "error"]
    if awaited := [f"{peer.name}, which {peer.awaited}" for peer in status.peers if peer.awaited]:
        sentences.append(f"Waiting for {'; '.join(awaited)}.")
    state = status.state.replace("_", " ")
    return printable(" ".join(sentences), 2000) or f"This site is {state}; see `peerd status`."
