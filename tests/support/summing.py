"""One attempt's arithmetic for a whole roster, without the messages and the masks."""

import os
from functools import partial
from itertools import combinations

import numpy as np

from peerd.aggregation import masks
from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Occasion, Terms
from peerd.aggregation.codecs.first import FirstWeights
from peerd.protocol.sum.exchange import Exchange, Plan
from peerd.protocol.sum.topologies import choose_topology
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.rest import read_rest
from peerd.weights.values import Weights
from tests.support.simulator.scenario import make_task

DTYPES = {"float64": "F64", "float32": "F32", "float16": "F16", "int64": "I64", "bool": "BOOL"}


def weights_of(arrays, buffers=(), statistics=0):
    specs = [
        TensorSpec(k, DTYPES[v.dtype.name], v.shape, k not in buffers) for k, v in arrays.items()
    ]
    weights = Weights.blank(ModelLayout(tuple(specs), {}, statistics))
    for target, array in zip(weights.arrays, arrays.values(), strict=True):
        target[:] = array.ravel()
    return weights


def next_weights(head, contents, carried=None, tamper=None, round=1, rests=None, **aggregation):
    """`carried` and `rests` have an entry for each member, and are brought up to date."""
    task, roster = make_task(**aggregation), tuple(f"{i:032x}" for i in range(len(contents)))
    if head is None:
        codec = FirstWeights(contents[0].first.layout, roster[0], contents[-1], finite=False)
    else:
        codec = choose_codec(task, head, Occasion(round, len(roster)))
    plan = Plan(b"", choose_topology(roster, "hub", codec.ring), codec.ring, task.secure)
    declared = dict(zip(roster, map(codec.declare, contents), strict=True))
    keys, exchange = (
        {pair: os.urandom(32) for pair in combinations(roster, 2)},
        Exchange(plan, "hub"),
    )
    for index, member in enumerate(roster):
        pairs = masks.Pairs(*([k for p, k in keys.items() if p[end] == member] for end in (0, 1)))
        secrets = os.urandom(32), os.urandom(32), partial(masks.shares_of_zero, pairs, b"")
        terms = Terms(member, declared, plan.blocks, *secrets, carried and carried[index])
        encoding = codec.encode(contents[index], terms)
        for number, words in enumerate(encoding.blocks):
            exchange.add_share(member, number, words)
        if carried:
            carried[index] = encoding.unsent
        if rests:
            file = encoding.rest and np.frombuffer(b"".join(encoding.rest.file()), np.uint8)
            rests[index] = {} if file is None else read_rest(file)
    if tamper:
        tamper(exchange.total)
    return codec.decode(declared, [(block, exchange.total[block]) for block in plan.blocks]).weights


def zeros(size=1000, dtype=np.float64):
    return weights_of({"w": np.zeros(size, dtype)})
