"""A calm world for a test to disturb, and what to ask of it afterwards."""

from peerd.protocol.events import AttemptFailed, Committed
from tests.support.simulator.scenario import Scenario, make_task, with_study
from tests.support.simulator.transcript import step_of
from tests.support.simulator.world import World

_OF_THE_SCENARIO = (
    "statistics",
    "tensors",
    "liar",
    "lies",
    "diverging",
    "heedless",
    "same_start",
    "rates",
    "max_slices",
    "unlinked",
    "losses",
    "holding_none",
)


def swarm(names, study=None, **settings):
    scenario = {key: settings.pop(key) for key in _OF_THE_SCENARIO if key in settings}
    world = World(
        Scenario(with_study(make_task(**settings), **study or {}), tuple(names), **scenario)
    )
    world.nodes.sort(key=lambda node: node.id)  # so the first one proposes
    return world


def rosters(node):
    commits = [event.certificate for event in node.events if isinstance(event, Committed)]
    return {commit.head.round: set(commit.outcome.roster) for commit in commits}


def failures(node):
    return [event.reason for event in node.events if isinstance(event, AttemptFailed)]


def reached(node, number):
    return lambda: node.machine.head is not None and node.machine.head.round >= number


def die_with_the_seed(world, victim, number):
    """It has the others' seeds for that round, and they never get its own."""

    def swallow(sender, _, effect):
        lost = step_of(effect) == "Seeds" and victim.disk.spent
        return sender is victim and lost and victim.disk.spent.proposal.round == number

    world.swallow = swallow
    world.ambushes.append(("Seeds", number, victim, world.kill))
