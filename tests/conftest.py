import asyncio
import gc
import os
import signal
import subprocess
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

from peerd.local import process_group
from peerd.runtime.memory import lasting_imports
from tests.support.forking import Forker, start_worker
from tests.support.skips import NO_SHARED_DATA, NoSkips

SHARED = Path(__file__).resolve().parents[2] / "shared"
FORKER = pytest.StashKey()
# Tasks with [privacy] are common enough in the tests to pay for this import only once.
WORKER_IMPORTS = ("opacus",) if find_spec("opacus") else ()

# Several workers share each core, where more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "long: takes half a minute or more, so its file starts early"
    )
    if os.environ.get("CI") == "true":
        config.pluginmanager.register(NoSkips())
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(20_000)  # the simulator makes many objects that die young
    parents = getattr(config, "workerinput", {}).get("parents")
    config.stash[FORKER] = forker = Forker(parents and Path(parents), WORKER_IMPORTS)
    config.add_cleanup(forker.close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """All of xdist's processes fork from the same parents."""
    node.workerinput["parents"] = str(node.config.stash[FORKER].start())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_imports():
        return (yield)


def pytest_collection_modifyitems(items):
    """A file with a long test that started last would leave the other processes idle."""
    early = {item.path for item in items if item.get_closest_marker("long")}
    items.sort(key=lambda item: item.path not in early)


@pytest.fixture(scope="session", autouse=True)
def forked(pytestconfig):
    """Imports are most of what a small swarm costs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process_group, "subprocess", forker := pytestconfig.stash[FORKER])
        yield forker


@pytest.fixture
def forked_workers(forked, monkeypatch):
    """For a daemon that runs in the test's own process."""
    monkeypatch.setattr(asyncio, "create_subprocess_exec", partial(start_worker, forked.start()))


@pytest.fixture
def unforked(monkeypatch):
    monkeypatch.setattr(process_group, "subprocess", subprocess)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED
