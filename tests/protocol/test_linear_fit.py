"""All steps of a linear model are opened over one roster, and end in the pooled fit."""

from collections import Counter

import pytest

from peerd.protocol.fit_roster import FitRoster
from tests.support.simulator.linear import ROUNDS, FitWorld, fit_scenario, simulate_fit
from tests.support.simulator.stories import die_with_the_seed, reached, rosters
from tests.support.simulator.violation import Violation


def with_a_latecomer():
    world = FitWorld(fit_scenario("abcde"))
    world.kill(late := world.nodes[4])
    assert world.run(reached(world.nodes[0], 1))
    world.restart(late)
    return world


def test_no_step_is_opened_over_two_rosters_under_faults_and_lies():
    counts = sum(map(simulate_fit, range(5)), Counter())
    assert counts["exact fits"] >= 3 and any(key.startswith("lie: ") for key in counts)


def test_a_fit_waits_for_its_site_and_takes_no_other_in_its_place():
    world = with_a_latecomer()
    first, *_, victim, late = world.nodes
    die_with_the_seed(world, victim, 3)
    assert not world.run(world.converged, 30)
    assert first.machine.head.round == 2 and victim.id in first.machine.view().statistics_roster
    assert late.machine.view().outside_fit and not first.machine.view().outside_fit
    world.swallow = lambda *_: False
    world.restart(victim)
    assert world.run(world.converged)
    world.check_fit()
    assert first.machine.head.round < ROUNDS
    assert all(len(roster) == 4 and late.id not in roster for roster in rosters(first).values())


def test_a_planted_bug_that_goes_on_without_a_site_is_caught(monkeypatch):
    monkeypatch.setattr(FitRoster, "pinned", None)
    monkeypatch.setattr(FitRoster, "unknown", False)
    with pytest.raises(Violation, match="over another roster"):
        for seed in range(20):
            simulate_fit(seed)


@pytest.mark.parametrize("signed", [True, False], ids=["it signed the head", "it did not"])
def test_a_site_that_lost_its_marks_trusts_only_a_roster_that_it_signed(signed):
    world = FitWorld(fit_scenario("abcd"))
    forgetful = world.nodes[0]
    assert world.run(reached(forgetful, 2))
    world.kill(forgetful)
    forgetful.disk.spent, forgetful.disk.marks_lost = None, True
    if not signed:
        del forgetful.disk.committed[0].votes[forgetful.id]
    world.restart(forgetful)
    assert world.run(world.converged, 30) == signed
    assert forgetful.machine.view().withholds_statistics != signed
