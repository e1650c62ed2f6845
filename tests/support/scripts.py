"""Users' scripts as real processes, forked from one that has made their slow imports once.

They run in a network with nothing but loopback, since torch's stores listen on every address.
A script logs each optimizer step, and can be killed with SIGKILL at a chosen call.

    python -m tests.support.scripts JOBS MODULE...
"""

import importlib
import itertools
import json
import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

from peerd.runtime.memory import lasting_imports
from peerd.store.round_store import read_spent

ROOT = Path(__file__).parents[2]
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
FLOWER = Path(sys.prefix, "flower")  # the Makefile puts flwr there, with the versions that it pins


def isolated(*command):
    """The command in a network of its own. The test is skipped where none can be made."""
    trial = [*ISOLATED, "true"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs `unshare -rn` and `ip` (Debian: util-linux, iproute2)")
    return [*ISOLATED, *command]


@dataclass(frozen=True)
class Job:
    folder: Path

    @property
    def code(self):
        """None while it runs."""
        path = self.folder / "code"
        return int(path.read_text()) if path.exists() else None

    @property
    def output(self):
        path = self.folder / "output"
        return path.read_text() if path.exists() else ""

    @property
    def steps(self):
        """Of each optimizer step: Adam's own count, and the learning rate."""
        path = self.folder / "steps"
        return [tuple(json.loads(line)) for line in path.open()] if path.exists() else []


class Scripts:
    """They end with the swarm."""

    def __init__(self, swarm, *modules):
        self._swarm, self._numbers = swarm, itertools.count()
        self._folder = swarm.folder / "scripts"
        self._folder.mkdir(parents=True)
        paths = [str(FLOWER)] * ("flwr" in modules) + [str(ROOT)]
        settings = [f"PYTHONPATH={os.pathsep.join(paths)}", "FLWR_TELEMETRY_ENABLED=0"]
        command = [sys.executable, "-m", "tests.support.scripts", str(self._folder), *modules]
        command = isolated("env", *settings, "GLOO_SOCKET_IFNAME=lo", *command)
        self._parent = swarm.spawn(command, swarm.folder / "scripts.log")

    def start(self, script, site, *, die_at=None, **environment):
        """`die_at` is a function's name, as in "os:getpid", and the number of the fatal call."""
        job = Job(self._folder / str(next(self._numbers)))
        job.folder.mkdir()
        environment.setdefault("PEERD_HOME", self._swarm.home(site).path)
        environment = {name: str(value) for name, value in environment.items()}
        publish(job.folder / "order", json.dumps([str(ROOT / script), environment, die_at]))
        return job

    def wait(self, job, code=0):
        try:
            self._swarm.wait(lambda: job.code is not None or self._parent.poll() is not None, 240)
        except TimeoutError as error:
            for folder in sorted(self._folder.iterdir()):
                error.add_note(Job(folder).output[-2000:])
            raise
        assert job.code == code, job.output + (self._swarm.folder / "scripts.log").read_text()
        return job


def opened_rounds(home):
    """The round of each sum that this site let be opened, from its marks on disk."""
    spent, _ = read_spent(home, 1)
    return [mark.round for mark in spent.marks if mark.round]


def publish(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def arrange_death(name, fatal):
    module, _, path = name.partition(":")
    *parents, attribute = path.split(".")
    owner = importlib.import_module(module)
    for parent in parents:
        owner = getattr(owner, parent)
    function, calls = getattr(owner, attribute), itertools.count(1)

    def dying(*arguments, **options):
        if next(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)

    setattr(owner, attribute, dying)


def run(folder):
    import numpy as np
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def log_step(optimizer, *_):
        counts = (int(state["step"]) for state in optimizer.state.values())
        with open(folder / "steps", "a") as steps:
            print(json.dumps([max(counts, default=0), optimizer.param_groups[0]["lr"]]), file=steps)

    script, environment, die_at = json.loads((folder / "order").read_text())
    output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(environment)
    os.chdir(folder)
    for seed in (random.seed, np.random.seed, torch.seed):  # as in a new process
        seed()
    register_optimizer_step_post_hook(log_step)
    if die_at:
        arrange_death(*die_at)
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")


def serve(jobs):
    children = {}
    for number in itertools.count():
        while not (jobs / str(number) / "order").exists():
            time.sleep(0.05)
            for pid in list(children):
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    publish(children.pop(pid) / "code", str(os.waitstatus_to_exitcode(ended[1])))
        if pid := os.fork():
            children[pid] = jobs / str(number)
            continue
        code = 0
        try:
            run(jobs / str(number))
        except BaseException:
            code = 1
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(code)


if __name__ == "__main__":
    with lasting_imports():
        for module in sys.argv[2:]:
            importlib.import_module(module)
    serve(Path(sys.argv[1]))
