"""An attempt up to its last confirmation: keys, their proofs, mask, scatter and gather, confirm.

No own seed has left this node yet, so nothing of its update can be read, and after a failure the
same update may go into another attempt.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from peerd.aggregation.fixed_point import Rounding
from peerd.aggregation.masks import Pairs, Words, seed_hash
from peerd.aggregation.pairs import KEM_KEY_BYTES, Party, Secrets
from peerd.aggregation.setup import Setup
from peerd.errors import PeerError
from peerd.membership.keys import Plain, sha256
from peerd.membership.seats import MemberId
from peerd.protocol.context import Context
from peerd.protocol.effects import SendBulk
from peerd.protocol.exchange import Exchange, Plan, payload_of
from peerd.protocol.messages import (
    Bulk,
    BulkHeader,
    Confirm,
    KeyProof,
    Keys,
    Pledge,
    Proposal,
    Seeds,
)
from peerd.protocol.pairing import Pairing
from peerd.protocol.terms import Contribution, Terms
from peerd.weights.layout import ModelLayout

BLOCKS_PER_JOB = 16


@dataclass(frozen=True)
class Failure:
    reason: str
    culprits: frozenset[MemberId] = frozenset()


class Attempt:
    """A hub takes part with no contribution."""

    def __init__(
        self, ctx: Context, proposal: Proposal, layout: ModelLayout, own: Contribution | None
    ) -> None:
        self.ctx, self.proposal, self.layout, self.own = ctx, proposal, layout, own
        self.plan = Plan.of(proposal, layout, ctx.task.aggregation)
        self.exchange = Exchange(self.plan, ctx.me)
        self.secrets = Secrets(ctx.me, ctx.random)
        self._pairing = Pairing(proposal, self.secrets)
        self.terms: Terms | None = None
        self.rounding: Rounding | None = None
        self.digest: bytes | None = None
        self.early_seeds: dict[MemberId, bytes] = {}
        self.failure: Failure | None = None
        self._pledges: dict[MemberId, Pledge] = {}
        self._confirmed: dict[MemberId, bytes] = {}
        self._masked = 0
        self._masking = self._sealing = False

    @property
    def progress(self) -> int:
        keys = len(self._pledges) + self._pairing.progress
        return keys + self._masked + self.exchange.progress + len(self._confirmed)

    @property
    def agreed(self) -> bool:
        """Whether every member has confirmed the very sum that we hold."""
        everyone = len(self._confirmed) == len(self.proposal.roster)
        return everyone and self.digest is not None and self.failure is None

    def awaited(self) -> tuple[str, set[MemberId]]:
        roster = set(self.proposal.roster)
        if self.terms is None:
            return "keys", roster - self._pledges.keys()
        if self.ctx.task.secure and (unproven := self._pairing.awaited()):
            return "proof of its key", unproven
        if not self.exchange.complete:
            return "blocks", self.exchange.awaited()
        return "confirmation", roster - self._confirmed.keys()

    def fail(self, reason: str, *culprits: MemberId) -> None:
        self.failure = self.failure or Failure(reason, frozenset(culprits) - {self.ctx.me})

    def begin(self) -> None:
        if self.own is None:
            self.ctx.send(self.proposal.roster, self.proposal)
            return
        (_, public, kem), hashed = self.secrets.party, seed_hash(self.secrets.seed)
        if isinstance(content := self.own.content, Setup):
            pledge = Pledge(public, hashed, 1, (), content.model_digest, kem)
        else:
            pledge = Pledge(public, hashed, content.weight, content.bounds, None, kem)
        signature = self.ctx.identity.key.sign("keys", (self.proposal.id, pledge.plain()))
        keys = Keys(self.proposal, self.ctx.me, pledge, signature)
        self.ctx.send(self.ctx.neighbours(self.proposal), keys)
        self._note_pledge(self.ctx.me, pledge)

    def on_keys(self, sender: MemberId, keys: Keys) -> None:
        if self._pledges.get(keys.member) == keys.pledge:
            return
        if not self._verify(sender, keys, "keys", keys.pledge.plain()):
            return
        tensors = 0 if self.proposal.base is None else len(self.layout.tensors)
        if len(keys.pledge.bounds) != tensors:
            raise PeerError("it sent bounds for another model")
        if len(keys.pledge.kem_key) != KEM_KEY_BYTES:
            raise PeerError("it pledged no ML-KEM key")
        if keys.member in self._pledges:
            self.fail(f"{self.ctx.names([keys.member])} sent two different keys", keys.member)
            return
        if not self._is_as_the_task_fixes(keys.pledge):
            self.fail(
                f"{self.ctx.names([keys.member])} pledged its own weight or bounds", keys.member
            )
            return
        self.ctx.forward(self.proposal, sender, keys)
        self._note_pledge(keys.member, keys.pledge)

    def on_proof(self, sender: MemberId, proof: KeyProof) -> None:
        ends, me, hub = {proof.member, proof.to}, self.ctx.me, self.proposal.hub
        routed = sender in (proof.member, hub) and me in (proof.to, hub)
        if not (routed and len(ends) == 2 and ends <= set(self.proposal.roster)):
            raise PeerError("it sent the proof of a key that is not its own")
        if self._pairing.note_proof(proof):
            if me == hub:
                self.ctx.send([proof.to], proof)
            self._pair_with(proof.member)
            self._start_masking()

    def on_block(self, sender: MemberId, header: BulkHeader, payload: memoryview) -> None:
        words = self.plan.words(header.number, payload)
        if header.kind is Bulk.SHARE:
            try:
                self._add_share(sender, header.number, words)
            except MemoryError as error:  # the trimmed mean holds every member's blocks
                self.ctx.stand_aside(error)
                self._job_failed()
        elif self.plan.owners(header.number) == (sender,):
            self.exchange.set_sum(header.number, words)
            self._seal()
        else:
            raise PeerError("it sent the sum of a block that it does not own")

    def on_confirm(self, sender: MemberId, confirm: Confirm) -> None:
        known = confirm.member in self._confirmed
        if not known and self._verify(sender, confirm, "confirm", confirm.digest):
            self.ctx.forward(self.proposal, sender, confirm)
            self._confirmed[confirm.member] = confirm.digest
            self._compare()

    def on_seeds(self, sender: MemberId, message: Seeds) -> None:
        """Another member had all confirmations a moment before us."""
        check_seeds(self._pledges, message.seeds)
        self.early_seeds |= message.seeds
        self.ctx.forward(self.proposal, sender, message)

    def _verify(
        self, sender: MemberId, message: Keys | Confirm, purpose: str, content: Plain
    ) -> bool:
        member, registry = message.member, self.ctx.registry
        if member in self.proposal.roster and sender in (member, self.proposal.hub):
            if registry.signed(member, message.signature, purpose, (self.proposal.id, content)):
                return True
            if sender != member and member in registry.rivals:  # the hub admitted another claim
                self.fail(f"the seat of {self.ctx.names([member])} is claimed twice", member)
                return False
        raise PeerError(f"it sent a '{purpose}' message that its member did not sign")

    def _is_as_the_task_fixes(self, pledge: Pledge) -> bool:
        """A larger weight or bound would coarsen the scale until shares of noise round away."""
        task, own = self.ctx.task, self._pledges.get(self.ctx.me)
        if own is None:
            return True
        if task.privacy is not None:
            return (pledge.weight, pledge.bounds) == (own.weight, own.bounds)
        return task.aggregation.weights != "equal" or pledge.weight == own.weight

    def _note_pledge(self, member: MemberId, pledge: Pledge) -> None:
        self._pledges[member] = pledge
        self._pairing.note_party(Party(member, pledge.exchange_key, pledge.kem_key))
        self._pair_with(member)
        ctx, roster = self.ctx, self.proposal.roster
        if len(self._pledges) == len(roster):
            pledges, donor = {m: self._pledges[m] for m in roster}, ctx.donor(roster)
            self.terms = Terms(ctx.task, self.plan, self.layout, ctx.state, pledges, donor)
            self._start_masking()
            self._seal()

    def _pair_with(self, member: MemberId) -> None:
        ctx = self.ctx
        if self.own is None or member == ctx.me or not ctx.task.secure or self.failure:
            return
        try:
            if proof := self._pairing.advance(member):
                ctx.send([self.proposal.hub or member], proof)
        except ValueError:
            self.fail(f"{ctx.names([member])} could not prove the key that it pledged", member)

    def _start_masking(self) -> None:
        """Once every pledge is in, and every pair's key is confirmed."""
        ctx, terms, own = self.ctx, self.terms, self.own
        pairs = self._pairing.pairs if ctx.task.secure else Pairs()
        if terms is None or own is None or pairs is None or self._masking or self.failure:
            return
        if own.earlier and own.earlier.terms != terms.declared:  # two roundings would tell more
            self.fail(f"{ctx.names([ctx.me])} summed its update under other weights before")
            return
        self._masking, seed = True, self.secrets.seed
        # The same for the same update, or summing it often would average the dither away.
        dither_secret = sha256(b"peerd dither", ctx.identity.key.secret, own.digest or b"")
        entropy = ctx.random(32)

        def blocks() -> Iterator[Words]:
            if not ctx.task.secure:  # without masks, the first block is already a release
                charge(ctx, own)
            self.rounding = rounding = terms.rounding(own.carried, entropy)
            yield from terms.masked_blocks(
                ctx.me, own.content, seed, pairs, rounding, dither_secret
            )

        self._mask_next(blocks())

    def _mask_next(self, blocks: Iterator[Words]) -> None:
        def scatter(batch: list[Words]) -> None:
            if self.failure is not None:
                return
            for words in batch:
                number, self._masked = self._masked, self._masked + 1
                owners = self.plan.owners(number)
                self._send(tuple(m for m in owners if m != self.ctx.me), Bulk.SHARE, number, words)
                if self.ctx.me in owners:
                    self._add_share(self.ctx.me, number, words)
            if self._masked < self.plan.blocks:
                self._mask_next(blocks)

        self.ctx.job(
            lambda: list(islice(blocks, BLOCKS_PER_JOB)), scatter, self._job_failed, paced=True
        )

    def _add_share(self, sender: MemberId, number: int, words: Words) -> None:
        if self.exchange.add_share(sender, number, words):
            if self.plan.gathers:
                total = self.exchange.total[self.plan.block(number)]
                self._send(self.ctx.neighbours(self.proposal), Bulk.SUM, number, total)
            self._seal()

    def _send(self, to: tuple[MemberId, ...], kind: Bulk, number: int, words: Words) -> None:
        if to:
            header = BulkHeader(self.proposal.id, kind, number)
            self.ctx.effects.append(SendBulk(to, header, payload_of(words)))

    def _seal(self) -> None:
        if (terms := self.terms) is not None and self.exchange.complete and not self._sealing:
            self._sealing = True
            total = self.exchange.total
            self.ctx.job(lambda: terms.digest_of(total), self._confirm, self._job_failed)

    def _confirm(self, digest: bytes) -> None:
        self.digest = digest
        if self.own is not None and self.failure is None:
            signature = self.ctx.identity.key.sign("confirm", (self.proposal.id, digest))
            confirm = Confirm(self.proposal.id, self.ctx.me, digest, signature)
            self.ctx.send(self.ctx.neighbours(self.proposal), confirm)
            self._confirmed[self.ctx.me] = digest
        self._compare()

    def _compare(self) -> None:
        # Nobody is blamed: the one who holds another sum may be the one who was lied to.
        differing = [m for m, digest in self._confirmed.items() if digest != self.digest]
        if self.digest is not None and differing:
            self.fail(f"{self.ctx.names(differing)} confirmed a different sum")

    def _job_failed(self) -> None:
        self.fail(f"{self.ctx.names([self.ctx.me])} could not do its part")


def charge(ctx: Context, own: Contribution) -> None:
    """Inside a job: book the update's privacy cost, once."""
    if not own.charged and not isinstance(own.content, Setup):
        ctx.round_store.charge(own.baggage)
        own.charged = True


def check_seeds(pledges: Mapping[MemberId, Pledge], seeds: Mapping[MemberId, bytes]) -> None:
    for member, seed in seeds.items():
        if member not in pledges or pledges[member].seed_hash != seed_hash(seed):
            raise PeerError("it sent a seed that does not match its pledged hash")
