"""A local swarm explains a timeout, and leaves no process behind."""

import subprocess
import sys

import psutil
import pytest

from peerd.local.swarm import LocalSwarm, SwarmTimeout
from tests.support.reports import external_task
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("no_node_of_this_machine", "unforked")

HOLDER = """
import sys, time
from pathlib import Path
from peerd.local.swarm import LocalSwarm
swarm = LocalSwarm(Path("swarm"), sys.argv[1], dict.fromkeys("ab"))
swarm.start()
swarm.spawn(["sh", "-c", "sleep 600 & wait"], Path("grandchild.log"))
print(swarm.process("a").pid, flush=True)
time.sleep(600)
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_nothing_outlives_a_killed_holder_not_even_a_stopped_daemon():
    command = [sys.executable, "-c", HOLDER, external_task()]
    with psutil.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            psutil.Process(int(holder.stdout.readline())).suspend()
            wait_for(lambda: "sleep" in [child.name() for child in holder.children(True)])
            descendants = holder.children(recursive=True)
        finally:
            holder.kill()
    assert len(descendants) >= 5
    wait_for(lambda: all(map(is_gone, descendants)), timeout=30)


def test_a_local_task_needs_no_server_and_a_timeout_shows_the_logs(tmp_path):
    task = 'scheme = "local"\n' + external_task().replace("[aggregation]", "")
    with LocalSwarm(tmp_path, task, {"solo": None}) as swarm:
        swarm.start()
        assert swarm.signaling_process is None
        with pytest.raises(SwarmTimeout) as caught:
            swarm.wait_finished(timeout=0)
        assert swarm.log("solo").splitlines()[0] in "".join(caught.value.__notes__)
        assert swarm.stop("solo") == 0 and swarm.status("solo") is None
