"""A simulated swarm that fits a logistic regression.

python -m tests.support.simulator.linear 0 1000
"""

import dataclasses
import math
import random
import sys
from collections import Counter, defaultdict
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.newton.fit import Fit, advance
from peerd.aggregation.update import Update
from peerd.protocol.storage import TrainerRecord
from peerd.task.data import TableData
from peerd.task.linear import Design, LinearModel
from peerd.weights.layout import TensorSpec
from tests.support.simulator import world as worlds
from tests.support.simulator.node import Node
from tests.support.simulator.referee import Referee
from tests.support.simulator.scenario import HUB, LIES, Scenario, make_task
from tests.support.simulator.violation import require

DATA = TableData(label="ill", classes=[0, 1], numeric=["dose"])
TENSORS = (TensorSpec("coefficients", "F64", (3,), True),)  # dose, its missing flag, intercept
ROUNDS = 12


def derivatives_of(name, point):
    rng = np.random.default_rng(list(name.encode()))
    inputs = np.c_[rng.normal(size=40), np.zeros(40), np.ones(40)]
    labels = rng.logistic(size=40) < inputs[:, 0]
    scores = inputs @ point
    chances = np.exp(-np.logaddexp(0, -scores))
    loss = (np.logaddexp(0, scores) - labels * scores).sum()
    information = inputs.T * (chances * (1 - chances)) @ inputs
    return Derivatives(40.0, float(loss), (chances - labels) @ inputs, information)


class FitNode(Node):
    def _hand_in(self, order):
        if self.machine.awaits(order):
            sums = derivatives_of(self.name, order.weights.arrays[0]).numbers()
            self.trained = Update(order.weights, 1, (), sums=sums)
            self.machine.offer(order, self.trained, TrainerRecord(None, [self.trained]))
            self.driver.wake()


class FitReferee(Referee):
    def __init__(self, scenario, counts):
        super().__init__(scenario, counts)
        self.same_members_may_repeat = True
        self.rosters = defaultdict(set)  # (member, task) -> those that it revealed a seed with

    def _revealed(self, node, proposal):
        rosters = self.rosters[node.id, proposal.task_digest]
        rosters.add(proposal.roster)
        require(len(rosters) == 1, "opened twice: a fit, over another roster")
        self.counts["seeds revealed"] += 1
        super()._revealed(node, proposal)

    def _is_result(self, proposal, result):
        given = [self.inputs[proposal.id].get(member) for member in proposal.roster]
        if proposal.base is None or None in given:
            return super()._is_result(proposal, result)
        base = self.weights[proposal.base.digest]
        fit, point = Fit.read(base.kept), base.arrays[0]
        if fit is None and point.any():
            return not result.arrays[0].any()
        totals = [math.fsum(terms) for terms in zip(*(each.sums for each in given), strict=True)]
        _, expected = advance(Design.of(self.task), fit, point, Derivatives.read(totals, 3))
        return np.allclose(result.arrays[0], expected, 1e-9, 0)


class FitWorld(worlds.World):
    def __init__(self, scenario, seed=0):
        with patch.multiple(worlds, Node=FitNode, Referee=FitReferee):
            super().__init__(scenario, seed)

    def converged(self):
        machines = [node.machine for node in self.living()]
        return len({m.head for m in machines}) == 1 and all(m.finished for m in machines)

    def check_fit(self):
        """The pooled gradient of the roster's rows must vanish, unless a liar changed a sum."""
        certificate, weights = self.living()[0].disk.committed
        if self.referee.tainted <= {None}:
            names = [self.by_id[member].name for member in certificate.outcome.roster]
            gradient = sum(derivatives_of(name, weights.arrays[0]).gradient for name in names)
            exact = Fit.read(weights.kept).finished and np.abs(gradient).max() < 1e-8
            require(exact, "the fit is not the pooled one")
            self.counts["exact fits"] += 1


def fit_scenario(names, **settings):
    task = replace(make_task(ROUNDS, **settings), data=DATA, model=LinearModel())
    return Scenario(task, tuple(names), statistics=True, tensors=TENSORS)


def simulate_fit(seed):
    """With spare sites, so that a drop-out always leaves enough for another roster."""
    rng = random.Random(seed)
    names, hub = rng.sample("abcdefgh", rng.choice([4, 4, 5])), rng.random() < 0.15
    liar = rng.choice(names) if rng.random() < 0.5 else None
    scenario = dataclasses.replace(
        fit_scenario([*names, HUB], hub=HUB) if hub else fit_scenario(names),
        statistics=rng.random() < 0.7,
        loss=rng.choice([0, 0.005]),
        delays=rng.choice([0, 0.02]),
        faults=rng.randint(0, 2),
        liar=liar,
        lies=tuple(rng.sample(LIES, 2)) if liar else (),
    )
    world = FitWorld(scenario, seed)
    try:
        world.plan_faults()
        for fault in (world.crash, rng.choice([world.crash, world.partition, world.pause])):
            world.ambushes.append((rng.choice(worlds.STEPS), rng.randint(0, 4), None, fault))
        world.run(lambda: False, worlds.STORM_SECONDS)
        world.heal()
        require(world.run(world.converged), "stuck after healing")
        world.check_fit()
    except Exception as error:
        error.add_note(f"seed {seed} at {world.now} s: {scenario}\n{world.transcript}")
        raise
    return world.counts


if __name__ == "__main__":
    counts = sum(map(simulate_fit, range(*map(int, sys.argv[1:]))), Counter())
    print("No violation;", dict(sorted(counts.items())))
