"""Deciding that an attempt is lost: a member has left it, or nothing moves any more.

Only lack of progress counts, never total time, and only this node's own clock is read.
"""

from peerd.membership.seats import MemberId
from peerd.protocol.attempt import Attempt
from peerd.protocol.context import Context
from peerd.protocol.messages import Proposal
from peerd.protocol.opening import Opening

# Once a member has left an opening, others may still pass on its seed or their signatures.
DESERTED_SECONDS = 3.0


class StallDetector:
    def __init__(self, ctx: Context, proposal: Proposal) -> None:
        self._ctx, self._proposal = ctx, proposal
        self._seen: dict[MemberId, int] = {}
        self._moved_at = ctx.now
        self.broken: set[MemberId] = set()  # links that broke, and may have lost messages

    @property
    def stalled_seconds(self) -> float:
        return self._ctx.now - self._moved_at

    def check_attempt(self, attempt: Attempt) -> None:
        ctx, proposal = self._ctx, self._proposal
        # No honest member can report more, so a liar cannot keep an attempt alive for ever.
        self._observe(attempt.progress, (attempt.plan.blocks + 3) * (len(proposal.roster) + 2))
        if gone := self._gone():
            attempt.fail(f"the link to {ctx.names(gone)} broke", *gone)
        elif barred := [member for member in proposal.roster if not ctx.admitted(member)]:
            attempt.fail(f"{ctx.names(barred)} is no longer admitted")
        elif left := self._left():
            self.called_off(attempt, f"{ctx.names(left)} left the attempt")
        elif self.stalled_seconds > ctx.task.aggregation.stall_seconds:
            self._stalled(attempt)

    def called_off(self, attempt: Attempt, reason: str) -> None:
        """Another member gave up first. If we were about to, we blame whom we were waiting for."""
        if self.stalled_seconds > self._ctx.task.aggregation.stall_seconds / 2:
            self._stalled(attempt)
        attempt.fail(reason)

    def begin_opening(self) -> None:
        """An opening counts its progress anew, from below where the attempt ended."""
        self._seen, self._moved_at = {}, self._ctx.now

    def opening_is_stuck(self, opening: Opening) -> bool:
        self._observe(opening.progress, 0)
        if opening.working:
            self._moved_at = self._ctx.now
        patience = self._ctx.task.aggregation.stall_seconds
        if self._gone() or self._left():
            patience = min(patience, DESERTED_SECONDS)
        return self.stalled_seconds > patience

    def _stalled(self, attempt: Attempt) -> None:
        what, members = attempt.awaited()
        attempt.fail(f"no {what} came from {self._ctx.names(members)}", *members)

    def _observe(self, own: int, most: int) -> None:
        """Two others may be busy on a slow link while we wait, so their progress counts too."""
        counts = {
            member: min(status.progress, most)
            for member, status in self._ctx.statuses().items()
            if status.attempt == self._proposal.id
        }
        for member, count in (counts | {self._ctx.me: own}).items():
            if count > self._seen.get(member, 0):
                self._seen[member], self._moved_at = count, self._ctx.now

    def _gone(self) -> list[MemberId]:
        neighbours = self._ctx.neighbours(self._proposal)
        return [m for m in neighbours if m in self.broken or m not in self._ctx.peers]

    def _left(self) -> list[MemberId]:
        """Those whose ticket for this attempt is gone, and who are not in it."""
        left = []
        for member in self._ctx.neighbours(self._proposal):
            ticket = self._proposal.tickets[member]
            status = peer.status if (peer := self._ctx.peers.get(member)) else None
            if (
                status is not None
                and (status.task, status.serial) >= (self._ctx.signed_task.version, ticket)
                and status.ticket != ticket
                and status.attempt != self._proposal.id
            ):
                left.append(member)
        return left
