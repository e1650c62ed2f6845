"""What a seed decides before the run: the swarm, its task and its weather."""

import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import msgspec

from peerd.membership.keys import SigningKey, sha256
from peerd.membership.seats import claim_seat, issue_seat
from peerd.membership.signed_task import sign_task
from peerd.task.aggregation import Aggregation, Outer
from peerd.task.model import ExternalModel
from peerd.task.privacy import Privacy
from peerd.task.schema import Task
from peerd.task.study import Study
from peerd.task.training import Training
from peerd.weights.layout import TensorSpec

# Fixed keys make a seed replay exactly. They guard nothing.
OWNER = SigningKey(sha256(b"owner"))
SIGNED_TASK = sign_task(OWNER, 1, "", {})
HUB, EVALUATOR = "hub", "eva"
TENSORS = (
    TensorSpec("double", "F64", (5,), True),
    TensorSpec("count", "I64", (3,), False),
    TensorSpec("single", "F32", (2, 4), True),
    TensorSpec("brain", "BF16", (5,), True),
    TensorSpec("half", "F16", (3,), True),
)
LIES = (
    "copied key",
    "two pledges",
    "two rosters",
    "damaged proof",
    "false sum",
    "two sums",
    "two confirmations",
    "withholding",
    "two heads",
    "own weight",
    "own bounds",
    "false rate",
    "false slices",
    "false start",
    "early seed",
    "false pin",
)
FIGURE_LIES = ("smaller figure roster", "false figure roster", "forged figure")


@cache
def identity(name):
    seat_key, node_key = (SigningKey(sha256(name.encode(), use)) for use in (b"seat", b"node"))
    seat = issue_seat(OWNER, name, seat_key, 1, evaluator=name == EVALUATOR)
    return claim_seat(seat, seat_key, node_key, 0)


def make_task(rounds=2, privacy=None, **aggregation):
    settings = Aggregation(**{"straggler_seconds": 3.0, "stall_seconds": 4.0, **aggregation})
    return Task(
        name="simulated",
        scheme="federated" if settings.hub else "decentralized",
        model=ExternalModel(),
        training=Training(rounds=rounds),
        aggregation=settings,
        privacy=privacy,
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
    lasting: str | None = None  # what healing leaves: a "dead" or "revoked" node, or a "cut" link
    tensors: tuple[TensorSpec, ...] = TENSORS
    liar: str | None = None
    lies: tuple[str, ...] = ()
    diverging: str | None = None  # an honest site whose updates are far above max_update
    heedless: bool = False  # trainers ignore their first salt, as a script may
    new_task: bool = False
    losses: tuple[float, ...] = (1.0,)  # held out, of each round; the last goes on
    same_start: tuple[str, ...] = ()  # sites that hold the same first weights
    rates: tuple[float | None, ...] = ()  # of the sites, in order
    max_slices: tuple[float, ...] = ()
    unlinked: tuple[tuple[str, str], ...] = ()  # pairs that never get a link
    holding_none: tuple[str, ...] = ()  # sites without held-out samples


def _for_slow_links(rng, settings):
    """Those that a task file may combine with `settings`."""
    options = {"overlap": True}
    if "privacy" not in settings and settings.get("kind") != "robust":
        options |= {"bits": 8} | ({} if "max_update" in settings else {"rank": 1})
    return {key: value for key, value in options.items() if rng.random() < 0.2}


def with_study(task, patience=None, **study):
    training = msgspec.structs.replace(task.training, patience=patience)
    return msgspec.structs.replace(task, training=training, study=Study(**study))


def draw(seed):
    """A quarter of the swarms that may pool figures do so."""
    scenario, rng = _with_unequal_sites(_draw_rounds(seed), seed), random.Random(f"study {seed}")
    if scenario.task.privacy or scenario.task.min_peers < 3 or rng.random() > 0.25:
        return scenario
    lies = (rng.choice(FIGURE_LIES), *scenario.lies[:1]) if scenario.liar else ()
    return replace(
        scenario,
        task=with_study(scenario.task, describe=rng.random() < 0.6, evaluate=True),
        names=scenario.names + (EVALUATOR,) * (rng.random() < 0.3),
        lies=lies,
        unlinked=(),  # figures need every link
    )


def _with_unequal_sites(scenario, seed):
    rng, names = random.Random(f"sites {seed}"), scenario.names
    some = tuple(rng.sample(names, len(names) - 1))
    drawn = {"same_start": rng.choice([(), (), names, some])}
    if rng.random() < 0.4:
        drawn["rates"] = tuple(rng.choice([None, 1e5, 1e6, 1e6, 3e6]) for _ in names)
    sparse = scenario.task.aggregation.sliced and not (scenario.lasting or scenario.diverging)
    if sparse and rng.random() < 0.25:
        pairs = list(combinations(some, 2))
        drawn["unlinked"] = tuple(rng.sample(pairs, rng.randint(1, len(pairs))))
    elif rng.random() < 0.2:
        drawn["max_slices"] = tuple(rng.choice([0.0, 0.1, 1.0]) for _ in names)
    return replace(scenario, **drawn)


def _draw_rounds(seed):
    rng = random.Random(seed)
    size = rng.choices([3, 4, 5, 6, 8], [18, 14, 5, 2, 1])[0]
    settings = {"min_peers": rng.choice([3, 3, size])}
    settings |= rng.choices([{}, {"kind": "mean", "min_peers": 2}, {"kind": "robust"}], [8, 1, 1])[
        0
    ]
    privacy = Privacy(unit="site", radius=2.0, noise_multiplier=0.05)
    options = {"hub": HUB, "outer": Outer(), "max_update": 8.0, "privacy": privacy, "bits": 16}
    settings |= {key: value for key, value in options.items() if rng.random() < 0.15}
    if "privacy" in settings or settings.get("kind") == "robust":
        settings.pop("bits", None)
    settings |= _for_slow_links(random.Random(f"slow links {seed}"), settings)
    names = rng.sample("abcdefgh", size) + ([HUB] if "hub" in settings else [])
    statistics, spare = rng.random() < 0.3, size > settings["min_peers"]
    diverging = names[0] if spare and "max_update" in settings and rng.random() < 0.6 else None
    # Statistics that were revealed with a roster wait for all of it, by design.
    may_last = spare and not (statistics or diverging or "hub" in settings)
    liar = rng.choice(names) if rng.random() < 0.4 else None
    return Scenario(
        task=make_task(rounds=rng.choice([1, 1, 2, 2, 3]), **settings),
        names=tuple(names),
        statistics=statistics,
        loss=rng.choice([0, 0, 0.005, 0.03]),
        repeats=rng.choice([0, 0.02, 0.1]),
        delays=rng.choice([0, 0.01, 0.05]),
        faults=rng.randint(0, 1 if liar else 3),
        ambushes=rng.randint(0, 1) if liar else rng.randint(1, 3),
        last_round_only=rng.random() < 0.3,
        lasting=rng.choice([None, "dead", "cut", "revoked"]) if may_last else None,
        liar=liar,
        lies=tuple(rng.sample(LIES, rng.randint(1, 2))) if liar else (),
        diverging=diverging,
        heedless=rng.random() < 0.3,
        new_task=rng.random() < 0.1,
    )
