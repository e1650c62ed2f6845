"""A sum is hashed while it fills, and gets the digest that it would get whole."""

import hashlib
import random

import numpy as np

from peerd.aggregation.ring import BLOCK_VALUES, Ring
from peerd.protocol.sum.exchange import Exchange, HashSum, Plan
from peerd.protocol.sum.topologies import choose_topology


def test_only_finished_blocks_are_hashed_and_each_once():
    ring = Ring(50 * BLOCK_VALUES + 7, np.dtype("<u2"))
    plan = Plan(bytes(32), choose_topology(("a", "b", "c"), None, ring, None), ring, True)
    exchange, hasher, digests = Exchange(plan, "a"), hashlib.sha256(), []
    total = np.random.default_rng(0).integers(1 << 16, size=ring.size, dtype=ring.dtype)
    chance = random.Random(0)
    for number in sorted(range(len(plan.blocks)), key=lambda n: n + 10 * chance.random()):
        exchange.set_sum(number, total[plan.blocks[number]])
        if (words := exchange.next_to_hash()) is not None:
            digests.append(HashSum(hasher, words).run())
    assert len(digests) > 2 and digests[-1] == hashlib.sha256(total).digest()
    assert exchange.next_to_hash() is None
