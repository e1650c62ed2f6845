"""With fixed secrets, a swarm's arithmetic gives the same bits from one change to the next."""

import hashlib

import pytest

from peerd.task.aggregation import Outer
from tests.support.simulator.scenario import HUB
from tests.support.simulator.stories import swarm

# Each with the start of its head's digest. Privacy noise is left out, since it passes through the
# CPU's own logarithm and cosine.
TASKS = {
    "secure": ({}, "fb65f222cc0f137096a81aca"),
    "statistics": ({"statistics": True}, "7c9587fc21879bfd9e6c308d"),
    "hub": ({"hub": HUB}, "fb65f222cc0f137096a81aca"),
    "16 bits": ({"bits": 16}, "e1b15189c35ae5cf5b2fa7a0"),
    "mean": ({"kind": "mean"}, "714947ca20980b7dc2b76954"),
    "robust": ({"kind": "robust"}, "16425a2d132056540eb1e34a"),
    "robust with a hub": ({"kind": "robust", "hub": HUB}, "16425a2d132056540eb1e34a"),
    "outer": ({"outer": Outer(), "max_update": 1.5}, "9a5c7adc1a580c41f514821d"),
}


@pytest.mark.parametrize(("settings", "digest"), TASKS.values(), ids=TASKS)
def test_three_rounds_end_on_the_known_digest(settings, digest):
    world = swarm([*"abcd", *[HUB] * ("hub" in settings)], rounds=3, min_peers=4, **settings)
    for node in world.nodes:
        node.entropy = hashlib.shake_128(node.name.encode()).digest
    assert world.run(world.converged)
    assert world.nodes[0].machine.head.digest.hex().startswith(digest)
