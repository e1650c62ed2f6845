"""A swarm's servers, daemons and workers, forked from processes that have made their imports once.

Each is a real process that runs its module as `python -m` would, with the caller's environment,
folder, output, process group and network. Only its parent and its seed for hashing are not its own,
so tests of the processes themselves use the fixture `unforked`.

    python -m tests.support.forking FOLDER KIND LISTENER [MODULE...]
"""

import asyncio
import ctypes
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from peerd.runtime.memory import lasting_imports

ROOT = Path(__file__).resolve().parents[2]
MAX_ORDER_BYTES = 1 << 17
CLONE_NEWNET = 0x40000000
# Daemons have a parent of their own, since they must do without torch.
KINDS = {"peerd": "node", "signaling": "node", "peerd.training.worker": "worker"}
IMPORTS = {
    "node": ("peerd.cli.main", "peerd.daemon.main", "peerd.net.webrtc", "signaling.main"),
    "worker": ("peerd.training.service",),
}


class Forked:
    """As much of `subprocess.Popen` as a swarm uses."""

    def __init__(self, address, order, streams):
        self.returncode, self._words = None, order["words"]
        self._parent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._parent.connect(str(address))
        socket.send_fds(self._parent, [json.dumps(order).encode()], streams)
        self.pid = int(self._parent.recv(16))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            ending = select.poll()
            ending.register(self._parent, select.POLLIN)
            if not ending.poll(None if timeout is None else 1000 * timeout):
                raise subprocess.TimeoutExpired(self._words, timeout)
            self.returncode = int(self._parent.recv(16, socket.MSG_PEEK))  # threads may share it
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._parent.close()


class ForkedWorker:
    """As much of asyncio's `Process` as a daemon uses."""

    def __init__(self, process):
        self._process, self.pid, self.kill = process, process.pid, process.kill

    @property
    def returncode(self):
        return self._process.poll()

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.05)
        return self.returncode


def words_of(command):
    """What follows `python -m`, if a parent has that module's imports."""
    words = [str(word) for word in command if word != "-P"]
    if words[:2] == [sys.executable, "-m"] and words[2] in KINDS:
        return words[2:]


def on_host(command):
    """The namespace that a command of `SpreadSwarm` enters, if any, and what it runs there."""
    match [str(word) for word in command]:
        case [enter, network, "env", *rest] if Path(enter).name == "nsenter":
            return network.removeprefix("--net="), rest
    return None, command


def search_path(environment):
    return [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]


def runs_other_code(environment):
    others = {Path(entry).resolve() for entry in search_path(environment)} - {ROOT}
    return any((folder / "peerd").exists() for folder in others)


def fork(folder, words, environment, streams, group, network=None, kind=None):
    mask = os.umask(0o077)
    os.umask(mask)
    order = {"words": words, "environment": dict(environment), "cwd": os.getcwd()}
    order |= {"group": group, "umask": mask, "network": network}
    return Forked(folder / (kind or KINDS[words[0]]), order, streams)


async def start_worker(folder, *command, stdin):
    """In place of `asyncio.create_subprocess_exec`, for a forked daemon."""
    order = (folder, words_of(command), os.environ, [1, 2], os.getpgrp())
    return ForkedWorker(await asyncio.to_thread(fork, *order))


class Forker(ExitStack):
    """In place of `subprocess`, for a `ProcessGroup`. The parents start when first needed.

    With `folder`, it uses the parents that another process started. The workers' parent also
    imports `worker_imports`.
    """

    PIPE, DEVNULL = subprocess.PIPE, subprocess.DEVNULL

    def __init__(self, folder=None, worker_imports=()):
        super().__init__()
        self._environment, self._folder = dict(os.environ), folder
        self._imports = {"node": (), "worker": worker_imports}
        self._starting = threading.Lock()

    def Popen(self, command, **options):
        network, inner = on_host(command)
        if not (words := words_of(inner)) or runs_other_code(options["env"]):
            return subprocess.Popen(command, **options)
        self.start()
        streams = [options["stdout"].fileno(), options["stderr"].fileno()]
        return fork(self._folder, words, options["env"], streams, options["process_group"], network)

    def start(self):
        with self._starting:
            self._folder = self._folder or self._start_parents()
        return self._folder

    def _start_parents(self):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        for kind in IMPORTS:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(f"{folder}/{kind}")
                listener.listen()
                words = [folder, kind, str(listener.fileno()), *self._imports[kind]]
                parent = subprocess.Popen(
                    [sys.executable, "-m", __name__, *words],
                    cwd=ROOT,
                    env=self._environment,
                    stdin=subprocess.PIPE,  # it ends when this closes
                    stdout=subprocess.PIPE,  # or its children would try to seek in their pipes
                    pass_fds=[listener.fileno()],
                )
            self.enter_context(parent)
        return Path(folder)


def serve(listener):
    """Returns only in a child."""
    children = {}
    while sys.stdin not in (ready := select.select([sys.stdin, listener, *children], [], [])[0]):
        for ended in children.keys() & ready:
            pid, caller = children.pop(ended)
            os.close(ended)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with caller, suppress(OSError):
                caller.send(b"%d" % code)
        if listener in ready:
            caller, _ = listener.accept()
            order, streams, _, _ = socket.recv_fds(caller, MAX_ORDER_BYTES, 2)
            if not order:  # the caller was killed
                caller.close()
                continue
            if not (pid := os.fork()):
                for ended, (_, other) in children.items():
                    os.close(ended)
                    other.close()
                listener.close()
                become(json.loads(order), streams, caller)
                return
            children[os.pidfd_open(pid)] = pid, caller
            for stream in streams:
                os.close(stream)
    os._exit(0)


def become(order, streams, caller):
    for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
        os.dup2(stream, number)
        os.close(stream)
    if order["network"]:
        with open(order["network"]) as network:
            assert ctypes.CDLL(None).setns(network.fileno(), CLONE_NEWNET) == 0
    os.setpgid(0, order["group"])
    os.umask(order["umask"])
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.path[:0], sys.argv = search_path(os.environ), order["words"]
    for module in ("numpy.random", "torch"):  # as in a new process
        if module in sys.modules:
            sys.modules[module].seed()
    with caller:
        caller.send(b"%d" % os.getpid())


if __name__ == "__main__":
    _, folder, kind, descriptor, *further = sys.argv
    with lasting_imports():
        for module in (*IMPORTS[kind], *further):
            importlib.import_module(module)
    asyncio.create_subprocess_exec = partial(start_worker, Path(folder))
    serve(socket.socket(fileno=int(descriptor)))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
