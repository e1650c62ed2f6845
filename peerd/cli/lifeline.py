"""Child processes that cannot outlive their parent, however it dies.

The children join the process group of a small keeper, which reads a pipe that only the parent
holds. When the pipe closes, the keeper kills the group: grandchildren and stopped processes too.
"""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

# The kernel sends SIGHUP to an orphaned group that holds a stopped process.
KEEPER = "trap '' HUP INT TERM; echo; read -r _; kill -s KILL 0"


class Lifeline:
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

    def cut(self) -> None:
        """Kill all that still runs."""
        self._keeper.communicate()
        for child in self._children:
            child.kill()  # in case it has left the group
            child.wait()
