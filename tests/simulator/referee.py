"""The promises, checked from outside on everything that any node sends, opens or commits."""

from collections import defaultdict

import numpy as np

from peerd.protocol.effects import AttemptFailed, Committed, Opened, Send
from peerd.protocol.messages import Keys, Seeds


class Violation(AssertionError):
    pass


def require(holds, promise):
    if not holds:
        raise Violation(promise)


class Referee:
    def __init__(self, task):
        self.task = task
        self.inputs = defaultdict(dict)  # attempt -> member -> what it put in
        self.proposals = {}
        self.opened_in = defaultdict(set)  # an update -> attempts; statistics -> rosters
        self.results = {}  # attempt -> digest
        self.states = {}  # digest -> state, once it is checked
        self.rosters = defaultdict(set)  # digest -> the rosters that it is the mean of
        self.highest = {}  # member -> head; it outlives a restart

    def observe(self, node, effect):
        match effect:
            case Send(_, Keys(proposal, member)) if member == node.id:
                self.proposals[proposal.id] = proposal
                self.inputs[proposal.id][member] = node.trained if proposal.base else node.setup
            case Send(_, Seeds(attempt, seeds)) if node.id in seeds:
                self._revealed(node.id, self.proposals[attempt])
            case AttemptFailed(mean_refused=True):
                raise Violation(f"wrong mean: {effect.reason}")
            case Committed(certificate):
                roster, digest = certificate.outcome.roster, certificate.head.digest
                require(len(certificate.votes) >= self.task.min_peers, "threshold: too few signed")
                require(roster in self.rosters[digest], "wrong mean: nobody opened this head")
            case Opened(state=state) if node.machine.opening is not None:
                self._opened(node.machine.opening.proposal, state)

    def check_head(self, node):
        head, highest = node.machine.ctx.head, self.highest.get(node.id)
        require(highest is None or (head is not None and head >= highest), "a head fell in rank")
        self.highest[node.id] = head

    def _revealed(self, member, proposal):
        require(len(set(proposal.roster)) >= self.task.min_peers, "threshold: a small roster")
        given = self.inputs[proposal.id][member]
        if proposal.base is not None:
            key, use = (member, given.local.data.tobytes()), proposal.id
        elif given.statistics and self.task.secure:
            key, use = member, proposal.roster
        else:
            return
        self.opened_in[key].add(use)
        require(len(self.opened_in[key]) == 1, "opened twice")

    def _opened(self, proposal, state):
        digest = state.digests()[0]
        if proposal.id not in self.results:
            given = [self.inputs[proposal.id][member] for member in proposal.roster]
            if proposal.base is None:
                self._check_setup(given, state)
            else:
                self._check_mean(self.states[proposal.base.digest], given, state)
            self.results[proposal.id], self.states[digest] = digest, state
            self.rosters[digest].add(proposal.roster)
        require(self.results[proposal.id] == digest, "different bits for one attempt")

    def _check_setup(self, setups, state):
        totals = np.sum([setup.statistics for setup in setups], axis=0)
        require(np.array_equal(state.arrays[0], setups[0].first.arrays[0]), "wrong mean: donor")
        require(np.array_equal(state.statistics, totals), "wrong mean: statistics")

    def _check_mean(self, base, updates, state):
        changes = [update.local.arrays[0] - base.arrays[0] for update in updates]
        step = np.average(changes, axis=0, weights=[update.weight for update in updates])
        if outer := self.task.aggregation.outer:
            before = 0.0 if base.momentum is None else base.momentum.astype(np.float64)
            step = outer.learning_rate * (step + outer.momentum * (step + outer.momentum * before))
        error = np.abs(state.arrays[0] - base.arrays[0] - step).max()
        require(error <= 1e-6 * np.abs(changes).max(), "wrong mean")
