"""Pooled figures that come late, or from members that sign what was never summed."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from peerd.aggregation.totals import Totals
from peerd.errors import PeerError
from peerd.protocol.events import Became
from peerd.protocol.figures.messages import HaveFigure
from peerd.protocol.figures.record import Figure, FigureSubject
from peerd.protocol.figures.storage import RestoredFigures
from peerd.protocol.phases import Phase
from tests.support.simulator.scenario import SIGNED_TASK, identity
from tests.support.simulator.stories import reached, swarm
from tests.support.simulator.transcript import step_of

# It changes no message, and the referee does not hold it to the rules.
QUIET_LIAR = SimpleNamespace(
    hear=lambda sender, message: [(sender, message)],
    tell=lambda effect: [effect],
    choose=lambda secrets: secrets,
    weigh=lambda update: update,
)


def forged_scores(signers, roster, head, reals=(9.0, 9.0, 9.0)):
    """The others of the roster get a signature that does not hold."""
    ids = tuple(sorted(node.id for node in roster))
    figure = Figure(FigureSubject(SIGNED_TASK.digest, head), ids, Totals(list(reals), []))
    votes = {node.id: identity(node.name).key.sign("figure", figure.digest()) for node in signers}
    return HaveFigure(replace(figure, votes=dict.fromkeys(ids, bytes(64)) | votes))


def hold_back(world, step, number, receivers):
    """One kind of message of that round's scores. Returns what delivers them at last."""
    held = []

    def swallow(sender, receiver, effect):
        if step_of(effect) != step or receiver not in receivers:
            return False
        proposal = world.referee.figures.proposals.get(effect.message.attempt)
        if hit := proposal is not None and proposal.subject.head.round == number:
            held.append((sender, receiver, effect.message))
        return hit

    def deliver():
        assert held
        for sender, receiver, message in held:
            receiver.driver.receive(sender.id, message)

    world.swallow = swallow
    return deliver


def test_the_rounds_go_on_if_the_round_after_late_scores_is_the_best():
    study, losses = {"evaluate": True, "patience": 1}, (3.0, 1.0, 2.0, 0.5)
    world = swarm("abc", study, rounds=9, losses=losses, stall_seconds=30.0)
    deliver = hold_back(world, "FigureVote", 2, world.nodes)
    assert world.run(lambda: all(reached(node, 3)() for node in world.nodes))
    deliver()
    assert world.run(lambda: all(node.machine.finished for node in world.nodes))
    assert world.run(world.converged)
    for node in world.nodes:
        view = node.machine.view()
        assert (view.head.round, view.figures.newest.best.head.round) == (4, 3)


def test_no_round_is_marked_as_scored_after_the_next_one_may_have_pruned_it():
    world = swarm("abc", {"evaluate": True}, rounds=3, stall_seconds=30.0)
    victim = world.nodes[1]
    deliver = hold_back(world, "Confirm", 1, [victim])
    assert world.run(reached(victim, 1))
    victim.events.clear()
    assert world.run(lambda: Became(Phase.COMMITTING, "aggregating") in victim.events)
    deliver()
    while not reached(victim, 3)():
        assert world.now < 60 and victim.disk.figures.marks[True].head.round != 1
        world.run(lambda: False, 0.01)
        world.now += 0.01
    assert world.run(world.converged)


def test_a_figure_that_others_signed_does_not_stand_in_for_lost_marks():
    world = swarm("abcde", {"describe": True, "evaluate": True}, rounds=1)
    *liars, victim, other = world.nodes
    world.swallow = lambda _, __, effect: step_of(effect) == "FigureVote"
    world.run(lambda: False, 2)  # all have opened the cohort, and none has stored it
    for node in world.nodes:
        world.kill(node)
    world.swallow = lambda *_: False
    victim.disk.figures.restore = lambda: RestoredFigures(marks_lost=True)
    for node in liars:
        mark = node.disk.figures.marks[False]
        smaller = tuple(member for member in mark.roster if member != other.id)
        node.disk.figures.marks[False], node.liar = replace(mark, roster=smaller), QUIET_LIAR
    for node in (*liars, victim):
        world.restart(node)
    world.run(lambda: False, 1)
    world.referee.figures.noticed = lambda *_: None
    victim.driver.receive(liars[0].id, forged_scores(liars, [*liars, victim], victim.machine.head))
    world.run(lambda: False, 10)  # the referee objects to a seed for a second roster
    assert victim.machine.view().figures.left_out


def test_signed_scores_without_a_loss_are_refused():
    """Status would fail on them for the rest of the task."""
    world = swarm("abcd", {"evaluate": True}, rounds=1)
    *liars, victim = world.nodes
    world.swallow = lambda _, __, effect: step_of(effect) == "FigureStatus"
    assert world.run(reached(victim, 0))
    with pytest.raises(PeerError, match="contradicts itself"):
        victim.driver.receive(liars[0].id, forged_scores(liars, liars, victim.machine.head, [9.0]))
