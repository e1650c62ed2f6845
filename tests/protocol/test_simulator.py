"""The round machine under seeded faults, and proof that the referee can fail it."""

from collections import Counter

import pytest

from peerd.protocol import catchup, inbox, machine
from peerd.protocol.context import Context
from peerd.protocol.exchange import Exchange
from tests.simulator.node import Disk
from tests.simulator.referee import Violation
from tests.simulator.world import STEPS, simulate


@pytest.mark.parametrize("first", range(0, 500, 125))
def test_the_promises_hold_under_seeded_faults(first):
    counts = Counter()
    for seed in range(first, first + 125):
        counts.update(simulate(seed))
    assert all(counts[f"fault at {step}"] for step in STEPS)
    assert counts["failed attempts"] and counts["exactly min_peers"]


def test_a_seed_replays_exactly():
    assert [simulate(seed) for seed in range(5)] == [simulate(seed) for seed in range(5)]


def forget_spent_updates(monkeypatch):
    monkeypatch.setattr(Disk, "spend", lambda disk, spent: None)


def commit_on_too_few_signatures(monkeypatch):
    for module in (catchup, inbox, machine):
        monkeypatch.setattr(module, "commits", lambda ctx, proof: len(proof.votes) >= 2)


def add_repeated_shares(monkeypatch):
    add_share = Exchange.add_share

    def careless(exchange, sender, number, words):
        if sender in exchange._senders.get(number, ()):
            exchange.total[exchange.plan.block(number)] += words
        return add_share(exchange, sender, number, words)

    monkeypatch.setattr(Exchange, "add_share", careless)


def adopt_any_other_head(monkeypatch):
    monkeypatch.setattr(Context, "is_news", lambda ctx, head: head != ctx.head)


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (forget_spent_updates, "opened twice"),
        (commit_on_too_few_signatures, "threshold"),
        (add_repeated_shares, "wrong mean"),
        (adopt_any_other_head, "fell in rank"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, promise):
    plant(monkeypatch)
    with pytest.raises(Violation, match=promise):
        for seed in range(500):
            simulate(seed)
