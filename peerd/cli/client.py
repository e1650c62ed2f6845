"""A client of the daemon's local socket, from the standard library alone, so it starts fast."""

import contextlib
import http.client
import json
import os
import shlex
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peerd.errors import ConfigError, PeerdError
from peerd.store.home import Home, socket_address

TIMEOUT_SECONDS = 30.0


class NoDaemon(PeerdError):
    """Nothing listens on the socket."""


class Connection(http.client.HTTPConnection):
    def __init__(self, path: Path, timeout: float | None) -> None:
        super().__init__("peerd", timeout=timeout)
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        with socket_address(self.path) as address:
            self.sock.connect(address)


class Client:
    def __init__(self, home: Home, timeout: float = TIMEOUT_SECONDS) -> None:
        self.home = home
        self.timeout = timeout

    def get(self, route: str) -> Any:
        return json.loads(self.read(route))

    def post(self, route: str) -> None:
        self.read(route, "POST")

    def read(self, route: str, method: str = "GET") -> bytes:
        with self._request(method, route, self.timeout) as response:
            return response.read()

    def events(self) -> Iterator[dict[str, Any]]:
        """Batch, epoch and round events, until the daemon stops."""
        with self._request("GET", "/v1/events", None) as response:
            for line in response:
                if line.startswith(b"data:"):
                    yield json.loads(line.removeprefix(b"data:"))

    def reload_if_running(self) -> bool:
        try:
            self.post("/v1/reload")
        except NoDaemon:
            return False
        return True

    @contextlib.contextmanager
    def _request(
        self, method: str, route: str, timeout: float | None
    ) -> Iterator[http.client.HTTPResponse]:
        path = self.home.socket
        connection = Connection(path, timeout)
        try:
            connection.request(method, route)
            response = connection.getresponse()
            if response.status >= http.HTTPStatus.BAD_REQUEST:
                raise refusal(response)
            yield response
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            raise absence(self.home) from None
        except PermissionError:
            if self.home.is_system and path.parent == self.home.path:
                raise absence(self.home) from None  # a stopped service has no runtime folder
            raise PeerdError(
                f"You may not open {path}; use sudo, or join the daemon's group "
                "(`sudo usermod -aG peerd $USER`, then log in again)."
            ) from None
        except TimeoutError:
            raise PeerdError(
                f"The daemon on {path} gave no answer in {timeout:g} s; restart it if that lasts."
            ) from None
        except (OSError, http.client.HTTPException):
            raise NoDaemon(
                f"The daemon on {path} stopped while it answered; see its log."
            ) from None
        finally:
            connection.close()


def start_command(home: Home) -> str:
    if home.is_system:
        return f"sudo systemctl start {shlex.quote(home.path.name.replace('-', '@', 1))}"
    if home.path == Home.locate().path:
        return "peerd run"
    return f"peerd run --home {shlex.quote(str(home.path))}"


def absence(home: Home) -> NoDaemon:
    if home.is_system or os.path.exists(home.credential):
        return NoDaemon(f"No daemon runs for {home.path}; start it with `{start_command(home)}`.")
    return NoDaemon(
        f"No daemon runs, and {home.path} holds no node; run `peerd create` or `peerd join` "
        "first, or name the home with --home."
    )


def refusal(response: http.client.HTTPResponse) -> PeerdError:
    try:
        message = str(json.loads(response.read())["error"])
    except (ValueError, KeyError, TypeError):
        message = (
            f"The daemon answered {response.status} {response.reason}; "
            "restart it if peerd was upgraded."
        )
    bad_settings = response.status in (400, 422)
    return ConfigError(message) if bad_settings else PeerdError(message)
