"""Child processes that cannot outlive their parent, however it dies.

The children join the process group of a small keeper, which reads a pipe that only the parent
holds. When the pipe closes, the keeper kills the group: grandchildren and stopped processes too.
"""

import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

# The kernel sends SIGHUP to an orphaned group that holds a stopped process.
KEEPER = "trap '' HUP INT TERM; echo; read -r _; kill -s KILL 0"
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class ProcessGroup:
    def __init__(self) -> None:
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self._children: list[subprocess.Popen[bytes]] = []
        assert self._keeper.stdout
        self._keeper.stdout.readline()  # from now on, the signals are ignored

    def spawn(
        self, command: Sequence[str], log: Path, environment: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        with open(log, "ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                process_group=self._keeper.pid,
            )
        self._children.append(child)
        return child

    def kill(self) -> None:
        """Kill all that still runs."""
        self._keeper.communicate()
        for child in self._children:
            child.kill()  # in case it has left the group
            child.wait()


@contextmanager
def orderly_exit() -> Iterator[None]:
    """Turn the first ending signal into an exit that cleans up, which a second cannot cut short."""

    def leave(number: int, _: object) -> None:
        for ending in ENDING_SIGNALS:
            signal.signal(ending, signal.SIG_IGN)
        sys.exit(128 + number)

    before = {number: signal.signal(number, leave) for number in ENDING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
