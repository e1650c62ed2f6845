"""Pooled figures in the simulator: a site's terms, a liar's tricks, and the promises about them."""

import random
from collections import defaultdict

from msgspec.structs import replace

from peerd.aggregation.totals import Totals
from peerd.protocol.effects import Send
from peerd.protocol.events import FigurePooled
from peerd.protocol.figures.messages import FigureProposal, FigureStatus, HaveFigure
from peerd.protocol.figures.offers import OwnTerms
from peerd.protocol.figures.record import Figure, FigureSubject
from peerd.protocol.figures.storage import RestoredFigures
from peerd.protocol.sum.messages import Seeds
from tests.support.simulator.violation import require


class FigureDisk:
    """Of one task."""

    def __init__(self):
        self.marks, self.figures = {}, {}

    def restore(self):
        ordered = sorted(self.figures.items(), key=lambda item: (item[0] is not None, item[0]))
        return RestoredFigures(tuple(figure for _, figure in ordered), tuple(self.marks.values()))


def give_terms(node, head):
    """They differ after each restart, as they would if the site's data had grown meanwhile."""
    study, rng = node.world.scenario.task.study, random.Random(f"{node.name} {head} {node.life}")
    losses = node.world.scenario.losses
    for subject in [None] * study.describe + [head] * study.evaluate:
        samples = float(rng.randint(1, 99))
        loss = samples * losses[min(head.round, len(losses) - 1)]
        totals = Totals([samples, samples, loss], [rng.randrange(1000) for _ in range(7)])
        node.machine.give_terms(
            OwnTerms(subject, totals, node.name not in node.world.scenario.holding_none)
        )
        node.driver.wake()


def lie_about_figures(node, effect, dares):
    """What goes out in place of `effect`, if the liar tries anything."""
    message, rng = getattr(effect, "message", None), node.world.rng
    if isinstance(message, FigureProposal) and dares("smaller figure roster"):
        gone = rng.choice([member for member in message.roster if member != node.id])
        smaller = replace(
            message,
            roster=tuple(member for member in message.roster if member != gone),
            holders=tuple(member for member in message.holders if member != gone),
            tickets={m: ticket for m, ticket in message.tickets.items() if m != gone},
        )
        return [Send(effect.to, smaller)]
    if not isinstance(message, FigureStatus):
        return None
    members = [each.id for each in node.world.nodes]
    some = tuple(sorted(rng.sample(members, rng.randint(1, len(members)))))
    if message.ticket and dares("false figure roster"):
        return [Send(effect.to, replace(message, **{rng.choice(["fixed", "trainers"]): some}))]
    if node.machine and node.machine.head and dares("forged figure"):
        subject = FigureSubject(message.task_digest, node.machine.head)
        figure = Figure(subject, tuple(sorted({*some, node.id})), Totals([9.0, 9.0, -9.0], []))
        vote = node.members.identity.key.sign("figure", figure.digest())
        votes = dict.fromkeys(figure.roster, vote)
        return [effect, Send(effect.to, HaveFigure(replace(figure, votes=votes)))]
    return None


def figures_are_settled(world, nodes):
    """Unless one of their roster is gone for good, all hold the same scores of the last head."""
    scenario, views = world.scenario, [node.machine.view().figures for node in nodes]
    if not scenario.task.study.evaluate or scenario.lasting or scenario.holding_none:
        return True
    newest = {view.newest and (view.newest.subject.head, view.newest.best) for view in views}
    described = all(view.cohort for view in views) or not scenario.task.study.describe
    return (
        described
        and None not in newest
        and {head for head, _ in newest} == {nodes[0].machine.head}
        and len(newest) == 1
    )


class FigureReferee:
    def __init__(self, referee):
        self._referee = referee
        self.proposals = {}
        self._rosters = defaultdict(set)  # (member, task) -> those that it revealed a seed for
        self._terms = {}  # (member, task, head) -> what it let be summed
        self._attempts = defaultdict(set)  # (task, head) -> those in which a seed left

    def sent(self, node, effect):
        """Returns whether the effect belongs to a figure's sum."""
        message = getattr(effect, "message", None)
        if isinstance(message, FigureProposal):
            self.proposals[message.id] = message
        attempt = getattr(message, "attempt", None) if message else effect.header.subject
        if (proposal := self.proposals.get(attempt)) is None:
            return False
        if isinstance(message, Seeds) and node.id in message.seeds and not node.liar:
            self._revealed(node, proposal)
        return True

    def noticed(self, node, event):
        if not isinstance(event, FigurePooled):
            return
        figure, referee = event.figure, self._referee
        task, head = figure.subject.task_digest, figure.subject.head
        referee.counts["pooled figures"] += 1
        require(head in node.disk.figures.figures, "durable: a figure is not on the disk")
        honest = set(figure.roster) - {referee.liar}
        given = [self._terms.get((member, task, head)) for member in honest]
        require(len(figure.roster) >= referee.task.min_peers, "threshold: a small figure")
        require(None not in given, "a figure came without every seed")
        if referee.liar not in figure.roster and not self._attempts[task, head] & referee.tainted:
            reals = [sum(column) for column in zip(*(each.reals for each in given), strict=True)]
            counts = [sum(column) for column in zip(*(each.counts for each in given), strict=True)]
            require(figure.totals == Totals(reals, counts), "wrong figure")

    def _revealed(self, node, proposal):
        task, head, referee = proposal.subject.task_digest, proposal.subject.head, self._referee
        mark = node.disk.figures.marks.get(head is not None)
        marked = mark is not None and (mark.head, mark.roster) == (head, proposal.roster)
        require(marked, "a figure's seed left with no mark on the disk")
        self._attempts[task, head].add(proposal.id)
        rosters = self._rosters[node.id, task]
        rosters.add(proposal.roster)
        require(len(rosters) == 1, "opened twice: figures, over another roster")
        trainers = tuple(filter(node.members.trains, proposal.roster))
        statistics = referee.opened_in[node.id, task]
        require(statistics <= {trainers}, "opened twice: figures, beside other statistics")
        first = self._terms.setdefault((node.id, task, head), mark.own)
        require(first == mark.own, "opened twice: a figure, with other terms")
        holders = set(proposal.roster) - {
            n.id for n in node.world.nodes if n.name in node.world.scenario.holding_none
        }
        enough = len(holders) >= referee.task.min_peers or not (head or holders)
        require(enough and len(trainers) >= referee.task.min_peers, "threshold: a small figure")
