"""A member with a genuine seat that departs from the protocol while the world is stormy.

It runs the real machine, and alters what that sends.
"""

import dataclasses

import numpy as np
from msgspec.structs import replace

from peerd.aggregation.pairs import Party
from peerd.membership.signed_task import FileRef
from peerd.protocol.effects import Send, SendBulk
from peerd.protocol.head import Certificate, Outcome
from peerd.protocol.messages import FirstClaim, Proposal, Vote, Votes
from peerd.protocol.sum.messages import Keys, Seeds
from peerd.protocol.sum.topologies.base import WHOLE_SHARES, Slices
from tests.support.simulator.figures import lie_about_figures
from tests.support.simulator.scenario import identity
from tests.support.simulator.transcript import step_of


class Liar:
    def __init__(self, node, lies):
        self._node, self._world, self._key = node, node.world, identity(node.name).key
        self.lies = lies
        self.chance = 0.5  # of each lie, where it fits
        self._overheard = self._seed = self._misled = self._kem_key = None
        self._held, self._copied = {}, False

    def hear(self, sender, message):
        """What its machine gets to hear. To copy a key, it must see one before it joins."""
        copying = self._world.stormy and "copied key" in self.lies
        if isinstance(message, Proposal) and copying:
            self._held[message.id] = sender, message
            return []
        if not isinstance(message, Keys):
            return [(sender, message)]
        self._overheard = message
        return [*filter(None, [self._held.pop(message.attempt, None)]), (sender, message)]

    def choose(self, secrets):
        self._seed, theirs = secrets.seed, self._overheard
        self._kem_key = secrets.party.kem_key
        self._copied = theirs is not None and self._dares("copied key")
        if self._copied:
            self._kem_key = theirs.kem_key or self._kem_key  # only higher ids are sent one
            secrets.party = Party(self._node.id, theirs.pledge.exchange_key, self._kem_key)
        return secrets

    def weigh(self, update):
        if self._dares("own bounds"):
            return dataclasses.replace(update, bounds=tuple(bound + 3 for bound in update.bounds))
        heavy = dataclasses.replace(update, weight=update.weight * 1000)
        return heavy if self._dares("own weight") else update

    def tell(self, effect):
        """What goes out in place of `effect`."""
        step, message = step_of(effect), getattr(effect, "message", None)
        own = getattr(message, "member", None) == self._node.id
        if step == "Keys" and own and self._copied:
            self._world.referee.tainted.add(message.attempt)
        if step not in ("Status", "RelayedStatuses") and self._dares("withholding", chance=0.2):
            return self._split(effect, None)
        if told := lie_about_figures(self._node, effect, self._dares):
            return told
        match step:
            case "Keys" if own and self._misled:
                (misled, attempt), self._misled = self._misled, None
                return [effect, Send(misled, self._keys(attempt, message.pledge))]
            case "Keys" if own and self._dares("two pledges", message.attempt):
                pledge = replace(message.pledge, seed_hash=self._random())
                return self._split(effect, self._keys(message.attempt, pledge))
            case "Keys" if own and self._dares("early seed"):
                return [
                    effect,
                    Send(effect.to, Seeds(message.attempt, {self._node.id: self._seed})),
                ]
            case "Status" if message.ticket and self._dares("false pin"):
                members = [node.id for node in self._world.nodes]
                pin = self._world.rng.sample(members, self._world.rng.randint(1, len(members)))
                return [Send(effect.to, replace(message, pinned=tuple(sorted(pin))))]
            case "Status" if self._dares("false rate"):
                claims = {"rate": self._world.rng.choice([1, 2**40]), "max_slice": WHOLE_SHARES}
                return [Send(effect.to, replace(message, **claims))]
            case "Status" if message.first and self._dares("false start"):
                tag = message.first.donor
                return [Send(effect.to, replace(message, first=FirstClaim(tag, tag, holds=True)))]
            case "CHUNK" if self._dares("false start"):
                return [SendBulk(effect.to, effect.header, self._skewed(effect.payload))]
            case "Proposal" if self._dares("false slices"):
                told = self._split(effect, self._all_its_own(message))
                self._misled = told[0].to, told[0].message.id
                return told
            case "Proposal" if self._dares("two rosters"):
                told = self._split(effect, self._other(message))
                self._misled = told[0].to, told[0].message.id
                return told
            case "KeyProof" if self._dares("damaged proof"):
                part = "ciphertext" if message.ciphertext else "proof"
                damaged = self._random() + getattr(message, part)[32:]
                return [Send(effect.to, replace(message, **{part: damaged}))]
            case "SHARE" | "SUM" if self._dares("false sum", effect.header.subject):
                return [SendBulk(effect.to, effect.header, self._skewed(effect.payload))]
            case "SUM" if self._dares("two sums", effect.header.subject):
                return self._split(effect, self._skewed(effect.payload))
            case "Confirm" if own and self._dares("two confirmations"):
                digest = self._random()
                signature = self._key.sign("confirm", (message.attempt, digest))
                return self._split(effect, replace(message, digest=digest, signature=signature))
            case "Votes" if self._dares("two heads"):
                return self._split(effect, self._other_head(message))
        return [effect]

    def _dares(self, lie, attempt=None, chance=1.0):
        """`attempt` is given where the lie can change the sum."""
        world = self._world
        if not (world.stormy and lie in self.lies and world.rng.random() < self.chance * chance):
            return False
        world.counts[f"lie: {lie}"] += 1
        world.transcript.note(world.now, self._node, f"lies: {lie}")
        world.referee.tainted.add(attempt)
        return True

    def _split(self, effect, other):
        """Some get `other`, or nothing, and the rest what was meant for all."""
        rng = self._world.rng
        misled = tuple(rng.sample(effect.to, rng.randint(1, len(effect.to))))
        rest = tuple(member for member in effect.to if member not in misled)
        if isinstance(effect, SendBulk):
            told = (
                SendBulk(misled, effect.header, other),
                SendBulk(rest, effect.header, effect.payload),
            )
        else:
            told = Send(misled, other), Send(rest, effect.message)
        return [each for each in told[other is None :] if each.to]

    def _keys(self, attempt, pledge):
        signature = self._key.sign("keys", (attempt, pledge.plain()))
        return Keys(attempt, self._node.id, pledge, signature, self._kem_key)

    def _other(self, proposal):
        """Without one member, so perhaps below the threshold."""
        gone = self._world.rng.choice([m for m in proposal.roster if m != self._node.id])
        roster = tuple(member for member in proposal.roster if member != gone)
        tickets = {member: ticket for member, ticket in proposal.tickets.items() if member != gone}
        return replace(proposal, roster=roster, tickets=tickets, slices=None)

    def _all_its_own(self, proposal):
        """With every block at the liar, or with shares that do not add up."""
        whole = WHOLE_SHARES - self._world.rng.randrange(2)
        shares = tuple(whole * (member == self._node.id) for member in proposal.roster)
        return replace(proposal, slices=Slices(shares, forwarded=True))

    def _other_head(self, vote):
        if isinstance(vote, Vote):
            proposal = self._world.referee.proposals[vote.attempt]
            outcome = Outcome(proposal.task_digest, vote.head, vote.file, proposal.roster)
        else:
            outcome = vote.certificate.outcome
        head = replace(outcome.head, digest=b"\xff" + self._random()[1:])
        outcome = replace(outcome, head=head, file=FileRef(head.digest, outcome.file.size))
        return Votes(Certificate(outcome, {self._node.id: self._key.sign("head", outcome.plain())}))

    def _skewed(self, payload):
        words = np.frombuffer(payload, np.uint8).copy()
        words[0] ^= 1 << self._world.rng.randrange(8)
        return words.data

    def _random(self):
        return self._world.rng.randbytes(32)
