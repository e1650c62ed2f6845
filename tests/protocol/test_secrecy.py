"""What a curious member, or all but two together, can make of everything that they receive."""

import numpy as np
import pytest

from peerd.aggregation import masks
from peerd.aggregation.masks import Masks, Secrets, Stream
from peerd.protocol import attempt
from peerd.protocol.effects import SendBulk
from peerd.protocol.messages import Bulk, Keys, Seeds
from tests.simulator import node
from tests.simulator.scenario import HUB, Scenario, make_task
from tests.simulator.world import World


def contributions_as_seen(monkeypatch, names, curious_count, **task):
    """For each other member: its blocks less every stream that the curious know, and its update."""
    drawn = {}

    class KeptSecrets(Secrets):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            drawn[self.public] = self

    monkeypatch.setattr(attempt, "Secrets", KeptSecrets)
    monkeypatch.setattr(node, "SIZE", 60_000)
    world = World(Scenario(make_task(rounds=1, **task), tuple(names)))
    curious, received, kept = {each.id for each in world.nodes[:curious_count]}, [], {}

    def record(sender, receiver, effect):
        if (current := sender.machine.attempt) and current.terms and current.proposal.round == 1:
            kept["terms"] = current.terms  # public: every member derives the same
        if {receiver.id, sender.id} & curious:
            received.append((sender.id, effect))

    world.swallow = record
    assert world.run(world.converged)
    terms = kept["terms"]
    messages = [effect.message for _, effect in received if not isinstance(effect, SendBulk)]
    seeds, publics, this = {}, {}, terms.plan.proposal.id
    for message in messages:
        if isinstance(message, Seeds) and message.attempt == this:
            seeds |= message.seeds
        elif isinstance(message, Keys) and message.proposal.id == this:
            publics[message.member] = message.pledge.exchange_key

    for member in publics.keys() - curious:
        added, subtracted = [], [seeds[member]]
        for spy in curious & publics.keys():
            pairs = drawn[publics[spy]].agree(spy, {member: publics[member]})
            added += pairs.added
            subtracted += pairs.subtracted
        known = np.zeros(terms.plan.size, np.uint32)
        Masks(*([Stream(s, terms.context) for s in each] for each in (added, subtracted))).apply(
            known
        )
        update = world.by_id[member].trained.local.arrays[0] - terms.head.arrays[0]
        blocks = [
            (terms.plan.block(e.header.number), np.frombuffer(e.payload, np.uint32))
            for sender, e in received
            if sender == member and isinstance(e, SendBulk) and e.header[:2] == (this, Bulk.SHARE)
        ]
        seen = np.concatenate([words + known[part] for part, words in blocks])
        yield seen, np.concatenate([update[part] for part, _ in blocks])


def assert_hidden(seen, update):
    assert len(seen) >= 10_000
    for byte in seen.view(np.uint8).reshape(-1, 4).T:
        expected = len(seen) / 256
        chi_squared = ((np.bincount(byte, minlength=256) - expected) ** 2 / expected).sum()
        assert chi_squared < 255 + 6 * np.sqrt(2 * 255), "not uniform"
    correlation = np.corrcoef(seen.view(np.int32), update)[0, 1]
    assert abs(correlation) < 5 / np.sqrt(len(seen)), "correlated"


CASES = {
    "one member": ("abc", 1, {}),
    "all but two": ("abcde", 3, {}),
    "the hub": ([HUB, "a", "b", "c"], 1, {"hub": HUB}),
}


@pytest.mark.parametrize(("names", "curious", "task"), CASES.values(), ids=CASES)
def test_a_contribution_stays_uniform_after_every_known_stream_is_removed(
    monkeypatch, names, curious, task
):
    views = list(contributions_as_seen(monkeypatch, names, curious, **task))
    assert len(views) == len(names) - curious
    for seen, update in views:
        assert_hidden(seen, update)


def test_the_check_fails_without_the_pairwise_masks(monkeypatch):
    masking = masks.masking
    monkeypatch.setattr(
        masks, "masking", lambda seed, _, context: masking(seed, masks.Pairs(), context)
    )
    for seen, update in contributions_as_seen(monkeypatch, [HUB, "a", "b", "c"], 1, hub=HUB):
        assert np.corrcoef(seen.view(np.int32), update)[0, 1] > 0.999
        with pytest.raises(AssertionError, match="not uniform"):
            assert_hidden(seen, update)


def test_the_check_fails_with_only_the_curious_members_own_pairs(monkeypatch):
    """With two members, all pairwise streams are known. So the removal itself is right."""
    [(seen, update)] = contributions_as_seen(monkeypatch, "ab", 1, min_peers=2)
    assert np.corrcoef(seen.view(np.int32), update)[0, 1] > 0.999
