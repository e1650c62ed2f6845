"""The round machine under seeded faults, and proof that the referee can fail it."""

from collections import Counter
from itertools import count, islice

import pytest

from peerd.aggregation import masks, pairs
from peerd.aggregation.dither import Dither
from peerd.protocol.contributions import Contributions
from peerd.protocol.head import Head
from peerd.protocol.spent import SpentMarks
from peerd.protocol.storage import Spend, StoreCandidate
from peerd.protocol.sum.attempt import Attempt
from peerd.protocol.sum.exchange import Exchange
from peerd.protocol.threshold import Threshold
from peerd.weights.rest import Rest
from tests.support.simulator.node import Disk
from tests.support.simulator.reference import undithered
from tests.support.simulator.scenario import FIGURE_LIES, LIES, draw
from tests.support.simulator.violation import Violation
from tests.support.simulator.world import STEPS, simulate


def seeds_where(fits, first=0):
    return islice((seed for seed in count(first) if fits(draw(seed))), 500)


@pytest.mark.long
@pytest.mark.parametrize("first", [0, 200])
def test_the_promises_hold_under_seeded_faults_and_lies(first):
    counts = Counter()
    for seed in range(first, first + 200):
        counts.update(simulate(seed))
    for lie in LIES + FIGURE_LIES:  # some are too rare to come up in every 200 seeds
        for seed in seeds_where(lambda scenario, lie=lie: lie in scenario.lies, 1000 + 50 * first):
            if counts[f"lie: {lie}"]:
                break
            counts.update(simulate(seed))
    met = [*(f"fault at {step}" for step in STEPS), *(f"lie: {lie}" for lie in LIES + FIGURE_LIES)]
    met += ["failed attempts", "exactly min_peers", "refused means", "Revocation", "SignedTask"]
    met += ["rounds with uneven slices", "forwarded rounds", "cheap starts"]
    met += ["rounds that outlived a link"]
    met += ["orders with a rest", "packed sums that a coalition read", "pooled figures"]
    assert [what for what in (*met, "sums that a coalition read") if not counts[what]] == []


def test_a_seed_replays_exactly():
    assert [simulate(seed) for seed in range(5)] == [simulate(seed) for seed in range(5)]


def forget_spent_updates(monkeypatch):
    monkeypatch.setattr(Disk, "spend", lambda disk, spent: None)


def commit_on_too_few_signatures(monkeypatch):
    monkeypatch.setattr(Threshold, "commits", lambda threshold, proof: len(proof.votes) >= 2)


def add_repeated_shares(monkeypatch):
    add_share = Exchange.add_share

    def careless(exchange, sender, number, words):
        progress = exchange.progress
        completed = add_share(exchange, sender, number, words)
        if exchange.progress == progress and not exchange.complete:
            exchange.block(number)[:] += words
        return completed

    monkeypatch.setattr(Exchange, "add_share", careless)


def adopt_any_other_head(monkeypatch):
    monkeypatch.setattr(Head, "outranks", lambda head, other: head != other)


def mask_nothing(monkeypatch):
    monkeypatch.setattr(masks.Masks, "apply", lambda masks, words, out: words)


def leave_out_the_own_mask(monkeypatch):
    def only_pairs(seed, pairs, context):
        sides = pairs.added, pairs.subtracted
        return masks.Masks(*([masks.Stream(key, context) for key in side] for side in sides))

    monkeypatch.setattr(masks, "masking", only_pairs)
    monkeypatch.setattr(masks, "unmasking", lambda seeds, context: masks.Masks())


def never_charge_the_ledger(monkeypatch):
    run = Spend.run
    monkeypatch.setattr(Spend, "run", lambda job, store: run(Spend(None, job.spent), store))


def sign_without_storing(monkeypatch):
    monkeypatch.setattr(StoreCandidate, "run", lambda job, store: None)


def reveal_without_confirmations(monkeypatch):
    hasty = property(lambda attempt: attempt.holds_sum and attempt.failure is None)
    monkeypatch.setattr(Attempt, "agreed", hasty)


def take_copied_keys(monkeypatch):
    """As the first release did: the pair's key is the bare X25519 secret, and is not confirmed."""
    monkeypatch.setattr(pairs, "derive", lambda curve, *_: pairs.PairKey(curve, *[bytes(32)] * 2))


def leave_out_the_dither(monkeypatch):
    monkeypatch.setattr(Dither, "change", undithered)


def take_an_equal_update(monkeypatch):
    monkeypatch.setattr(SpentMarks, "of_update", lambda marks, digest: None)


def keep_no_rest(monkeypatch):
    file = Rest.file
    monkeypatch.setattr(Rest, "file", lambda r: file(Rest(r.tensors, (0 * p for p in r.parts))))


def tell_no_trainer_what_was_opened(monkeypatch):
    booked = Contributions.note_booked
    monkeypatch.setattr(Contributions, "note_booked", lambda gives, spent: booked(gives, None))


# These bugs show only in some swarms, so no others are run.
SHOWS_IN = {
    take_copied_keys: lambda drawn: "copied key" in drawn.lies and not drawn.statistics,
    take_an_equal_update: lambda drawn: (
        drawn.heedless and drawn.task.secure and "two confirmations" in drawn.lies
    ),
}


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (mask_nothing, "private: a coalition (read an update|took the masks off)"),
        (leave_out_the_own_mask, "read a sum without the seeds"),
        (never_charge_the_ledger, "ledger was charged 0 times"),
        (sign_without_storing, "signed and not stored"),
        (reveal_without_confirmations, "without every confirmation"),
        (take_copied_keys, "a coalition read an update"),
        (leave_out_the_dither, "weights can split"),
        (take_an_equal_update, "opened twice"),
        (forget_spent_updates, "no mark on the disk"),
        (commit_on_too_few_signatures, "threshold"),
        (add_repeated_shares, "wrong mean"),
        (adopt_any_other_head, "fell in rank"),
        (keep_no_rest, "wrong mean"),
        (tell_no_trainer_what_was_opened, "keeps spent work"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, promise):
    plant(monkeypatch)
    with pytest.raises(Violation, match=promise) as caught:
        for seed in seeds_where(SHOWS_IN.get(plant, lambda _: True)):
            simulate(seed)
    (story,) = caught.value.__notes__
    assert story.startswith(f"seed {seed} at ") and "-> " in story and " of attempt " in story
