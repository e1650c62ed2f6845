"""Throwaway machines: each a real systemd in its own namespaces, all on one private network."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).resolve().parents[2]
LIBRARIES = sysconfig.get_path("purelib")  # a machine sees them as /libraries
NAMESPACES = ["--pid", "--mount", "--cgroup", "--ipc", "--uts"]
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"


def own_cgroup():
    mounts = [p.mountpoint for p in psutil.disk_partitions(all=True) if p.fstype == "cgroup2"]
    membership = Path("/proc/self/cgroup").read_text().splitlines()
    paths = [line.removeprefix("0::/") for line in membership if line.startswith("0::")]
    return Path(mounts[0], paths[0]) if mounts and paths else None


def skip_without_systemd():
    if not (Path("/usr/lib/systemd/systemd").exists() and shutil.which("ip")):
        pytest.skip("needs the systemd and iproute2 packages")
    if os.geteuid() or subprocess.run(["unshare", "-f", "--net", *NAMESPACES, "true"]).returncode:
        pytest.skip("needs root, with the right to make namespaces")
    if not ((cgroup := own_cgroup()) and os.access(cgroup, os.W_OK)):
        pytest.skip("needs a writable cgroup2 hierarchy")


class Machine:
    def __init__(self, init, folder):
        self.init = init
        self.folder = folder
        self.environment = {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8"}

    def attempt(self, script):
        """Run shell commands as root in /exchange, the one folder that all machines share."""
        enter = ["nsenter", "--target", str(self.init), "--net", *NAMESPACES]
        command = [*enter, "bash", "-euo", "pipefail", "-c", f"cd /exchange\n{script}"]
        return subprocess.run(
            command, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def run(self, script):
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}{self.journal()}"
        return result.stdout.strip()

    def write(self, path, text, mode="644"):
        self.run(f"printf %s {shlex.quote(text)} | install -D -m {mode} /dev/stdin {path}")

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property {name} {unit}")

    def journal(self):
        console = (self.folder / "console.log").read_text(errors="replace")
        return console[-1500:] + self.attempt("journalctl --no-pager --lines 60").stdout

    def wait(self, predicate):
        """Each look starts processes, which take the cores from those that are awaited."""
        return wait_for(predicate, explain=self.journal, pause=1)


@contextlib.contextmanager
def booted(folder, count):
    """Boot `count` machines. They see the checkout and this Python read-only, and share /opt."""
    skip_without_systemd()
    (folder / "exchange/opt").mkdir(parents=True)
    with contextlib.ExitStack() as stack:
        holder = "ip link set lo up; echo; exec cat"
        network = stack.enter_context(
            subprocess.Popen(
                ["unshare", "--net", "sh", "-c", holder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        network.stdout.readline()
        yield [
            stack.enter_context(boot(folder / f"machine-{index}", folder / "exchange", network.pid))
            for index in range(count)
        ]


@contextlib.contextmanager
def boot(folder, exchange, network):
    (folder / "root").mkdir(parents=True)
    cgroup = own_cgroup() / f"peerd-test-{uuid.uuid4().hex}"
    cgroup.mkdir()
    code = {Path(sys.prefix), Path(sys.base_prefix), CHECKOUT}
    command = [
        *("sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"),
        *("nsenter", "--target", network, "--net"),
        *("setpriv", "--pdeathsig", "KILL", "unshare", "--kill-child", *NAMESPACES),
        *("sh", Path(__file__).with_name("boot.sh"), folder, exchange, LIBRARIES),
        *sorted(path for path in code if not path.is_relative_to("/usr")),
    ]
    with open(folder / "console.log", "ab") as log:
        outer = psutil.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:

        def systemd():
            assert outer.poll() is None, (folder / "console.log").read_text()
            return [child.pid for child in outer.children() if child.name() == "systemd"]

        machine = Machine(wait_for(systemd)[0], folder)
        machine.wait(
            lambda: machine.attempt("systemctl is-active systemd-journald").returncode == 0
        )
        yield machine
    finally:
        outer.kill()
        outer.wait()
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)
