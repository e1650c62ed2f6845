import os
from pathlib import Path

import pytest

from tests.support.skips import NO_SHARED_DATA, NoSkips

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Several workers share each core, where more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def pytest_configure(config):
    if os.environ.get("CI") == "true":
        config.pluginmanager.register(NoSkips())


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED
