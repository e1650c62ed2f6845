"""The systemd files, as shipped and as installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import peerd
from tests.support.machines import CHECKOUT

pytestmark = pytest.mark.usefixtures("no_node_of_this_machine")

UNITS = ["peerd.service", "peerd@.service", "peerd-signaling.service"]
MAX_EXPOSURE = 2.0


def analyze(*words):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs the systemd package")
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(Path.cwd())}
    result = subprocess.run(
        ["systemd-analyze", *words], capture_output=True, text=True, env=environment
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("unit", UNITS)
def test_units_verify_and_are_confined(unit):
    peerd("service", "install", "--gpu", "--root", "stage")
    for folder in (CHECKOUT / "systemd", Path("stage/etc/systemd/system").absolute()):
        assert analyze("verify", folder / unit) == ""
        report = analyze("security", "--offline=true", folder / unit)
        assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= MAX_EXPOSURE


def test_the_template_differs_from_the_unit_only_by_its_instance():
    def settings(name):
        lines = (CHECKOUT / "systemd" / name).read_text().splitlines()
        return [re.sub("[- ]%i", "", line) for line in lines if not line.startswith("#")]

    assert settings("peerd@.service") == settings("peerd.service")


def test_a_user_unit_runs_this_python_on_the_chosen_home(tmp_path):
    result = peerd("service", "install", "--user", "--root", "stage", "--home", "my 100% node")
    unit = Path(result.stdout.strip()).absolute()
    assert str(unit).endswith("/config/systemd/user/peerd.service")
    assert f'Environment="PEERD_HOME={tmp_path}/my 100%% node"' in unit.read_text()
    assert sys.executable in unit.read_text()
    assert analyze("--user", "verify", unit) == ""
