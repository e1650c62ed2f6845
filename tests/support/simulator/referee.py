"""The promises, checked on what honest nodes put on the wire and hold on their disks."""

from collections import defaultdict

import numpy as np

from peerd.protocol.effects import Bulk, Send, SendBulk
from peerd.protocol.events import AttemptFailed, Committed, Order
from peerd.protocol.head import Outcome
from peerd.protocol.messages import Proposal, Vote, Votes
from peerd.protocol.spent import Leftover
from peerd.protocol.sum.messages import Confirm, Keys, Seeds, WantBlocks
from peerd.weights.layout import ModelLayout
from tests.support.simulator.coalition import Coalition
from tests.support.simulator.figures import FigureReferee
from tests.support.simulator.reference import is_packed, is_the_mean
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
        self.coalition, self.figures = Coalition(self), FigureReferee(self)
        self.tainted = set()  # attempts whose sum a liar may have changed
        self.proposals = {}
        self._reconnected = set()  # attempts in which a link came back
        self.inputs = defaultdict(dict)  # attempt -> member -> what it put in
        self.pledges = defaultdict(dict)  # attempt -> member -> its pledge
        self.seeds = defaultdict(dict)  # attempt -> member -> its seed, once that has left it
        self.confirmations = defaultdict(set)  # (attempt, holder) -> (member, digest)
        self.opened_in = defaultdict(set)  # an update -> attempts; statistics -> rosters
        self.results = {}  # attempt -> the outcome that honest members signed
        self.weights = {}  # digest -> weights, once it is checked
        self.rests = defaultdict(dict)  # attempt -> member -> what it kept back, by tensor
        self.returned = {}  # member -> the snapshots that its trainer was told to keep as its own
        self.refusing = set()  # members that have refused a mean
        self.restored = set()  # members whose disk was put back to a backup
        self.highest = {}  # member -> head; it outlives a restart

    def sent(self, node, effect):
        if self.figures.sent(node, effect):
            return
        honest = node.id != self.liar
        match effect:
            case Send(_, Proposal() as proposal):
                self.proposals[proposal.id] = proposal
            case Send(_, WantBlocks(attempt)):
                self._reconnected.add(attempt)
            case Send(_, Vote(attempt, member, head, file)) if honest and member == node.id:
                proposal = self.proposals[attempt]
                self._signed(node, Outcome(proposal.task_digest, head, file, proposal.roster))
            case Send(_, Keys(attempt, member, pledge)) if member == node.id:
                self.pledges[attempt][member] = pledge
                self.coalition.attempt_of[member] = attempt
                # Keys are sent again on a new link, by when the member may have trained again.
                given = node.trained if node.machine.head else node.setup
                self.inputs[attempt].setdefault(member, given)
            case SendBulk(to, (attempt, Bulk.SHARE, number), payload) if honest:
                self.coalition.shares[attempt, node.id][number] = to, payload
                if not self.task.secure:
                    self._check_paid(node, attempt)
            case Send(_, Seeds(attempt, seeds)) if honest and node.id in seeds:
                if node.id not in self.seeds[attempt]:
                    self._revealed(node, self.proposals[attempt])
                    self.seeds[attempt][node.id] = seeds[node.id]
            case Send(_, Seeds()) if not honest:
                self._note_rest(node)
            case Send(_, Votes(certificate)) if honest and node.id in certificate.votes:
                self._signed(node, certificate.outcome)

    def received(self, node, message):
        if isinstance(message, Confirm):
            self.confirmations[message.attempt, node.id].add((message.member, message.digest))

    def noticed(self, node, event):
        self.figures.noticed(node, event)
        match event:
            case AttemptFailed(mean_refused=True):
                spent = node.disk.spent
                tainted = spent.proposal.id in self.tainted if spent else self.tainted - {None}
                require(self.may_refuse or tainted, f"wrong mean: {event.reason}")
                self.refusing.add(node.id)
            case Order(carried=carried) if self.task.aggregation.carries_work:
                if node.id not in self.restored:
                    self._check_carried(node, carried)
            case Committed(certificate):
                require(len(certificate.votes) >= self.task.min_peers, "threshold: too few signed")
                stored = node.disk.committed and node.disk.committed[0].head >= certificate.head
                require(stored, "durable: a committed round is not on the disk")
                self._check_outcome(certificate.outcome, node.disk.stored[certificate.head.digest])

    def check_head(self, node):
        head, highest = node.machine.head, self.highest.get(node.id)
        if highest is not None and highest.task == node.disk.signed_task.version:
            require(head is not None and head >= highest, "a head fell in rank")
        self.highest[node.id] = head

    def _check_carried(self, node, carried):
        """A trainer goes by this, to keep its last snapshot's work or to let it go."""
        spent, task = node.disk.spent, node.disk.signed_task.digest
        stored = spent.carried if spent and spent.proposal.task_digest == task else Leftover()
        require(carried.snapshot == stored.snapshot, "opened twice: a trainer keeps spent work")
        dropped = carried.rest is None and node.id in self.refusing
        require(carried.rest == stored.rest or dropped, "lost: an order lacks the rest")
        self.returned[node.id] = node.snapshots[int(carried.snapshot or 0) :]
        self.counts["orders with a rest"] += carried.rest is not None

    def _check_paid(self, node, attempt):
        if self.proposals[attempt].base is not None:
            times = sum(paid is self.inputs[attempt][node.id] for paid in node.disk.charged)
            require(times == 1, f"the ledger was charged {times} times for a released update")

    def _revealed(self, node, proposal):
        attempt, roster, spent = proposal.id, proposal.roster, node.disk.spent
        require(len(set(roster)) >= self.task.min_peers, "threshold: a small roster")
        require(all(map(node.members.trains, roster)), "threshold: an evaluator counted")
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
        kept = any(given is snapshot for snapshot in self.returned.get(node.id, ()))
        require(not kept, "opened twice: a trainer was told to keep what was then opened")
        self._note_rest(node)
        missing = {(m, spent.digest) for m in roster} - self.confirmations[attempt, node.id]
        require({m for m, _ in missing} <= {node.id}, "a seed left without every confirmation")
        self._check_paid(node, attempt)

    def _note_rest(self, node):
        if spent := node.disk.spent:
            self.rests[spent.proposal.id][node.id] = node.disk.rests.get(spent.carried.rest, {})

    def _signed(self, node, outcome):
        result = node.disk.stored.get(outcome.head.digest)
        require(result is not None, "durable: a head was signed and not stored")
        self._check_outcome(outcome, result)

    def _check_outcome(self, outcome, result):
        """It must be the result of an attempt that has given no other."""
        if outcome in self.results.values():
            return
        about = outcome.task_digest, outcome.head.round, outcome.roster
        fitting = [
            attempt
            for attempt, proposal in self.proposals.items()
            if (proposal.task_digest, proposal.round, proposal.roster) == about
            and set(proposal.roster) - {self.liar} <= self.seeds[attempt].keys()
            and (attempt in self.tainted or self._is_result(proposal, result))
        ]
        require(fitting, "wrong mean")
        fresh = sorted(set(fitting) - self.results.keys(), key=lambda a: (a in self.tainted, a))
        require(fresh, "different bits for one attempt")
        self.results[fresh[0]], self.weights[outcome.head.digest] = outcome, result
        proposal, counts = self.proposals[fresh[0]], self.counts
        counts["rounds with uneven slices"] += proposal.slices is not None
        counts["forwarded rounds"] += bool(proposal.slices and proposal.slices.forwarded)
        counts["cheap starts"] += proposal.first is not None
        counts["rounds that outlived a link"] += proposal.id in self._reconnected

    def _is_result(self, proposal, result):
        given = [self.inputs[proposal.id].get(member) for member in proposal.roster]
        if None in given:  # a liar that withheld its keys from all
            return False
        if proposal.base is not None:
            base, rests = self.weights[proposal.base.digest], self.rests[proposal.id]
            if not is_packed(self.task, proposal.round):
                return is_the_mean(result, base, given, self.task)
            if proposal.round == self.task.training.rounds:
                return is_the_mean(result, base, given, self.task, [{}] * len(given))
            if self.liar in proposal.roster and self.liar not in rests:  # it showed its seed early
                return True
            return is_the_mean(result, base, given, self.task, [rests[m] for m in proposal.roster])
        totals = np.sum([setup.statistics for setup in given], axis=0)
        donor = self.inputs[proposal.id][self.donor or proposal.roster[0]]
        donated = np.array_equal(result.weight_bytes, donor.first.weight_bytes)
        return donated and np.array_equal(result.statistics, totals)
