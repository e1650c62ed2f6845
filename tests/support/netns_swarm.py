"""A swarm of real daemons, each on its own host, with stand-in trainers."""

import json
import subprocess
import sys

import pytest

from peerd.local.swarm import LocalSwarm
from tests.support import coturn
from tests.support.netns import tool
from tests.support.standin import Standin


class SpreadSwarm(LocalSwarm):
    """Site i adds i + 1 to every weight in each round. `hosts` maps site names to hosts."""

    def __init__(self, folder, task_text, server, hosts, tls=False, **trainer):
        self.server, self.hosts = server, hosts
        self.variables = {name: [] for name in hosts}
        self.port = 443 if tls else 8750
        self._flags = []
        config = ""
        if tls:
            certificate, key = self_signed(server.address, folder)
            self._flags += ["--tls-cert", certificate, "--tls-key", key]
            config = f'[network]\nca_file = "{certificate}"\n'
        super().__init__(folder, task_text, dict.fromkeys(hosts), config)
        url = f"{'wss' if tls else 'ws'}://{server.address}:{self.port}"
        for name in hosts:
            path = self.home(name).config
            path.write_text(path.read_text().replace(self.signaling_url, url))
        self.signaling_url = url
        # The machine's own proxy, if it has one, is not in this network.
        self.environment = {k: v for k, v in self.environment.items() if "proxy" not in k.lower()}
        self.trainers = {
            name: Standin(self.home(name), step=number, **trainer)
            for number, name in enumerate(hosts, 1)
        }

    def close(self):
        for trainer in self.trainers.values():
            if trainer.is_alive():
                trainer.stop()
        super().close()

    def spawn(self, command, log):
        return super().spawn([*self._prefix(log.stem), *command], log)

    def _prefix(self, name):
        return [*self.hosts.get(name, self.server).prefix, "env", *self.variables.get(name, [])]

    def serve(self, *flags):
        command = [sys.executable, "-m", "signaling", "--listen", f"0.0.0.0:{self.port}"]
        log = self.folder / "signaling.log"
        self.signaling_process = self.spawn([*command, *self._flags, *flags], log)
        self.wait_listening(self.server, self.port)

    def serve_with_turn(self):
        address, secret = self.server.address, self.folder / "turn.secret"
        secret.write_text(coturn.SECRET)
        self.spawn(coturn.command(address, 3478, self.folder), self.folder / "coturn.log")
        self.wait_listening(self.server, 3478)
        self.serve("--turn-url", f"turn:{address}:3478", "--turn-secret-file", str(secret))

    def wait_listening(self, host, port):
        self.wait(lambda: host.run(tool("ss"), "-Hltn", f"sport = {port}"))

    def train(self):
        self.start()
        for trainer in self.trainers.values():
            trainer.start()

    def links(self, name):
        peers = self.status(name)["peers"]
        return {peer["name"]: (peer["lane"], peer["route"]) for peer in peers if peer["connected"]}

    def peerd(self, name, *arguments):
        """Runs a command at a site."""
        command = [sys.executable, "-m", "peerd", *arguments, "--home", str(self.home(name).path)]
        return subprocess.run(
            [*self._prefix(name), *command], env=self.environment, capture_output=True, text=True
        )

    def doctor(self, name):
        done = self.peerd(name, "doctor", "--json", "--timeout", "8")
        assert not done.stderr
        diagnosis = json.loads(done.stdout)
        assert done.returncode == (0 if diagnosis["ok"] else 1)
        return diagnosis


def self_signed(address, folder):
    if not tool("openssl"):
        pytest.skip("needs the openssl command")
    certificate, key = str(folder / "server.pem"), str(folder / "server.key")
    request = f"req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:{address}"
    command = [tool("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
