"""Each setting for slow links keeps the promises beside each other setting, or is refused."""

import copy
import dataclasses

import pytest

from peerd.aggregation.codecs.low_rank import BASES
from peerd.protocol.events import Order
from peerd.task.aggregation import Outer
from peerd.task.privacy import Privacy
from peerd.weights.layout import TensorSpec
from tests.support.privacy_tasks import MLP, make_task, task_text
from tests.support.refusals import refusal
from tests.support.simulator.scenario import HUB
from tests.support.simulator.stories import die_with_the_seed, reached, rosters, swarm

ALL = {"bits": 8, "rank": 1, "overlap": True}
ALLOWED = {
    "an outer optimizer": ALL | {"outer": Outer()},
    "a hub": ALL | {"hub": HUB},
    "no masks": ALL | {"kind": "mean"},
    "16 bits": ALL | {"bits": 16},
    "max_update": {"bits": 8, "overlap": True, "max_update": 8.0},
    "robust": {"overlap": True, "kind": "robust"},
    "privacy": {"overlap": True, "privacy": Privacy(unit="site", radius=2, noise_multiplier=0.1)},
}


@pytest.mark.parametrize("settings", ALLOWED.values(), ids=ALLOWED)
def test_the_promises_hold_when_an_opened_round_fails_and_a_site_is_killed(settings):
    world = swarm([*"abcd", *[HUB] * ("hub" in settings)], rounds=4, **settings)
    first, second, *_, last = (node for node in world.nodes if node.name != HUB)
    die_with_the_seed(world, last, 2)
    assert world.run(reached(first, 2))
    world.kill(second)
    world.restart(second)
    assert world.run(world.converged)
    world.referee.coalition.pool_everything()
    assert last.id not in rosters(first)[2]
    assert bool(world.counts["orders with a rest"]) == ("bits" in settings)


def test_a_diverged_sites_rest_does_not_get_later_means_refused():
    world = swarm("abc", rounds=2, bits=8, max_update=3.0, diverging="a")
    site = next(node for node in world.nodes if node.name == "a")
    assert world.run(lambda: world.referee.refusing)
    site.train = world.nodes[world.nodes[0] is site].train
    world.referee.may_refuse = not world.run(lambda: len(world.referee.refusing) == 3)
    assert world.run(world.converged)


def test_a_liar_that_leaves_with_its_seed_gets_no_honest_update_refused():
    model = (TensorSpec("w", "F32", (4000,), True),)
    world = swarm("abcd", bits=8, max_update=8.0, tensors=model, liar="a")
    liar = next(node for node in world.nodes if node.liar)
    liar.liar.weigh = lambda update: dataclasses.replace(update, bounds=(14,))
    die_with_the_seed(world, liar, 1)
    assert world.run(world.converged)
    assert world.counts["orders with a rest"] and not world.referee.refusing


def test_a_restored_home_drops_a_rest_that_was_opened_since():
    world = swarm("abc", rounds=4, bits=8, rank=1)
    site = world.nodes[2]
    assert world.run(reached(site, 1))
    backup = copy.copy(site.disk)
    backup.rests = dict(backup.rests)
    assert world.run(lambda: all(reached(node, 2)() for node in world.nodes))
    world.kill(site)
    site.disk, world.referee.highest = backup, {}
    world.referee.restored.add(site.id)
    site.events.clear()
    world.restart(site)
    assert world.run(world.converged)
    order = next(e for e in site.events if isinstance(e, Order) and e.head.round == 2)
    assert order.carried.rest is None and order.carried.snapshot not in ("", "1", "2")


SITE = 'unit = "site"\nradius = 1.0\nepsilon = 3.0\n'
LORA = (
    '[data]\nkind = "text"\ntokenizer = "gpt2"\n'
    '[model]\nkind = "gpt"\npretrained = "gpt2"\nfine_tune = "lora"'
)
REFUSED = [
    ("bits = 8", {"privacy": SITE}, "more precision than aggregation.bits = 8"),
    ("rank = 4", {"privacy": SITE}, "could take the noise away"),
    ("overlap = true", {"privacy": SITE.replace("site", "record"), "model": MLP}, "never paid for"),
    ('bits = 8\nkind = "robust"', {}, "no effect"),
    ('rank = 4\nkind = "robust"', {}, "trims whole updates"),
    ("rank = 4\nmax_update = 1", {}, "the last round brings"),
    ("rank = 8", {"model": LORA}, "adapters of rank 8"),
    ("rank = 4", {"training": "rounds = 1"}, "the last goes whole"),
    ("overlap = true", {"training": "rounds = 1"}, "nothing follows"),
    ("rank = 4\noverlap = true\nbits = 8", {"top": 'scheme = "local"'}, "no effect"),
    ("bits = 4", {}, "8, 16 or 32"),
    ("rank = 0", {}, "aggregation.rank"),
    ("rank = 257", {}, "256"),
    ("rank = 1.5", {}, "aggregation.rank"),
    ('overlap = "yes"', {}, "true or false"),
]


@pytest.mark.parametrize(("aggregation", "others", "said"), REFUSED)
def test_a_combination_that_cannot_work_is_refused_with_the_reason(aggregation, others, said):
    assert said in refusal(task_text(aggregation=aggregation, **others))


def test_adapters_travel_at_a_lower_rank_than_their_own():
    task = make_task(model=LORA, aggregation="rank = 2\nbits = 8\noverlap = true")
    adapters = TensorSpec("a", "F32", (8, 64), True), TensorSpec("b", "F32", (64, 8), True)
    world = swarm("abc", rounds=3, tensors=adapters, bits=8, rank=task.aggregation.rank)
    assert world.run(reached(world.nodes[0], 1))
    assert len(world.nodes[0].disk.committed[1].kept[BASES]) == 2 * (8 + 64)
    assert world.run(world.converged)
