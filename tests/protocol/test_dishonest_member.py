"""A member with a genuine seat breaks the protocol. It is a real node whose output is altered."""

import dataclasses
import os

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from peerd.aggregation.codecs.base import Declaration
from peerd.aggregation.masks import seed_hash
from peerd.aggregation.pairs import Secrets
from peerd.api.trainer_messages import Hurry
from peerd.membership.invitation import parse_invitation
from peerd.membership.keys import SigningKey
from peerd.membership.seats import claim_seat, issue_seat
from peerd.membership.signed_task import FileRef
from peerd.privacy.budget import task_bounds
from peerd.protocol.effects import Bulk, Send, SendBulk
from peerd.protocol.events import AttemptFailed
from peerd.protocol.head import Certificate, Head
from peerd.protocol.messages import (
    Abort,
    Fetch,
    HaveLayout,
    News,
    Proposal,
    Status,
    Vote,
    Votes,
    WantLayout,
)
from peerd.protocol.sum.messages import Confirm, Keys, Pledge, Seeds
from peerd.store import admin
from tests.support.nodes import HONEST, NEVER, STEPS
from tests.support.standin import task_text

NO_TIMEOUTS = {"straggler_seconds": 600, "stall_seconds": 600}


async def lie_in_wait(nodes):
    """The honest stand ready after round 0, and wait for the liar, which is still training."""
    await nodes.start_linked(*STEPS)
    await nodes.train("liar", seconds=NEVER)
    await nodes.until(lambda: all(status_at(nodes, name, "liar") == "ready" for name in HONEST))
    await nodes.train(*HONEST)
    await all_ready(nodes, 0)


async def take_part_once(nodes):
    await nodes.until(lambda: nodes.trainers["liar"].orders)
    nodes.running["liar"].session.bridge.connection.send(Hurry(1))


def status_at(nodes, name, about):
    status = nodes.view(name).statuses.get(nodes.id(about))
    return status and status.activity


async def all_ready(nodes, number):
    def ready():
        statuses = nodes.view("liar").statuses.values()
        return sum(bool(s.ticket and s.head and s.head.round == number) for s in statuses) == 3

    await nodes.until(lambda: ready() and nodes.round("liar") == number)


def proposal_of(nodes, members):
    statuses = nodes.view("liar").statuses
    own, tickets = statuses[nodes.id("liar")], {m: s.ticket for m, s in statuses.items()}
    return Proposal(
        nonce=bytes(32),
        task_digest=own.task_digest,
        base=own.head,
        layout=own.layout,
        roster=tuple(sorted(members)),
        hub=None,
        tickets={member: tickets.get(member) or 1 for member in members},
    )


def keys_of(identity, proposal, weight=1, bounds=(0,)):
    secrets = Secrets(identity.id, os.urandom)
    _, public, kem = secrets.party
    declared = msgspec.msgpack.encode(Declaration(weight, bounds))
    pledge = Pledge(public, seed_hash(secrets.seed), secrets.party.pledged().kem_key, declared)
    signature = identity.key.sign("keys", (proposal.id, pledge.plain()))
    return Keys(proposal.id, identity.id, pledge, signature, kem)


async def deliver(nodes, name, *messages):
    """Send, and wait until the member has dealt with it all. Returns whether it cut the link."""
    liar = nodes.id("liar")
    await nodes.until(lambda: status_at(nodes, name, "liar") and status_at(nodes, "liar", name))
    lost, answers = nodes.links_lost[name, liar], len(nodes.sent(name, HaveLayout))

    def cut():
        return nodes.links_lost[name, liar] > lost

    for message in (*messages, WantLayout()):
        nodes.inject(name, message)
    await nodes.until(lambda: cut() or len(nodes.sent(name, HaveLayout)) > answers)
    return cut()


async def honest_go_on(nodes, number=1):
    await nodes.stop("liar")
    await nodes.reach(number)
    nodes.check_promises()


def failures(nodes, name):
    return [effect for effect, _ in nodes.effects[name] if isinstance(effect, AttemptFailed)]


def in_first_attempt(nodes, alter):
    """Have the liar alter what it sends in the first attempt at round 1, whose id this collects."""
    attacked = []

    def lie(effect):
        message = getattr(effect, "message", None)
        if isinstance(message, Keys) and nodes.round("liar") == 0 and not attacked:
            attacked.append(message.attempt)
        subject = effect.header.subject if isinstance(effect, SendBulk) else None
        subject = getattr(message, "attempt", subject)
        return alter(effect) if subject in attacked else [effect]

    nodes.lie = lie
    return attacked


async def test_a_roster_below_the_threshold_is_refused(swarm_of):
    async with swarm_of(task_text(1, **NO_TIMEOUTS)) as nodes:
        await lie_in_wait(nodes)
        a, liar, before = nodes.id("a"), nodes.id("liar"), nodes.entered("a")
        for roster in ([a], [a, liar], [a, liar, liar], [a, liar, "f" * 32]):
            proposal = proposal_of(nodes, roster)
            await deliver(nodes, "a", proposal, keys_of(nodes.running["liar"].identity, proposal))
            assert proposal.id in {abort.attempt for abort in nodes.sent("a", Abort)}
        assert nodes.entered("a") == before
        await honest_go_on(nodes)


async def test_different_rosters_for_different_members_open_nothing(swarm_of):
    async with swarm_of(task_text(1, **NO_TIMEOUTS)) as nodes:
        await lie_in_wait(nodes)
        liar, told = nodes.running["liar"].identity, {}
        for name, partner in ("ab", "bc", "ca"):
            told[name] = proposal_of(nodes, [nodes.id(name), nodes.id(partner), liar.id])
            nodes.inject(name, told[name])
            nodes.inject(name, keys_of(liar, told[name]))
        ids = {proposal.id for proposal in told.values()}
        await nodes.until(lambda: all(failures(nodes, name) for name in HONEST))
        await honest_go_on(nodes)
        assert len(ids & set.union(*map(nodes.entered, HONEST))) > 1
        assert not ids & set.union(*map(nodes.revealed, HONEST))


@pytest.mark.parametrize("hub", [{}, {"scheme": "federated", "hub": "liar"}], ids=["peer", "hub"])
async def test_a_wrong_slice_sum_sent_to_some_is_never_opened(swarm_of, hub):
    def skew(effect):
        if not isinstance(effect, SendBulk) or effect.header.kind is not Bulk.SUM:
            return [effect]
        wrong = (np.frombuffer(effect.payload, np.uint32) + 1).view(np.uint8).data
        others = tuple(set(effect.to) - {nodes.id("a")})
        return [
            SendBulk((nodes.id("a"),), effect.header, wrong),
            dataclasses.replace(effect, to=others),
        ]

    async with swarm_of(task_text(1, 3 if hub else 4, **hub, **NO_TIMEOUTS)) as nodes:
        attacked = in_first_attempt(nodes, skew)
        await nodes.start_linked(*STEPS)
        await nodes.train(*(HONEST if hub else STEPS))
        await nodes.reach(1)
        assert any("different sum" in f.reason for name in STEPS for f in failures(nodes, name))
        for name in HONEST:
            assert attacked[0] in nodes.entered(name) - nodes.revealed(name)
        nodes.check_promises()


async def test_a_wrong_seed_commits_nothing_and_the_update_is_not_used_again(swarm_of):
    def withhold(effect):
        return [] if isinstance(getattr(effect, "message", None), Seeds) else [effect]

    async with swarm_of(task_text(1, **NO_TIMEOUTS)) as nodes:
        attacked = in_first_attempt(nodes, withhold)
        await lie_in_wait(nodes)
        await take_part_once(nodes)
        await nodes.until(lambda: all(nodes.revealed(name) & {*attacked} for name in HONEST))
        for name in HONEST:
            assert await deliver(nodes, name, Seeds(attacked[0], {nodes.id("liar"): bytes(32)}))
        await honest_go_on(nodes)
        for name in HONEST:
            assert nodes.id("liar") not in nodes.commits(name)[-1].certificate.outcome.roster
            assert any(order.salt for order in nodes.trainers[name].orders)


async def test_a_replayed_round_changes_nothing(swarm_of):
    async with swarm_of(task_text(2, **NO_TIMEOUTS)) as nodes:
        await lie_in_wait(nodes)
        await take_part_once(nodes)
        await all_ready(nodes, 1)
        before = {name: (nodes.entered(name), nodes.view(name).head) for name in HONEST}
        heard = [effect for name in STEPS for effect, _ in nodes.effects[name]]
        messages = [e.message for e in heard if isinstance(e, Send)]
        old = [m for m in messages if isinstance(m, Proposal | Keys | Confirm | Seeds | Vote)]
        fresh = proposal_of(nodes, [*map(nodes.id, STEPS)])
        stale = replace(fresh, base=[m for m in old if isinstance(m, Proposal)][-1].base)
        for name in HONEST:
            for block in (effect for effect in heard if isinstance(effect, SendBulk)):
                mesh = nodes.running["liar"].links.mesh
                mesh.send_bulk(nodes.id(name), block.header.encode(), block.payload)
            await deliver(nodes, name, *old, stale)
            assert (nodes.entered(name), nodes.view(name).head) == before[name]
        old_keys = next(
            m for m in reversed(old) if isinstance(m, Keys) and m.member == nodes.id("liar")
        )
        assert await deliver(nodes, "a", fresh, replace(old_keys, attempt=fresh.id))
        await honest_go_on(nodes, 2)


async def test_a_forged_head_is_never_fetched(swarm_of):
    async with swarm_of(task_text(1, **NO_TIMEOUTS)) as nodes:
        await lie_in_wait(nodes)
        liar, commit = nodes.running["liar"].identity, nodes.commits("liar")[-1]
        genuine, weights = commit.certificate, commit.weights.canonical()
        weights.arrays[0][:] = 666
        head = Head(1, 1, *weights.digests())
        outcome = replace(genuine.outcome, head=head, file=FileRef(head.digest, len(weights.data)))
        own = liar.key.sign("head", outcome.plain())
        padded = replace(outcome, roster=(liar.id, "e" * 32, "f" * 32))
        forgeries = [
            Certificate(outcome, {liar.id: own}),
            Certificate(
                padded, dict.fromkeys(padded.roster, liar.key.sign("head", padded.plain()))
            ),
            Certificate(outcome, dict.fromkeys(outcome.roster, own)),
            Certificate(outcome, genuine.votes),
        ]
        store = nodes.running["liar"].session.round_store
        store.commit(forgeries[0], weights)
        assert store.read(head.digest, 0, 8)  # it would serve the forgery if asked
        nodes.lie = lambda send: [claiming(head, send) if is_status(send) else send]
        await nodes.until(lambda: all(nodes.view(n).statuses[liar.id].head == head for n in HONEST))
        cut = [
            await deliver(nodes, name, Votes(forgery))
            for name, forgery in zip("aabc", forgeries, strict=True)
        ]
        assert cut == [False, False, True, True]
        await honest_go_on(nodes)
        assert not any(f.digest == head.digest for name in HONEST for f in nodes.sent(name, Fetch))


def is_status(effect):
    return isinstance(getattr(effect, "message", None), Status)


def claiming(head, send):
    return Send(send.to, replace(send.message, head=head, activity="training"))


async def test_a_forged_seat_is_not_admitted(swarm_of):
    async with swarm_of(task_text(1, **NO_TIMEOUTS)) as nodes:
        await lie_in_wait(nodes)
        liar, seat_key = nodes.running["liar"].identity, SigningKey.generate()
        seat = replace(issue_seat(liar.key, "twin", seat_key, 2**36), swarm=liar.swarm)
        twin = claim_seat(seat, seat_key, SigningKey.generate(), 0)
        assert await deliver(nodes, "a", News(members=(twin.credential,)))
        assert twin.id not in nodes.running["a"].session.members.registry.members
        await honest_go_on(nodes)


async def test_a_second_claim_of_a_seat_cannot_speak_for_it(swarm_of, monkeypatch):
    invitations, join = [], admin.join

    def leak(home, text, *arguments, **settings):
        invitations.append(parse_invitation(text, "the mail"))
        return join(home, text, *arguments, **settings)

    monkeypatch.setattr(admin, "join", leak)
    async with swarm_of(task_text(1, **NO_TIMEOUTS)) as nodes:
        await lie_in_wait(nodes)
        liar, mail = nodes.running["liar"].identity, invitations[0]
        twin = claim_seat(mail.seat, SigningKey(mail.secret), SigningKey.generate(), 0)
        await deliver(nodes, "a", News(members=(twin.credential,)))
        await nodes.until(lambda: all("seat_claimed_twice" in nodes.warnings(n) for n in HONEST))
        proposal = proposal_of(nodes, [nodes.id("a"), twin.id, liar.id])
        assert await deliver(nodes, "a", proposal, keys_of(twin, proposal), keys_of(liar, proposal))
        await honest_go_on(nodes)
        blocks = [effect for effect, _ in nodes.effects["a"] if isinstance(effect, SendBulk)]
        assert proposal.id not in {block.header.subject for block in blocks}


@pytest.mark.parametrize(("weight", "widening"), [(2**30, 0), (1, 30)])
async def test_a_member_cannot_round_the_noise_away(swarm_of, weight, widening):
    privacy = '[privacy]\nunit = "site"\nradius = 1.0\nepsilon = 8.0\nhonest_members = 2\n'
    async with swarm_of(task_text(1, **NO_TIMEOUTS) + privacy) as nodes:
        await lie_in_wait(nodes)
        liar, task = nodes.running["liar"].identity, nodes.running["liar"].session.task
        (bound,) = task_bounds(task, nodes.commits("liar")[-1].weights.layout)
        proposal = proposal_of(nodes, [*map(nodes.id, STEPS)])
        for name in HONEST:
            nodes.inject(name, proposal)
            nodes.inject(name, keys_of(liar, proposal, weight, (bound + widening,)))
        await nodes.until(lambda: all(failures(nodes, name) for name in HONEST))
        assert any("weight or bounds" in failures(nodes, name)[0].reason for name in HONEST)
        blocks = [e for name in HONEST for e, _ in nodes.effects[name] if isinstance(e, SendBulk)]
        assert proposal.id not in {block.header.subject for block in blocks}


@pytest.mark.parametrize("kind", ["secure", "mean", "robust"])
async def test_a_mean_out_of_bounds_is_refused_and_the_last_model_stays(swarm_of, kind):
    async with swarm_of(task_text(1, kind=kind, max_update=50)) as nodes:
        await nodes.start_linked(*HONEST)
        await nodes.train("a")
        await nodes.train("b", "c", train=lambda weights, _: {"w": weights["w"] + 1e30})
        await nodes.until(lambda: "mean_refused" in nodes.warnings("a"))
        assert nodes.round("a") == 0 and not nodes.commits("a")[-1].weights.read(0).any()
