"""Running commands in this process, away from any real node."""

import click
import pytest
from click.testing import CliRunner

from peerd.cli.main import cli
from peerd.config import home


def peerd(*words, code=0, stdin=None):
    """Run a command in this process, and check its exit code."""
    result = CliRunner().invoke(cli, list(map(str, words)), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def all_commands(command=cli, words=("peerd",)):
    yield " ".join(words), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from all_commands(command.get_command(context, name), (*words, name))


@pytest.fixture
def no_node_of_this_machine(tmp_path, monkeypatch):
    """Keep every test away from the nodes and the systemd of whoever runs it."""
    for name in ("PEERD_HOME", "STATE_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_PID", "PEERD_LOG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(home, "SYSTEM_HOME", tmp_path / "var/lib/peerd")
    monkeypatch.setattr(home, "SYSTEM_RUNTIME", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
