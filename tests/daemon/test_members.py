"""Revocation, new tasks and a site's policy, among real nodes on loopback."""

import time

import pytest
from msgspec.structs import replace

from peerd.config.home import Home
from peerd.errors import ConfigError
from peerd.privacy.ledger import read_ledger
from peerd.protocol.effects import Send
from peerd.protocol.messages import News, Proposal, Votes
from peerd.protocol.sum.messages import Keys
from peerd.store import admin, statements
from peerd.store.audit import AuditLog
from tests.support.nodes import HONEST, STEPS
from tests.support.standin import task_text

PRIVACY = '[privacy]\nunit = "site"\nradius = 1.0\nnoise_multiplier = 4.0\n'


def set_policy(nodes, name, policy):
    nodes.homes[name].config.write_text(
        nodes.homes[name].config.read_text().split("[policy]")[0] + f"[policy]\n{policy}\n"
    )


def audited(nodes, name, kind):
    entries = AuditLog(nodes.homes[name].audit).entries()
    return [entry.fields for entry, _ in entries if entry.kind == kind]


async def test_a_revocation_closes_links_and_reaches_a_node_that_was_offline(swarm_of):
    async with swarm_of(task_text()) as nodes:
        await nodes.start_linked(*STEPS)
        await nodes.stop("c")
        admin.revoke(nodes.homes["a"], "liar")
        await nodes.running["a"].reload()
        await nodes.until(lambda: not nodes.linked("liar") and nodes.linked("b") == {"a"})
        assert "revoked" in nodes.warnings("liar")
        await nodes.stop("a", "liar")  # the owner need not stay online
        for statement in nodes.homes["liar"].revoked.iterdir():
            statement.unlink()  # it pretends not to know, and does not pass it on
        await nodes.start("c", "liar")
        await nodes.until(lambda: audited(nodes, "c", "revocation") and nodes.linked("c") == {"b"})
        await nodes.stop("b", "c")
        await nodes.start("c")
        assert "revoked" in nodes.running["c"].links.refusal(
            nodes.running["liar"].identity.credential
        )


async def test_an_old_task_or_member_list_cannot_be_replayed(swarm_of):
    async with swarm_of(task_text(kind="mean")) as nodes:
        await nodes.start_linked(*STEPS)
        old = nodes.running["liar"].gossip.everything()
        admin.revoke(nodes.homes["a"], "c")
        admin.publish(nodes.homes["a"], task_text(), "next.toml")
        await nodes.running["a"].reload()
        gossip = nodes.running["b"].gossip
        await nodes.until(lambda: gossip.signed_task.version == 2 and gossip.registry.revoked)
        newest = gossip.signed_task
        for news in (*old, News(replace(old[-1].signed_task, version=3))):
            nodes.inject("b", news)
        link = nodes.running["b"].links.linked[nodes.id("liar")]
        await nodes.until(lambda: nodes.running["b"].links.linked.get(link.id) is not link)
        assert gossip.signed_task == newest == statements.load_signed_task(nodes.homes["b"])
        assert not gossip.registry.admitted(nodes.id("c"))


async def test_what_the_owner_does_while_its_daemon_is_down_is_audited_once(swarm_of):
    async with swarm_of(task_text()) as nodes:
        for start in range(3):
            await nodes.start("a")
            await nodes.stop("a")
            if start == 0:
                admin.revoke(nodes.homes["a"], "c")
                admin.publish(nodes.homes["a"], task_text(5), "next.toml")
    assert [fields["name"] for fields in audited(nodes, "a", "revocation")] == ["c"]
    assert [fields["version"] for fields in audited(nodes, "a", "task")] == [1, 2]


async def test_a_round_that_a_crash_kept_from_the_audit_log_is_added_once(swarm_of):
    async with swarm_of(task_text(1), HONEST) as nodes:
        await nodes.start_linked(*HONEST)
        nodes.running["a"].audit.append = lambda kind, **fields: None
        await nodes.train(*HONEST)
        await nodes.reach(1)
        for _ in range(2):
            await nodes.stop("a")
            await nodes.start("a")
    assert audited(nodes, "a", "round") == audited(nodes, "b", "round")[1:] != []


async def test_a_task_below_a_floor_is_held_until_the_site_agrees(swarm_of):
    async with swarm_of(task_text(1, kind="mean")) as nodes:
        set_policy(nodes, "liar", "secure_only = true")
        await nodes.start_linked(*STEPS)
        await nodes.train(*STEPS)
        await nodes.reach(1)
        assert "unmasked" in nodes.warnings("liar")["task_held"]
        assert "secure_only" in nodes.trainers["liar"].refusal and not nodes.sent("liar", Keys)
        set_policy(nodes, "liar", "")
        await nodes.running["liar"].reload()
        assert "task_held" not in nodes.warnings("liar")


async def test_a_site_works_only_with_its_listed_members(swarm_of):
    async with swarm_of(task_text(1)) as nodes:
        listed = [statements.load_credential(nodes.homes[name]).fingerprint for name in "bc"]
        set_policy(nodes, "a", f"members = {listed}")
        await nodes.start(*STEPS)
        await nodes.until(lambda: len(nodes.linked("b")) == 3 and len(nodes.linked("a")) == 2)
        await nodes.train(*STEPS)
        await nodes.reach(1)
        assert nodes.linked("a") == {"b", "c"}
        rosters = {proposal.id: proposal.roster for proposal in nodes.sent("a", Proposal)}
        assert not any(nodes.id("liar") in rosters[attempt] for attempt in nodes.entered("a"))


async def test_a_model_that_only_unlisted_members_signed_is_not_taken_up(swarm_of):
    async with swarm_of(task_text(1, 2, kind="mean")) as nodes:
        set_policy(
            nodes, "a", f"members = {[statements.load_credential(nodes.homes['b']).fingerprint]}"
        )
        await nodes.start_linked("b", "c", "liar")
        await nodes.train("c", "liar")
        await nodes.reach(1, ["b"])
        await nodes.start("a")

        def times_told():
            sends = (effect for effect, _ in nodes.effects["b"] if isinstance(effect, Send))
            return sum(isinstance(s.message, Votes) and nodes.id("a") in s.to for s in sends)

        await nodes.until(lambda: times_told() >= 3 or nodes.round("a") == 1)
        assert nodes.round("a") == -1


async def test_a_node_stops_at_its_budget_and_a_restart_or_new_task_does_not_renew_it(swarm_of):
    async with swarm_of(task_text(3, 4) + PRIVACY) as nodes:
        set_policy(nodes, "b", "max_epsilon = 1.6")  # two rounds cost 1.48, and three 1.85

        def paid():
            return sum(a.updates for a in read_ledger(nodes.homes["b"].ledger).accounts.values())

        unpaid = []
        nodes.effects["b"] = Checked(lambda: unpaid.append(len(nodes.revealed("b")) - 1 - paid()))
        await nodes.start_linked(*STEPS)
        await nodes.train(*STEPS)
        await nodes.until(lambda: "privacy_budget" in nodes.warnings("b"))
        assert (nodes.round("b"), paid(), max(unpaid)) == (2, 2, 0)
        assert 1.4 < nodes.running["b"].session.budget.report().epsilon < 1.6
        await nodes.stop("b")
        admin.publish(nodes.homes["a"], task_text(1) + PRIVACY, "next.toml")
        await nodes.running["a"].reload()
        await nodes.start("b")
        await nodes.until(lambda: nodes.task_version("b") == 2)
        await nodes.train("b")
        await nodes.until(lambda: all(nodes.view(name).finished for name in HONEST))
        assert nodes.id("b") not in nodes.commits("b")[-1].certificate.outcome.roster
        assert paid() == 2


class Checked(list):
    """Calls back as each effect is about to be carried out."""

    def __init__(self, check):
        self._check = check

    def append(self, effect):
        super().append(effect)
        self._check()


def test_an_expired_invitation_is_refused(tmp_path, monkeypatch):
    owner, now = Home(tmp_path / "owner"), time.time()
    admin.create(owner, task_text(), "task.toml", signaling="ws://127.0.0.1:1", data=None)
    invitation = admin.invite(owner, "late", valid_seconds=60)
    monkeypatch.setattr(time, "time", lambda: now + 600)
    with pytest.raises(ConfigError, match="expired"):
        admin.join(Home(tmp_path / "late"), invitation, "late.invite", data=None)
