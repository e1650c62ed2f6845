"""A sum after its last confirmation: reveal the seeds, and take the own masks off."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from peerd.aggregation import masks
from peerd.aggregation.ring import Words
from peerd.membership.seats import MemberId
from peerd.protocol.effects import Bulk, BulkHeader, Outbox, Send
from peerd.protocol.sum.exchange import Exchange, HashSum, Plan, Pledges, check_seeds
from peerd.protocol.sum.messages import Seeds, SumMessage, WantSum


class Opening:
    """A masked sum that every member has confirmed, and the seeds that have come for it.

    The own seed goes out only by the caller's hand, which must first mark its words as spent.
    After a restart there is no `exchange`, and the sum comes from a member that holds it.
    """

    def __init__(
        self,
        plan: Plan,
        me: MemberId,
        outbox: Outbox,
        pledges: Pledges,
        digest: bytes,
        seeds: Mapping[MemberId, bytes],
        exchange: Exchange | None = None,
        said: Sequence[Send] = (),  # in the attempt
    ) -> None:
        self.plan, self.pledges, self.digest = plan, pledges, digest
        self._me, self._outbox, self._seeds = me, outbox, dict(seeds)
        self._neighbours = plan.topology.neighbours(me)
        self._exchange = exchange or Exchange(plan, me)
        self.failure: str | None = None
        self._sum_checked, self._checking = exchange is not None, False
        self._asked_at = -1  # the progress at which we last asked for the sum
        self._served: set[MemberId] = set()
        self._said, self._repeats = said, 0

    @property
    def progress(self) -> int:
        return self._exchange.progress + len(self._seeds)

    def awaited(self) -> set[MemberId]:
        return set(self.plan.roster) - self._seeds.keys()

    def revelation(self, seed: bytes) -> Send:
        return Send(self._neighbours, Seeds(self.plan.id, {self._me: seed}))

    def note_revealed(self, seed: bytes) -> None:
        self._seeds[self._me] = seed

    def blocks(self) -> Iterator[tuple[slice, Words]] | None:
        """The sum, lazily, once it can be had. It stays masked here, for members that need it."""
        if not self._sum_checked or self.awaited():
            return None
        plan, total = self.plan, self._exchange.total
        own = masks.unmasking(
            self._seeds.values() if plan.masked else (), plan.context(self.pledges)
        )
        return ((b, own.apply(total[b], np.empty_like(total[b]))) for b in plan.blocks)

    def receive(self, sender: MemberId, message: SumMessage) -> None:
        if isinstance(message, Seeds):
            fresh = {m: seed for m, seed in message.seeds.items() if self._seeds.get(m) != seed}
            check_seeds(self.pledges, fresh)
            if fresh:
                self._seeds |= fresh
                onward = self.plan.topology.onward(self._me, sender)
                self._outbox.send(onward, Seeds(self.plan.id, fresh))
        elif isinstance(message, WantSum) and self._sum_checked and sender not in self._served:
            self._served.add(sender)
            for number in range(len(self.plan.blocks) if sender in self.plan.roster else 0):
                header = BulkHeader(self.plan.id, Bulk.SUM, number)
                self._outbox.send_bulk([sender], header, self._exchange.block(number).data)

    def receive_block(self, header: BulkHeader, payload: memoryview) -> None:
        if header.kind is Bulk.SUM and not self._exchange.complete:
            self._exchange.set_sum(header.number, self.plan.words(header.number, payload))
            self._check_sum()

    def link_up(self, member: MemberId) -> None:
        """It holds the sum, since it confirmed it, but may lack our confirmation and seed."""
        self._outbox.send_again(member, self._said)
        if self._seeds and member in self._neighbours:
            self._outbox.send([member], Seeds(self.plan.id, dict(self._seeds)))

    def link_down(self, member: MemberId) -> None:
        self._served.discard(member)

    def repeat(self, holder: Sequence[MemberId]) -> None:
        """Pass the seeds on, for members that missed one, and ask `holder` for a missing sum."""
        self._repeats += 1
        if self._seeds:
            some = self.plan.topology.some_neighbours(self._me, self._repeats)
            self._outbox.send(some, Seeds(self.plan.id, dict(self._seeds)))
        if not self._exchange.complete and self._asked_at in (-1, self._exchange.progress):
            self._outbox.send(holder, WantSum(self.plan.id))
        self._asked_at = self._exchange.progress
        self._check_sum()

    def _check_sum(self) -> None:
        def checked(digest: bytes) -> None:
            self._sum_checked = digest == self.digest
            if not self._sum_checked:
                self.failure = "a holder sent another sum than the confirmed one"

        def failed() -> None:
            self._checking = False

        if self._exchange.complete and not (self._sum_checked or self._checking):
            self._checking = True
            job = HashSum(hashlib.sha256(self.plan.context(self.pledges)), self._exchange.total)
            self._outbox.start(job, checked, failed)
