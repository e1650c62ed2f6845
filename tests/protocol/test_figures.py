"""Pooled figures in the simulator: one roster, one best round, and one end."""

import pytest

from peerd.protocol.events import FigurePooled
from peerd.protocol.figures.offers import Offers
from peerd.protocol.figures.rosters import FigureRosters
from peerd.protocol.figures.storage import MarkFigure
from tests.support.simulator.scenario import EVALUATOR, HUB
from tests.support.simulator.stories import reached, rosters, swarm
from tests.support.simulator.transcript import step_of
from tests.support.simulator.violation import Violation

BOTH = {"describe": True, "evaluate": True}
OVERFITTING = (3.0, 2.0, 1.0, 1.5, 1.75, 2.0)


def pooled(node):
    """The roster of each figure, by its round; the cohort's under None."""
    figures = [event.figure for event in node.events if isinstance(event, FigurePooled)]
    return {f.subject.head and f.subject.head.round: set(f.roster) for f in figures}


def ids(nodes):
    return {node.id for node in nodes}


def lose_a_member_for_a_while(world):
    """It is gone from round 2, and comes back when the others have finished."""
    victim, first = world.nodes[-1], world.nodes[0]
    assert world.run(lambda: 1 in pooled(victim))
    world.kill(victim)
    assert world.run(lambda: first.machine.finished)
    world.run(lambda: False, 10)
    view = first.machine.view()
    world.restart(victim)
    assert world.run(world.converged)
    return view


@pytest.mark.parametrize("hub", [None, HUB])
def test_every_round_is_scored_over_all_sites_and_the_evaluator(hub):
    names = [*"abc", EVALUATOR, *filter(None, [hub])]
    world = swarm(names, BOTH, rounds=3, statistics=True, hub=hub)
    assert world.run(world.converged)
    sites = [node for node in world.nodes if node.name != HUB]
    trainers = ids(node for node in sites if node.name != EVALUATOR)
    for node in world.nodes:
        assert pooled(node) == dict.fromkeys([None, 0, 1, 2, 3], ids(sites))
        assert rosters(node) == dict.fromkeys(range(4), trainers)


def test_an_evaluator_does_not_count_towards_the_threshold():
    world = swarm(["a", "b", EVALUATOR], BOTH)
    world.run(lambda: False, 30)
    assert [node.machine.head for node in world.nodes] == [None] * 3


def test_scores_are_skipped_while_one_of_their_roster_is_missing():
    world = swarm("abcd", BOTH, rounds=4)
    view = lose_a_member_for_a_while(world)
    assert view.figures.absent == {world.nodes[-1].id}
    assert pooled(world.nodes[0]) == dict.fromkeys([None, 0, 1, 4], ids(world.nodes))


def test_a_site_that_missed_the_statistics_gets_the_figures_and_is_in_none():
    world = swarm("abcd", BOTH, rounds=3, statistics=True)
    late = world.nodes[0]
    world.kill(late)
    assert world.run(reached(world.nodes[1], 0))
    world.restart(late)
    assert world.run(world.converged)
    assert {frozenset(roster) for roster in pooled(late).values()} == {
        frozenset(ids(world.nodes[1:]))
    }
    assert late.machine.view().figures.left_out


def test_nothing_is_pooled_when_too_few_sites_hold_samples_out():
    world = swarm("abcd", BOTH, holding_none=("a", "b"))
    assert world.run(world.converged)
    world.run(lambda: False, 10)
    for node in world.nodes:
        assert pooled(node) == {}
        assert node.machine.view().figures.obstacle == "fewer than 3 sites hold samples out"


@pytest.mark.parametrize("hub", [None, HUB])
@pytest.mark.parametrize("step", [None, "Keys", "Confirm", "Seeds", "FigureVote"])
def test_all_name_one_best_round_and_stop_together_despite_a_crash(hub, step):
    names = [*"abc", *filter(None, [hub])]
    world = swarm(names, {"evaluate": True, "patience": 2}, rounds=9, losses=OVERFITTING, hub=hub)
    victim = next(node for node in world.nodes if node.name == "b")
    assert world.run(reached(victim, 2))
    world.ambushes += [(step, 3, victim, world.crash)] * bool(step)
    assert world.run(world.converged)
    assert world.ambushes == []
    for node in world.nodes:
        view = node.machine.view()
        assert (view.head.round, view.figures.newest.best.head.round) == (4, 2)


def test_a_figure_that_was_opened_and_lost_is_summed_again_to_the_same_totals():
    """The referee compares the terms, which the restarted trainer has changed."""
    world = swarm("abc", {"describe": True})
    victim = world.nodes[1]
    world.swallow = lambda sender, _, effect: step_of(effect) == "FigureVote"
    assert world.run(lambda: all(node.disk.figures.marks for node in world.nodes))
    marked = [node.disk.figures.marks[False].own.samples for node in world.nodes]
    world.kill(victim)
    world.swallow = lambda *_: False
    world.restart(victim)
    assert world.run(lambda: all(None in pooled(node) for node in world.nodes))
    assert victim.machine.view().figures.cohort.totals.samples == sum(marked)


def test_a_planted_bug_that_sums_over_a_second_roster_is_caught(monkeypatch):
    monkeypatch.setattr(Offers, "fixed", None)
    with pytest.raises(Violation, match="figures, over another roster"):
        lose_a_member_for_a_while(swarm("abcd", BOTH, rounds=4, straggler_seconds=0.1))


def test_a_planted_bug_that_ignores_the_statistics_roster_is_caught(monkeypatch):
    monkeypatch.setattr(FigureRosters, "objection", lambda *_: None)
    monkeypatch.setattr(FigureRosters, "choose", lambda _, own, offering, patient: own.trainers[:3])
    world = swarm("abcd", BOTH, statistics=True)
    with pytest.raises(Violation, match="beside other statistics"):
        world.run(world.converged)


def test_a_planted_bug_that_reveals_before_the_mark_is_caught(monkeypatch):
    monkeypatch.setattr(MarkFigure, "run", lambda job, store: None)
    world = swarm("abc", BOTH)
    with pytest.raises(Violation, match="no mark on the disk"):
        world.run(world.converged)
