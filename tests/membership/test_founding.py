"""Making nodes and invitations."""

import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError
from peerd.membership.invitation import parse_invitation
from peerd.membership.keys import SigningKey
from peerd.membership.seats import MAX_ROSTER, claim_seat
from peerd.store import admin, statements
from tests.support.standin import task_text


@pytest.fixture
def owner(tmp_path):
    home = Home(tmp_path / "owner")
    admin.create(home, task_text(), "task.toml", signaling="ws://127.0.0.1:1", data=None)
    return home


def test_keys_are_made_on_site_and_only_its_user_can_read_them(owner, tmp_path):
    line, home = admin.invite(owner, "b"), Home(tmp_path / "b")
    mailed = "> " + "\r\n> ".join(line[i : i + 70] for i in range(0, len(line), 70))
    identity = admin.join(home, mailed, "b.invite", data=None)
    assert identity.credential.is_genuine() and statements.load_identity(home).id == identity.id
    assert identity.key.secret != parse_invitation(line, "").secret
    for path in (home.node_key, owner.node_key, owner.owner_key):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(PeerdError, match="already holds a node"):
        admin.join(home, line, "b.invite", data=None)
    with pytest.raises(PeerdError, match="Only the swarm's owner"):
        admin.invite(home, "c")


def altered_task(line):
    invitation = parse_invitation(line, "")
    signed_task = replace(invitation.signed_task, task=task_text(kind="mean"))
    return replace(invitation, signed_task=signed_task).line()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda line: line[:-9], "cut short"),
        (lambda line: "hello", "not an invitation"),
        (lambda line: line.replace("peerd1-", "peerd2-"), "upgrade peerd at this site"),
        (altered_task, "changed after the owner signed"),
    ],
)
def test_a_bad_invitation_is_named_and_leaves_nothing_behind(owner, tmp_path, spoil, complaint):
    with pytest.raises(ConfigError, match=f"b.invite .*{complaint}"):
        admin.join(Home(tmp_path / "b"), spoil(admin.invite(owner, "b")), "b.invite", data=None)
    assert not (tmp_path / "b").exists()


def test_an_expired_invitation_gives_no_seat(owner, tmp_path):
    line = admin.invite(owner, "b", valid_seconds=-5)
    with pytest.raises(ConfigError, match="expired"):
        admin.join(Home(tmp_path / "b"), line, "b.invite", data=None)
    invitation = parse_invitation(line, "")
    keys = SigningKey(invitation.secret), SigningKey.generate()
    assert not claim_seat(invitation.seat, *keys, int(time.time())).credential.is_genuine()


def test_a_name_is_taken_until_its_seat_is_revoked(owner):
    admin.invite(owner, "b")
    with pytest.raises(PeerdError, match="already has a seat"):
        admin.invite(owner, "b")
    revoked = admin.revoke(owner, "b")
    assert parse_invitation(admin.invite(owner, "b"), "").seat.id != revoked.id


def test_a_swarm_above_the_roster_limit_is_refused(owner):
    for number in range(MAX_ROSTER - 1):
        admin.invite(owner, f"site-{number}")
    with pytest.raises(PeerdError, match=f"at most {MAX_ROSTER}"):
        admin.invite(owner, "one too many")


def test_a_local_task_cannot_bring_files_to_other_sites(owner):
    local, files = task_text(scheme="local"), {"weights": b"some"}
    assert admin.publish(owner, local, "alone.toml", files).files
    admin.invite(owner, "b")
    with pytest.raises(ConfigError, match="weights would not reach"):
        admin.publish(owner, local, "alone.toml", files)


def test_a_lone_node_needs_a_server_before_a_swarms_task(tmp_path):
    home = Home(tmp_path / "home")
    admin.create(home, task_text(scheme="local"), "task.toml", signaling=None, data=None)
    with pytest.raises(ConfigError, match="names no server"):
        admin.publish(home, task_text(), "next.toml")


def test_a_windows_config_is_kept_and_a_path_that_is_not_utf8_is_refused(tmp_path):
    def create(home):
        admin.create(home, task_text(), "task.toml", signaling="ws://127.0.0.1:1", data=None)

    with pytest.raises(ConfigError, match="not UTF-8"):
        create(Home(tmp_path / "caf\udce9"))
    assert not list(tmp_path.iterdir())
    Home(tmp_path).config.write_bytes(b"# caf\xe9\n")
    create(Home(tmp_path))
    assert "# café" in Home(tmp_path).config.read_text()


def test_acts_at_the_same_moment_never_share_a_version_or_a_name(owner):
    texts = [task_text(rounds) for rounds in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        signed_tasks = list(pool.map(lambda text: admin.publish(owner, text, "next.toml"), texts))
        invitations = [pool.submit(admin.invite, owner, "b") for _ in texts]
    assert sorted(signed_task.version for signed_task in signed_tasks) == list(range(2, 10))
    assert all(
        statements.load_signed_task(owner, signed_task.version) == signed_task
        for signed_task in signed_tasks
    )
    assert sum(invitation.exception() is None for invitation in invitations) == 1


def test_a_damaged_seat_blocks_nothing_and_can_be_revoked_by_its_id(owner, caplog):
    lost = parse_invitation(admin.invite(owner, "b"), "").seat.id
    (owner.seats / f"{lost}.json").write_bytes(b"\0" * 40)
    admin.invite(owner, "c")
    assert f"`peerd revoke {lost}`" in caplog.text
    revoked = admin.revoke(owner, "c")
    admin.revoke(owner, lost)
    assert statements.load_registry(owner).revoked.keys() == {revoked.id, lost}


def test_a_revoked_seats_signatures_count_until_the_owner_publishes(owner, tmp_path):
    member = admin.join(Home(tmp_path / "b"), admin.invite(owner, "b"), "", data=None)
    statements.save_member(owner, member.credential)
    before = admin.publish(owner, task_text(), "next.toml")
    admin.revoke(owner, "b")
    after, registry = (
        admin.publish(owner, task_text(), "next.toml"),
        statements.load_registry(owner),
    )
    for signed_task in (before, after):
        registry.note_task(signed_task)
    assert registry.was_admitted(member.id, before.version)
    assert not registry.was_admitted(member.id, after.version)
    stripped = replace(after, revoked=())
    assert after.is_signed_by(member.swarm) and not stripped.is_signed_by(member.swarm)
