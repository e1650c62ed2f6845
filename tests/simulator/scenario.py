"""What a seed decides before the run: the swarm, its task and its weather."""

import random
from dataclasses import dataclass
from functools import cache

from peerd.membership.charter import sign_charter
from peerd.membership.keys import SigningKey, sha256
from peerd.membership.seats import claim_seat, issue_seat
from peerd.task.aggregation import Aggregation, Outer
from peerd.task.model import ExternalModel
from peerd.task.schema import Task
from peerd.task.training import Training

# Fixed keys make a seed replay exactly. They guard nothing.
OWNER = SigningKey(sha256(b"owner"))
CHARTER = sign_charter(OWNER, 1, "", {})
HUB = "hub"


@cache
def identity(name):
    seat_key, node_key = (SigningKey(sha256(name.encode(), use)) for use in (b"seat", b"node"))
    return claim_seat(issue_seat(OWNER, name, seat_key, 1), seat_key, node_key, 0)


def make_task(rounds=2, **aggregation):
    settings = Aggregation(**{"straggler_seconds": 3.0, "stall_seconds": 4.0, **aggregation})
    return Task(
        name="simulated",
        scheme="federated" if settings.hub else "decentralized",
        model=ExternalModel(),
        training=Training(rounds=rounds),
        aggregation=settings,
    )


@dataclass(frozen=True)
class Scenario:
    task: Task
    names: tuple[str, ...]
    statistics: bool = False
    loss: float = 0.0
    repeats: float = 0.0
    delays: float = 0.0
    faults: int = 0  # at random times
    ambushes: int = 0  # just as a node sends a chosen kind of message
    last_round_only: bool = False
    lasting: str | None = None  # what healing leaves: a "dead" node, or a "cut" link


def draw(seed):
    rng = random.Random(seed)
    size = rng.choices([3, 4, 5, 6], [9, 7, 3, 1])[0]
    settings = {"min_peers": rng.choice([3, 3, size])}
    settings |= rng.choices(
        [{}, {"hub": HUB}, {"outer": Outer()}, {"kind": "mean", "min_peers": 2}], [13, 3, 2, 2]
    )[0]
    names = rng.sample("abcdefgh", size) + ([HUB] if "hub" in settings else [])
    statistics = rng.random() < 0.3
    # Statistics that were revealed with a roster wait for all of it, by design.
    may_last = size > settings["min_peers"] and not statistics and "hub" not in settings
    return Scenario(
        task=make_task(rounds=rng.choice([1, 2, 2]), **settings),
        names=tuple(names),
        statistics=statistics,
        loss=rng.choice([0, 0, 0.005, 0.03]),
        repeats=rng.choice([0, 0.02, 0.1]),
        delays=rng.choice([0, 0.01, 0.05]),
        faults=rng.randint(0, 3),
        ambushes=rng.randint(1, 3),
        last_round_only=rng.random() < 0.3,
        lasting=rng.choice([None, "dead", "cut"]) if may_last else None,
    )
