"""Deciding that an attempt is lost: a member has left it, or nothing moves any more."""

from peerd.errors import printable
from peerd.membership.seats import MemberId
from peerd.protocol.messages import Abort
from peerd.protocol.peers import Peers
from peerd.protocol.round import Round, Signing
from peerd.protocol.sum.attempt import Attempt

# Once a member has left an opening, others may still pass on its seed or their signatures.
DESERTED_SECONDS = 3.0
# A broken link is waited for this many times as long as the attempt has worked, which a retry
# would have to do again; and for half of the patience at most.
RECONNECT_FACTOR = 4


class StallDetector:
    """Only lack of progress counts, never total time, and only this node's own clock is read."""

    def __init__(self, round: Round, peers: Peers, patience: float, now: float) -> None:
        self._round, self._peers, self._patience = round, peers, patience
        self._members = round.members
        topology = round.plan().topology
        self._neighbours, self._resumable = topology.neighbours(round.members.me), topology.gathers
        self._seen: dict[MemberId, int] = {}
        self._began_at = self._moved_at = now
        self._broken: set[MemberId] = set()  # links that broke, and may have lost messages
        self._awaited_until: dict[MemberId, float] = {}  # those that are still down

    def link_down(self, member: MemberId) -> None:
        self._broken.add(member)

    def link_up(self, member: MemberId) -> None:
        self._awaited_until.pop(member, None)

    def check_attempt(self, attempt: Attempt, now: float) -> None:
        names, admitted = self._members.names, self._members.admitted
        # No honest member can report more, so a liar cannot keep an attempt alive for ever.
        self._observe(attempt.progress, attempt.most_progress, now)
        if gone := self._lost(now):
            attempt.fail(f"the link to {names(gone)} broke", *gone)
        elif barred := [member for member in attempt.plan.roster if not admitted(member)]:
            attempt.fail(f"{names(barred)} is no longer admitted")
        elif left := self._left():
            self._called_off(attempt, f"{names(left)} left the attempt", now)
        elif now - self._moved_at > self._patience:
            self._stalled(attempt)

    def receive_abort(self, attempt: Attempt, sender: MemberId, abort: Abort, now: float) -> None:
        if abort.attempt == attempt.plan.id and sender in self._neighbours:
            reason = f"{self._members.names([sender])} gave up: {printable(abort.reason)}"
            if abort.refused:
                attempt.fail(reason, sender)
            elif not attempt.agreed:
                self._called_off(attempt, reason, now)

    def _called_off(self, attempt: Attempt, reason: str, now: float) -> None:
        """Another member gave up first. If we were about to, we blame whom we were waiting for."""
        if now - self._moved_at > self._patience / 2:
            self._stalled(attempt)
        attempt.fail(reason)

    def begin_opening(self, now: float) -> None:
        """An opening counts its progress anew, from below where the attempt ended."""
        self._seen, self._moved_at = {}, now

    def is_stuck(self, signing: Signing, now: float) -> bool:
        self._observe(signing.progress, 0, now)
        if signing.working:
            self._moved_at = now
        deserted = self._gone() or self._left()
        patience = min(self._patience, DESERTED_SECONDS) if deserted else self._patience
        return now - self._moved_at > patience

    def _stalled(self, attempt: Attempt) -> None:
        what, members = attempt.awaited()
        attempt.fail(f"no {what} came from {self._members.names(members)}", *members)

    def _observe(self, own: int, most: int, now: float) -> None:
        """Two others may be busy on a slow link while we wait, so their progress counts too."""
        counts = {
            member: min(status.progress, most)
            for member, status in self._peers.statuses.items()
            if status.attempt == self._round.proposal.id
        }
        for member, count in (counts | {self._members.me: own}).items():
            if count > self._seen.get(member, 0):
                self._seen[member], self._moved_at = count, now

    def _gone(self) -> list[MemberId]:
        return [member for member in self._neighbours if member not in self._peers.linked]

    def _lost(self, now: float) -> list[MemberId]:
        """Those not waited for any longer. Where all own all, no share is kept to resend."""
        if not self._resumable:
            return sorted({*self._gone(), *self._broken.intersection(self._neighbours)})
        grace = min(RECONNECT_FACTOR * (self._moved_at - self._began_at), self._patience / 2)
        return [m for m in self._gone() if now >= self._awaited_until.setdefault(m, now + grace)]

    def _left(self) -> list[MemberId]:
        """Those whose ticket for this attempt is gone, and who are not in it.

        Behind a link that came back there may be a new process, whose serials start again.
        """
        proposal, version = self._round.proposal, self._round.task_version
        return [
            member
            for member in self._neighbours
            if (status := self._peers.heard.get(member)) is not None
            and (
                member in self._broken
                or (status.task, status.serial) >= (version, proposal.tickets[member])
            )
            and status.ticket != proposal.tickets[member]
            and status.attempt != proposal.id
        ]
