"""Whom to wait for, when to call time, and who proposes which roster."""

from collections import Counter
from collections.abc import Mapping, Set

from peerd.membership.seats import MAX_ROSTER, MemberId
from peerd.protocol.cliques import largest_clique
from peerd.protocol.context import Context
from peerd.protocol.download import CHUNK_BYTES
from peerd.protocol.messages import Proposal, Status
from peerd.protocol.penalties import Penalties

MIN_GRACE_SECONDS = 5.0  # after time is called
# Members may see different links. If the proposer that we expect is silent, we take its place.
TAKEOVER_SECONDS = 3.0
MAX_RETRY_SECONDS = 5.0

WORTH_WAITING_FOR = {
    "loading": "is loading its data",
    "syncing": "is fetching the model",
    "training": "is training",
    "aggregating": "is finishing an attempt",
    "ready": "is on another model",
}


class Planner:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.penalties = Penalties()
        self.awaited: dict[MemberId, str] = {}
        self.left_out: dict[MemberId, str] = {}
        self._failures = 0
        self._retry_at = 0.0
        self.restart()

    def restart(self) -> None:
        """A new wait begins, because the head moved or our update is spent."""
        self.called_time = False
        self.awaited = {}
        self._waiting_since: float | None = None
        self._called_at: float | None = None
        self._unblocked_at: float | None = None
        self._fetched: dict[MemberId, tuple[int, int]] = {}  # chunks, at first and at last sight

    def succeeded(self, roster: tuple[MemberId, ...]) -> None:
        self.penalties.credit(roster)
        self._failures, self._retry_at = 0, 0.0

    def back_off(self) -> None:
        """Jittered, so that two proposers do not collide for ever."""
        self._failures = min(self._failures + 1, 8)
        pause = min(0.1 * 2**self._failures, MAX_RETRY_SECONDS)
        self._retry_at = self._ctx.now + pause * self._ctx.uniform()
        self._unblocked_at = None

    def time_is_called(self) -> bool:
        head = self._ctx.head
        return any(s.called_time and s.head == head for s in self._ctx.statuses().values())

    def plan(self, own: Status) -> Proposal | None:
        """Called while this node is ready. Returns a proposal if it is our turn to make one."""
        ctx, now = self._ctx, self._ctx.now
        statuses = {
            member: status
            for member, status in (ctx.statuses() | {ctx.me: own}).items()
            if ctx.admitted(member)
            and not ctx.is_hub(member)
            and status.layout in (own.layout, None)
        }
        ready = {m for m, s in statuses.items() if s.ticket is not None and s.head == own.head}
        coming = self._coming(statuses, ready)
        group = self._choose(statuses, ready | coming.keys())
        self.awaited = {member: coming[member] for member in group if member in coming}
        leads = ctx.is_hub(ctx.me)
        if len(group) < ctx.task.min_peers or not ready:
            self._waiting_since = self._unblocked_at = None
            return None
        if self._someone_fetches(statuses) or self._waiting_since is None:
            self._waiting_since = now
        if self.awaited:
            if not self._wait_is_over(may_call=leads or ctx.me in group):
                self._unblocked_at = None
                return None
            group = self._choose(statuses, ready)
        if not leads and ctx.me not in group[:1]:
            group = self._take_over(statuses, ready)
        if len(group) < ctx.task.min_peers or now < self._retry_at:
            return None
        for member in self.awaited:
            self.penalties.blame(member, f"{ctx.names([member])} was not ready in time", now)
        tickets = {
            m: t for m, s in (statuses | {ctx.me: own}).items() if (t := s.ticket) is not None
        }
        assert own.layout is not None
        return Proposal(
            nonce=ctx.random(32),
            task_digest=own.task_digest,
            base=own.head,
            layout=own.layout,
            roster=group,
            hub=ctx.me if leads else None,
            tickets={member: tickets[member] for member in (*group, ctx.me)},
        )

    def _coming(
        self, statuses: Mapping[MemberId, Status], ready: set[MemberId]
    ) -> dict[MemberId, str]:
        reasons = dict(WORTH_WAITING_FOR)
        waited = 0.0 if self._waiting_since is None else self._ctx.now - self._waiting_since
        if self._ctx.head is None and waited < MIN_GRACE_SECONDS:  # scripts start a moment apart
            reasons["idle"] = "has no trainer attached yet"
        return {
            member: reasons[status.activity]
            for member, status in statuses.items()
            if member not in ready and status.activity in reasons
        }

    def _wait_is_over(self, *, may_call: bool) -> bool:
        ctx = self._ctx
        assert self._waiting_since is not None
        if may_call and ctx.now - self._waiting_since >= ctx.task.aggregation.straggler_seconds:
            self.called_time = True
        if self._called_at is None and (self.called_time or self.time_is_called()):
            self._called_at = ctx.now
        return self._called_at is not None and ctx.now - self._called_at >= self._grace()

    def _grace(self) -> float:
        """Longer for a site that missed it before, whose one batch may simply take that long."""
        patience = self._ctx.task.aggregation.straggler_seconds
        strikes = max(map(self.penalties.strikes, self.awaited))
        return max(MIN_GRACE_SECONDS, min(patience / 4 * 2.0**strikes, patience))

    def _someone_fetches(self, statuses: Mapping[MemberId, Status]) -> bool:
        """A download that moves is waited for, or a site on a slow link would never get in."""
        ctx, moved = self._ctx, False
        sizes = [file.size for file in ctx.signed_task.files.values()]
        sizes += [len(ctx.state.data)] * 2 if ctx.state else []
        most = sum(sizes) // CHUNK_BYTES + len(sizes)  # so that a liar cannot hold us for ever
        for member in self.awaited:
            if (status := statuses[member]).activity == "syncing":
                first, last = self._fetched.setdefault(member, (status.progress, status.progress))
                if last < status.progress <= first + most:
                    self._fetched[member], moved = (first, status.progress), True
        return moved

    def _take_over(
        self, statuses: Mapping[MemberId, Status], ready: set[MemberId]
    ) -> tuple[MemberId, ...]:
        ctx = self._ctx
        if self._unblocked_at is None:
            self._unblocked_at = ctx.now
        turn = sorted(ready).index(ctx.me)
        if ctx.now - max(self._unblocked_at, self._retry_at) < TAKEOVER_SECONDS + turn:
            return ()
        group = self._choose(statuses, ready)
        return group if ctx.me in group else ()

    def _choose(self, statuses: Mapping[MemberId, Status], pool: set[MemberId]) -> tuple[str, ...]:
        """The best roster within `pool`. Shunned members are taken only if they are needed."""
        ctx = self._ctx
        pins = {pin for member in pool if (pin := statuses[member].pinned)}
        for pin in sorted(pins):
            if all(m in pool and statuses[m].pinned in (None, pin) for m in pin):
                return pin
        pool = {member for member in pool if statuses[member].pinned is None}
        links = {m: pool - {m} if ctx.is_hub(ctx.me) else statuses[m].links for m in pool}
        shunned = self._shunned(statuses, pool, links)
        group = largest_clique(pool - shunned.keys(), links)[:MAX_ROSTER]
        self.left_out = {}
        for member in sorted(pool - set(group)):
            cut_off = [m for m in group if m not in links[member] or member not in links[m]]
            if member in shunned or cut_off:
                reason = shunned.get(member) or f"since it has no link to {ctx.names(cut_off)}"
                self.left_out[member] = reason
        return group

    def _shunned(
        self,
        statuses: Mapping[MemberId, Status],
        pool: set[MemberId],
        links: Mapping[MemberId, Set[MemberId]],
    ) -> dict[MemberId, str]:
        """The most accused go first, and their own accusations go with them.

        A member whose sending is broken waits in vain too, and so accuses everyone else.
        """
        ctx = self._ctx
        accusations = {member: status.shunned for member, status in statuses.items()}
        accusations[ctx.me] = self.penalties.shunned(ctx.now)
        shunned: dict[MemberId, str] = {}
        undecided = set(pool)
        while counts := Counter(m for each in accusations.values() for m in each if m in undecided):
            member = max(counts, key=lambda m: (counts[m], len(accusations.get(m, ())), m))
            undecided.remove(member)
            if len(largest_clique(pool - shunned.keys() - {member}, links)) >= ctx.task.min_peers:
                shunned[member] = min(
                    each[member] for each in accusations.values() if member in each
                )
                accusations.pop(member, None)
        return shunned
