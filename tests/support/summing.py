"""One attempt's arithmetic for a whole roster, without the messages."""

import os
from itertools import combinations

import numpy as np

from peerd.aggregation.masks import Pairs, seed_hash
from peerd.aggregation.setup import Setup
from peerd.protocol.exchange import Exchange, Plan
from peerd.protocol.head import Head
from peerd.protocol.messages import Pledge, Proposal
from peerd.protocol.terms import Terms
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights
from tests.support.simulator.scenario import make_task

DTYPES = {"float64": "F64", "float32": "F32", "float16": "F16", "int64": "I64", "bool": "BOOL"}


def state_of(arrays, buffers=(), statistics=0):
    specs = [
        TensorSpec(k, DTYPES[v.dtype.name], v.shape, k not in buffers) for k, v in arrays.items()
    ]
    state = Weights.blank(ModelLayout(tuple(specs), {}, statistics))
    for target, array in zip(state.arrays, arrays.values(), strict=True):
        target[:] = array.ravel()
    return state


def pledge_of(seed, content):
    if isinstance(content, Setup):
        return Pledge(bytes(32), seed_hash(seed), 1, (), content.model_digest)
    return Pledge(bytes(32), seed_hash(seed), content.weight, content.bounds, None)


def next_state(head, contents, carried=None, tamper=None, **aggregation):
    """`carried` is a list with an entry for each member, and is brought up to date."""
    task, roster = make_task(**aggregation), tuple(f"{i:032x}" for i in range(len(contents)))
    layout = (head or contents[0].first).layout
    base = head and Head(1, 0, bytes(32), bytes(32))
    proposal = Proposal(os.urandom(32), bytes(32), base, layout.digest, roster, "hub", {})
    plan = Plan.of(proposal, layout, task.aggregation)
    seeds = {member: os.urandom(32) for member in roster}
    keys = {pair: os.urandom(32) for pair in combinations(roster, 2)}
    pledges = {m: pledge_of(seeds[m], c) for m, c in zip(roster, contents, strict=True)}
    terms, exchange = Terms(task, plan, layout, head, pledges, roster[0]), Exchange(plan, "hub")
    for index, (member, seed) in enumerate(seeds.items()):
        pairs = Pairs(*([k for pair, k in keys.items() if pair[end] == member] for end in (0, 1)))
        rounding = terms.rounding(carried and carried[index], os.urandom(32))
        blocks = terms.masked_blocks(member, contents[index], seed, pairs, rounding, os.urandom(32))
        for number, words in enumerate(blocks):
            exchange.add_share(member, number, words)
        if carried:
            carried[index] = rounding.left
    if tamper:
        tamper(exchange.total)
    return terms.open(exchange.total, seeds, None if head else contents[-1])


def zeros(size=1000, dtype=np.float64):
    return state_of({"w": np.zeros(size, dtype)})
