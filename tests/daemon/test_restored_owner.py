"""An owner whose home was restored from a backup, among real nodes on loopback."""

import shutil

import pytest

from peerd.membership.invitation import parse_invitation
from peerd.store import admin, statements
from tests.support.nodes import HONEST
from tests.support.standin import task_text


def back_up(home):
    """Returns a function that restores the home."""
    copy = shutil.copytree(home.path, home.path.with_name("backup"))

    def restore():
        shutil.rmtree(home.path)
        shutil.copytree(copy, home.path)

    return restore


async def go_on_to(nodes, version):
    for _ in range(version - 1):
        admin.publish(nodes.homes["a"], task_text(1), "next.toml")
    await nodes.start_linked(*HONEST)
    await nodes.until(lambda: all(nodes.task_version(n) == version for n in HONEST))


@pytest.mark.parametrize("version", [2, 3])
async def test_a_task_that_loses_to_one_from_before_the_restore_is_reported(swarm_of, version):
    async with swarm_of(task_text(1), HONEST) as nodes:
        restore = back_up(owner := nodes.homes["a"])
        await go_on_to(nodes, version)
        assert "task_displaced" not in nodes.warnings("a")
        await nodes.stop("a")
        restore()
        assert admin.publish(owner, task_text(7), "wanted.toml").version == 2
        await nodes.start("a")
        await nodes.until(lambda: "task_displaced" in nodes.warnings("a"))
        wanted = admin.publish(owner, task_text(7), "wanted.toml")
        await nodes.running["a"].reload()
        await nodes.until(
            lambda: all(nodes.running[n].gossip.signed_task == wanted for n in HONEST)
        )
        assert "task_displaced" not in nodes.warnings("a")


async def test_a_restored_owners_revocation_voids_no_committed_model(swarm_of):
    async with swarm_of(task_text(1), HONEST) as nodes:
        restore = back_up(owner := nodes.homes["a"])
        await go_on_to(nodes, 3)
        await nodes.train(*HONEST)
        await nodes.reach(1)
        head = nodes.view("b").head
        await nodes.stop("a")
        restore()
        admin.revoke(owner, "c")
        await nodes.start("a")
        await nodes.until(lambda: nodes.view("a").head == head)
        assert nodes.linked("a") == {"b"}


async def test_a_restored_owner_learns_of_later_invitations(swarm_of):
    async with swarm_of(task_text(1), HONEST) as nodes:
        admin.invite(owner := nodes.homes["a"], "again")
        restore = back_up(owner)
        await nodes.start_linked("a", "b")
        admin.revoke(owner, "again")
        later = [parse_invitation(admin.invite(owner, n), "").seat for n in ("again", "late")]
        await nodes.until(lambda: set(later) <= set(statements.load_seats(nodes.homes["b"])))
        await nodes.stop("a")
        restore()
        admin.revoke(owner, "again")  # only the seat that the backup knows
        await nodes.start("a")
        await nodes.until(lambda: set(later) <= set(admin.issued_seats(owner)))
        assert "'again' was revoked here" in nodes.warnings("a")["seat_unexpected"]
        assert [admin.revoke(owner, seat.name) for seat in later] == later
        await nodes.running["a"].reload()
        revoked = nodes.running["b"].gossip.registry.revoked
        await nodes.until(lambda: all(seat.id in revoked for seat in later))
        assert "seat_unexpected" not in nodes.warnings("a")
