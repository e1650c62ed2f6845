"""The threshold: which rosters a node contributes to, and which signatures commit a head."""

from collections.abc import Sequence

from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import SignedTask
from peerd.protocol.head import Certificate
from peerd.protocol.members import Members
from peerd.protocol.messages import Proposal, Status
from peerd.task.schema import Task


class Threshold:
    """Every node checks all of this itself, whoever proposed or sent it. Only trainers count."""

    def __init__(self, members: Members, signed_task: SignedTask, task: Task) -> None:
        self._members, self._task = members, task
        self._version, self._digest = signed_task.version, signed_task.digest

    def roster_objection(self, roster: Sequence[MemberId]) -> str | None:
        if list(roster) != sorted(set(roster)):
            return "the roster is malformed"
        if len(roster) < self._task.min_peers:
            return f"the roster is below min_peers = {self._task.min_peers}"
        return None

    def objection(self, sender: MemberId, proposal: Proposal, own: Status) -> str | None:
        members, roster, hub = self._members, proposal.roster, proposal.hub
        ours = own.task_digest, own.head, own.layout
        if (proposal.task_digest, proposal.base, proposal.layout) != ours:
            return "the proposal is for another task, head or model"
        if proposal.tickets.keys() != {*roster, hub} - {None}:
            return "the roster is malformed"
        if objection := self.roster_objection(roster):
            return objection
        if not all(members.admitted(member) and members.trains(member) for member in roster):
            return "the roster holds a seat that is not admitted here"
        if missing := members.missing(self._task.aggregation.required, roster):
            return f"the roster lacks {', '.join(missing)}, which the task requires"
        if proposal.slices and not (proposal.slices.fits(roster) and self._task.aggregation.sliced):
            return "the slices are malformed, or not allowed in this task"
        if proposal.first is not None and proposal.base is not None:
            return "only round 0 has first weights"
        if self._task.aggregation.hub is not None:
            if hub != sender or not members.is_hub(sender) or members.me not in roster:
                return "only the task's hub may propose"
        elif hub is not None or sender not in roster:
            return "only a member of the roster may propose it"
        if own.pinned not in (None, roster):
            return "the same values were already summed with another roster"
        return None

    def checked(self, certificate: Certificate) -> Certificate | None:
        """The certificate with only the signatures that count; none if it is of another task."""
        outcome, registry = certificate.outcome, self._members.registry
        if outcome.task_digest != self._digest:
            return None
        if (
            outcome.head.task != self._version
            or outcome.head.round > self._task.training.rounds
            or outcome.head.digest != outcome.file.digest
            or not certificate.votes.keys() <= set(outcome.roster)
        ):
            raise PeerError("it sent a head that contradicts itself or the task")
        votes = {}
        for member, vote in certificate.votes.items():
            if not registry.was_admitted(member, self._version) or not self._members.trains(member):
                continue
            if registry.voted(member, vote, outcome.plain()):
                votes[member] = vote
            elif member not in registry.rivals:  # or else the sender admitted another claim
                raise PeerError("it sent a head with a forged signature")
        return Certificate(outcome, votes)

    def is_genuine(self, certificate: Certificate) -> bool:
        try:
            return self.checked(certificate) is not None
        except PeerError:
            return False

    def commits(self, checked: Certificate) -> bool:
        """Revoked and unlisted members count toward the threshold, but never by themselves."""
        votes = checked.votes
        return len(votes) >= self._task.min_peers and any(map(self._members.admitted, votes))
