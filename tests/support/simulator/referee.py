"""The promises, checked on what honest nodes put on the wire and hold on their disks."""

from collections import defaultdict

import numpy as np

from peerd.protocol.effects import AttemptFailed, Committed, Send, SendBulk
from peerd.protocol.messages import Bulk, Confirm, Keys, Seeds, Votes
from peerd.weights.layout import ModelLayout
from tests.support.simulator.coalition import Coalition
from tests.support.simulator.reference import is_the_mean
from tests.support.simulator.scenario import identity
from tests.support.simulator.violation import require


class Referee:
    def __init__(self, scenario, counts):
        self.task, self.tensors, self.counts = scenario.task, scenario.tensors, counts
        self.layout = ModelLayout(scenario.tensors, {}, 2 * scenario.statistics)
        self.liar = scenario.liar and identity(scenario.liar).id
        self.may_refuse = scenario.diverging is not None
        self.same_members_may_repeat = False  # for trainers with no randomness in them
        self.donor = None  # by default the lowest id, since all seats expire together
        self.coalition = Coalition(self)
        self.tainted = set()  # attempts whose sum a liar may have changed
        self.proposals = {}
        self.inputs = defaultdict(dict)  # attempt -> member -> what it put in
        self.pledges = defaultdict(dict)  # attempt -> member -> its pledge
        self.seeds = defaultdict(dict)  # attempt -> member -> its seed, once that has left it
        self.confirmations = defaultdict(set)  # (attempt, holder) -> (member, digest)
        self.opened_in = defaultdict(set)  # an update -> attempts; statistics -> rosters
        self.results = {}  # attempt -> the outcome that honest members signed
        self.states = {}  # digest -> state, once it is checked
        self.highest = {}  # member -> head; it outlives a restart

    def sent(self, node, effect):
        honest = node.id != self.liar
        match effect:
            case Send(_, Keys(proposal, member, pledge)) if member == node.id:
                self.proposals[proposal.id] = proposal
                self.pledges[proposal.id][member] = pledge
                self.inputs[proposal.id][member] = node.trained if proposal.base else node.setup
            case SendBulk(to, (attempt, Bulk.SHARE, number), payload) if honest:
                self.coalition.shares[attempt, node.id][number] = to, payload
                if not self.task.secure:
                    self._check_paid(node, attempt)
            case Send(_, Seeds(attempt, seeds)) if honest and node.id in seeds:
                if node.id not in self.seeds[attempt]:
                    self._revealed(node, self.proposals[attempt])
                    self.seeds[attempt][node.id] = seeds[node.id]
            case Send(_, Votes(certificate)) if honest and node.id in certificate.votes:
                self._signed(node, certificate.outcome)

    def received(self, node, message):
        if isinstance(message, Confirm):
            self.confirmations[message.attempt, node.id].add((message.member, message.digest))

    def noticed(self, node, notice):
        match notice:
            case AttemptFailed(mean_refused=True):
                spent = node.disk.spent
                tainted = spent.proposal.id in self.tainted if spent else self.tainted - {None}
                require(self.may_refuse or tainted, f"wrong mean: {notice.reason}")
            case Committed(certificate):
                require(len(certificate.votes) >= self.task.min_peers, "threshold: too few signed")
                stored = node.disk.committed and node.disk.committed[0].head >= certificate.head
                require(stored, "durable: a committed round is not on the disk")
                self._check_outcome(certificate.outcome, node.disk.states[certificate.head.digest])

    def check_head(self, node):
        ctx, highest = node.machine.ctx, self.highest.get(node.id)
        if highest is not None and highest.task == ctx.signed_task.version:
            require(ctx.head is not None and ctx.head >= highest, "a head fell in rank")
        self.highest[node.id] = ctx.head

    def _check_paid(self, node, attempt):
        if self.proposals[attempt].base is not None:
            times = sum(paid is self.inputs[attempt][node.id] for paid in node.disk.charged)
            require(times == 1, f"the ledger was charged {times} times for a released update")

    def _revealed(self, node, proposal):
        attempt, roster, spent = proposal.id, proposal.roster, node.disk.spent
        require(len(set(roster)) >= self.task.min_peers, "threshold: a small roster")
        given = self.inputs[attempt][node.id]
        if self.task.secure and proposal.base is not None:
            uses = self.opened_in[node.id, proposal.base.model_digest, given.local.data.tobytes()]
            uses.add(roster if self.same_members_may_repeat else attempt)
            require(len(uses) == 1, "opened twice")
        elif self.task.secure and given.statistics:
            rosters = self.opened_in[node.id, proposal.task_digest]
            rosters.add(roster)
            require(len(rosters) == 1, "opened twice: statistics, over another roster")
        require(spent and spent.proposal.id == attempt, "a seed left with no mark on the disk")
        missing = {(m, spent.digest) for m in roster} - self.confirmations[attempt, node.id]
        require({m for m, _ in missing} <= {node.id}, "a seed left without every confirmation")
        self._check_paid(node, attempt)

    def _signed(self, node, outcome):
        state = node.disk.states.get(outcome.head.digest)
        require(state is not None, "durable: a head was signed and not stored")
        self._check_outcome(outcome, state)

    def _check_outcome(self, outcome, state):
        """It must be the result of an attempt that has given no other."""
        if outcome in self.results.values():
            return
        about = outcome.task_digest, outcome.head.round, outcome.roster
        fitting = [
            attempt
            for attempt, proposal in self.proposals.items()
            if (proposal.task_digest, proposal.round, proposal.roster) == about
            and set(proposal.roster) - {self.liar} <= self.seeds[attempt].keys()
            and (attempt in self.tainted or self._is_result(proposal, state))
        ]
        require(fitting, "wrong mean")
        fresh = sorted(set(fitting) - self.results.keys(), key=lambda a: (a in self.tainted, a))
        require(fresh, "different bits for one attempt")
        self.results[fresh[0]], self.states[outcome.head.digest] = outcome, state

    def _is_result(self, proposal, state):
        given = [self.inputs[proposal.id].get(member) for member in proposal.roster]
        if None in given:  # a liar that withheld its keys from all
            return False
        if proposal.base is not None:
            return is_the_mean(state, self.states[proposal.base.digest], given, self.task)
        totals = np.sum([setup.statistics for setup in given], axis=0)
        donor = self.inputs[proposal.id][self.donor or proposal.roster[0]]
        donated = np.array_equal(state.weight_bytes, donor.first.weight_bytes)
        return donated and np.array_equal(state.statistics, totals)
