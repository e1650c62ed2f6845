import os
import subprocess
from pathlib import Path

import pytest

from peerd.local import process_group
from peerd.runtime.memory import lasting_imports
from tests.support.forking import Forker
from tests.support.skips import NO_SHARED_DATA, NoSkips

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Several workers share each core, where more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes half a minute or more, so it starts early")
    if os.environ.get("CI") == "true":
        config.pluginmanager.register(NoSkips())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_imports():
        return (yield)


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other processes idle."""
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


@pytest.fixture(scope="session", autouse=True)
def forked():
    """Imports are most of what a small swarm costs."""
    with Forker() as forker, pytest.MonkeyPatch.context() as patch:
        patch.setattr(process_group, "subprocess", forker)
        yield forker


@pytest.fixture
def unforked(monkeypatch):
    monkeypatch.setattr(process_group, "subprocess", subprocess)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED
