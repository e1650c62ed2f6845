"""What a node does about a damaged rest, and what it says of a widened ring."""

import numpy as np
from msgspec.structs import replace

from peerd.store.round_store import read_spent
from tests.support.nodes import HONEST, NEVER
from tests.support.standin import task_text


async def test_a_damaged_rest_is_dropped_and_a_large_roster_is_mentioned(swarm_of):
    async with swarm_of(task_text(10_000, bits=8), HONEST) as nodes:
        await nodes.start_linked(*HONEST)
        await nodes.train(*HONEST)
        await nodes.reach(2)
        await nodes.train(*HONEST, seconds=NEVER)
        home, journal = nodes.homes["a"], nodes.running["a"].session.journal
        assert "ring_widened" not in nodes.warnings("a")
        journal.latest = replace(journal.latest, participants=list(map(str, range(17))))
        assert "17 sites, updates travel at 16 bits" in nodes.warnings("a")["ring_widened"]

    carried = read_spent(home, 1)[0].carried
    assert [path.name for path in home.rests.iterdir()] == [carried.rest]
    np.memmap(home.rests / carried.rest, np.uint8, "r+")[-10] ^= 1
    assert read_spent(home, 1)[0].carried == replace(carried, rest=None)
    (home.rests / carried.rest).write_bytes(b"")
    assert read_spent(home, 1)[0].carried.rest is None
