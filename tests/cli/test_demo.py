import os
import re
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from peerd.cli.demo.run import deal
from tests.support.waiting import wait_for

DEADLINE_SECONDS = 120


@pytest.fixture
def start_demo(tmp_path):
    started = []

    def start(*options):
        command = [sys.executable, "-m", "peerd", "demo", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[0]

    yield start
    started[0].kill()
    started[0].communicate()


def read_until(stream, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        line = stream.readline()
        assert line, seen
        seen += line
    return found


def descendants(demo):
    return psutil.Process(demo.pid).children(recursive=True)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_no_site_has_more_than_five_classes_or_another_sites_image(tmp_path):
    sites, test = deal(tmp_path)
    held = [np.load(path) for path in sites.values()]
    assert [len(set(site["labels"])) for site in held] == [5] * 4
    assert len({image.tobytes() for f in (*held, np.load(test)) for image in f["images"]}) == 7000


@pytest.mark.long
def test_the_shared_model_beats_a_site_alone_and_ctrl_c_ends_everything(start_demo, tmp_path):
    demo = start_demo("--dashboard")
    read_until(demo.stderr, r"(?s)http://127\.0\.0\.1.*round 20/20.*over webrtc with secure")
    shared, alone = read_until(demo.stdout, r"model +([\d.]+)%\n.*alone +([\d.]+)%").groups()
    assert float(shared) >= 70 > 50 >= float(alone)
    processes = descendants(demo)
    assert len(processes) >= 5
    demo.send_signal(signal.SIGINT)
    assert "Traceback" not in demo.communicate(timeout=DEADLINE_SECONDS)[1]
    wait_for(lambda: all(map(has_ended, processes)))
    assert not list(tmp_path.glob("peerd-demo-*"))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_demo_that_is_ended_early_leaves_no_process(start_demo, ending):
    demo = start_demo()
    wait_for(lambda: len(descendants(demo)) >= 7)  # a keeper, the server, four daemons, a worker
    processes = descendants(demo)
    demo.send_signal(ending)
    assert demo.wait(DEADLINE_SECONDS) != 0
    wait_for(lambda: all(map(has_ended, processes)))
