"""Queued tasks are published once each and in order, whatever comes between."""

from pathlib import Path

import pytest

from peerd.config.home import Home
from peerd.errors import PeerdError
from peerd.store import admin, queue, statements
from tests.support.commands import peerd
from tests.support.reports import external_task


def named(name):
    return f'name = "{name}"\n' + external_task().split("\n", 1)[1]


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    admin.create(home, named("first"), "task", signaling="ws://127.0.0.1:1", data=None)
    for name in ("second", "third"):
        queue.enqueue(home, named(name), "task", {"weights": name.encode()})
    return home


def in_force(home):
    signed_task = statements.load_signed_task(home)
    return signed_task.version, statements.task_of(signed_task).name


def test_a_task_that_was_published_meanwhile_is_not_displaced(home):
    admin.publish(home, named("urgent"), "task")
    queue.publish_next(home, 1)
    assert in_force(home) == (2, "urgent")
    queue.publish_next(home, 2)
    assert in_force(home) == (3, "second") and queue.queued_names(home) == ["third"]
    files = statements.attached_files(home, statements.load_signed_task(home))
    assert files["weights"].read_bytes() == b"second"


@pytest.mark.parametrize(
    ("where", "name", "left"),
    [(statements, "save_signed_task", ["second", "third"]), (Path, "unlink", ["third"])],
)
def test_a_crash_neither_loses_nor_repeats_a_task(home, monkeypatch, where, name, left):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(where, name, lambda *_, **__: 1 / 0)
        queue.publish_next(home, 1)
    assert queue.queued_names(home) == left
    for _ in range(3):
        queue.publish_next(home, in_force(home)[0])
    assert in_force(home) == (3, "third")


def test_a_damaged_entry_stops_the_queue_until_it_is_dropped(home):
    min((home.path / "queue").iterdir()).write_text("{")
    with pytest.raises(PeerdError, match="damaged"):
        queue.publish_next(home, 1)
    assert peerd("task", "queue", "--home", home.path).stdout == "1  (damaged)\n2  third\n"
    assert peerd("task", "queue", "--home", home.path, "--drop", 1).stdout == "1  third\n"
    assert "no task 2" in peerd("task", "queue", "--home", home.path, "--drop", 2, code=1).stderr
