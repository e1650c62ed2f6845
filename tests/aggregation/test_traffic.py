"""The forecast of a round's bytes, against what the round machine really sends."""

from collections import Counter

import pytest

from peerd.aggregation.traffic import forecast
from peerd.protocol.effects import SendBulk
from peerd.weights.layout import ModelLayout, TensorSpec
from tests.support.simulator.scenario import HUB
from tests.support.simulator.stories import swarm

TENSORS = (TensorSpec("matrix", "F32", (60, 20), True), TensorSpec("mean", "F32", (20,), False))


@pytest.mark.parametrize(
    "settings",
    [{}, {"bits": 16}, {"bits": 8, "rank": 2}, {"kind": "robust"}, {"hub": HUB}],
    ids=str,
)
def test_the_forecast_is_what_a_site_sends(settings):
    names = [*"abcd", *[HUB] * ("hub" in settings)]
    world, sent = swarm(names, rounds=3, min_peers=4, tensors=TENSORS, **settings), Counter()

    def count(sender, _, effect):
        if isinstance(effect, SendBulk) and sender.name != HUB:
            sent[world.referee.proposals[effect.header.subject].round] += len(effect.payload) / 4

    world.swallow = count
    assert world.run(world.converged)
    traffic = forecast(world.scenario.task, ModelLayout(TENSORS))
    assert traffic.bytes_per_round == pytest.approx((sent[1] + sent[2]) / 2, abs=1)
    assert traffic.last_round_bytes == pytest.approx(sent[3], abs=1)
