"""The audit log: what its chain shows, and what it survives."""

import json
import resource

import pytest
from click.testing import CliRunner

from peerd.cli.commands.audit import command
from peerd.config.home import Home
from peerd.errors import PeerdError
from peerd.store import admin
from peerd.store.audit import AuditLog
from tests.support.privacy_tasks import task_text


def filled(path, rounds=5, name="a"):
    log = AuditLog(path)
    for number in range(1, rounds + 1):
        log.append("round", round=number, participants=[name, "b"])
    return log


@pytest.fixture
def log(tmp_path):
    return filled(tmp_path / "audit.jsonl")


def kinds(log):
    return [entry.kind for entry, _ in log.entries()]


def test_the_chain_goes_on_across_restarts_and_long_entries(log):
    AuditLog(log.path).append("task", kind="secure", title="x" * 20_000)
    AuditLog(log.path).append("revocation", name="b")
    assert kinds(log) == ["round"] * 5 + ["task", "revocation"]
    assert log.path.stat().st_mode & 0o077 == 0


def test_any_changed_byte_is_found(log):
    whole = log.path.read_bytes()
    for position in range(len(whole)):
        changed = bytearray(whole)
        changed[position] ^= 1
        log.path.write_bytes(changed)
        with pytest.raises(PeerdError, match="not intact"):
            kinds(log)


@pytest.mark.parametrize(
    "kept", [[1, 2, 3, 4], [0, 1, 3, 4], [0, 2, 1, 3, 4], [0, 1, 1, 2, 3, 4], [0, 1, 2, 3], []]
)
def test_removed_or_moved_entries_are_found_even_after_more_are_added(log, kept):
    lines = log.path.read_bytes().splitlines(keepends=True)
    log.path.write_bytes(b"".join(lines[index] for index in kept))
    for _ in range(3):
        with pytest.raises(PeerdError, match="not intact"):
            kinds(log)
        AuditLog(log.path).append("round", round=6)


def test_a_log_without_its_end_mark_is_not_called_intact(log):
    log.path.with_name("audit.jsonl.end").unlink()
    with pytest.raises(PeerdError, match="marks its end"):
        kinds(log)
    log.append("round", round=6)
    assert kinds(log) == ["round"] * 5 + ["mark_lost", "round"]


def test_a_line_torn_by_a_crash_is_dropped(log):
    with log.path.open("ab") as file:
        file.write(b'{"entry":{"version":1,"num')
    assert len(kinds(log)) == 5
    AuditLog(log.path).append("task", version=2)
    assert kinds(log)[4:] == ["round", "task"]


def test_a_full_disk_leaves_a_counted_gap(log):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.path.stat().st_size + 30, limits[1]))
    try:
        log.append("round", round=6)
        log.append("round", round=7)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    log.append("round", round=8)
    fields = [entry.fields for entry, _ in log.entries()]
    assert fields[5:] == [{"lost_entries": 2}, {"round": 8}]


def test_a_noted_hash_exposes_a_rewritten_log(tmp_path):
    home = Home(tmp_path)
    admin.create(home, task_text(top='scheme = "local"'), "task", signaling=None, data=None)

    def audit(*words):
        arguments = [*words, "--home", str(home.path)]
        return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout

    filled(home.audit, name="\x1b[2J\u202e")
    noted = json.loads(audit("verify", "--json"))["hash"]
    filled(home.audit, 2)
    assert "Entries: 7" in audit("verify", "--expect", noted)
    shown = audit("show").splitlines()
    assert len(shown) == 7 and all(line.isprintable() for line in shown)
    for path in home.path.glob("audit.*"):
        path.unlink()
    filled(home.audit, 7)
    assert "Intact" in audit("verify")
    with pytest.raises(PeerdError, match="rewritten"):
        audit("verify", "--expect", noted)
