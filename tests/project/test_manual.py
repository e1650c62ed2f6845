"""The README's commands work, and the reference pages cover what the code has."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import msgspec
import pytest

from peerd.config.settings import Config
from peerd.local.process_group import ProcessGroup
from peerd.local.swarm import free_port
from tests.support.commands import all_commands
from tests.support.machines import CHECKOUT
from tests.support.manual import patients, shell_blocks
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("no_node_of_this_machine")


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def logs():
    return "\n".join(f"--- {path}\n{path.read_text()[-1500:]}" for path in Path().glob("*.log"))


def test_the_readme():
    readme = shell_blocks("README.md")
    # This very run is `make test`, and the demo has tests of its own.
    dry_run = readme.pop("peerd")[0].replace("make ", "make --dry-run ")
    planned = subprocess.check_output(["sh", "-ec", dry_run], cwd=CHECKOUT, text=True)
    assert "peerd demo" in planned and "pytest" in planned
    start, watch, use = readme.pop("A swarm of your own")
    assert not readme

    for seed, name in enumerate(["north", "south", "west", "test"]):
        Path(f"{name}.csv").write_text(patients(seed))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with contextlib.ExitStack() as stack:
        processes = ProcessGroup()
        stack.callback(processes.kill)

        def shell(script, log):
            return processes.spawn(
                ["bash", "-eo", "pipefail", "-c", script], Path(log), environment
            )

        def output(log, pattern):
            wait_for(Path(log).exists, 180, logs)
            return wait_for(lambda: re.search(pattern, Path(log).read_text()), 180, logs)[0]

        assert shell(start.replace("8750", str(free_port())), "start.log").wait() == 0, logs()
        output("north.log", "running")
        status_line, dashboard_line = watch.splitlines()
        watchers = [shell(status_line, "watch.log")]
        output("watch.log", r"north +finished\n.*\n.*round 20 of 20\n.*\nTrend .* loss")
        watchers.append(shell(dashboard_line, "dashboard.log"))
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        status = json.load(browser.open(output("dashboard.log", r"http://\S+/") + "v1/status"))
        assert {peer["name"] for peer in status["peers"]} == {"south", "west"}
        for watcher in watchers:
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait() == 0, logs()

        assert shell(use, "use.log").wait() == 0, logs()
        truth = [line.split(",")[-1] for line in Path("test.csv").read_text().splitlines()[1:]]
        predicted = Path("predictions.csv").read_text().splitlines()[1:]
        right = [label in line.split(",") for label, line in zip(truth, predicted, strict=True)]
        assert sum(right) > 0.9 * len(right)
        assert Path("model/model.safetensors").exists()


def test_every_link_between_pages_leads_somewhere():
    for path in (CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


def test_the_readme_lists_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [p.name for p in (CHECKOUT / "docs").glob("*.md") if f"/{p.name})" not in readme] == []


def test_every_command_and_option_is_in_the_reference():
    rows = page("commands.md").splitlines()
    for name, command in all_commands():
        if not hasattr(command, "list_commands"):
            (row,) = [row for row in rows if re.match(rf"\| `{name.removeprefix('peerd ')}\b", row)]
            options = {p.opts[-1] for p in command.params if p.opts[-1].startswith("--")}
            assert options - {"--home"} == set(re.findall(r"--[\w-]+", row.split("`")[1])), name


def test_every_setting_is_in_the_reference():
    def keys(section, prefix=""):
        for field in msgspec.structs.fields(section):
            if isinstance(field.default, msgspec.Struct):
                yield from keys(field.type, f"{field.name}.")
            else:
                yield prefix + field.name

    assert [key for key in keys(Config) if f"| `{key}` |" not in page("configuration.md")] == []
