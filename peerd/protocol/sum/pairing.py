"""Agreeing on a key with each other member of a roster, and confirming it at both ends.

higher id    ciphertext, proof ->
                               <- proof    lower id
"""

from hmac import compare_digest
from itertools import combinations

from peerd.aggregation.masks import Pairs
from peerd.aggregation.pairs import PairKey, Party, Secrets
from peerd.membership.seats import MemberId
from peerd.protocol.sum.messages import KeyProof


class Pairing:
    """A member's pledge and its proof may come in either order. A hub only notes what passes."""

    def __init__(self, attempt: bytes, roster: tuple[MemberId, ...], secrets: Secrets) -> None:
        self._attempt, self._roster = attempt, roster
        self._secrets, self._me = secrets, secrets.party.member
        self._parties: dict[MemberId, Party] = {}
        self._proofs: dict[tuple[MemberId, MemberId], KeyProof] = {}  # by sender and recipient
        self._offered: dict[MemberId, PairKey] = {}
        self._confirmed: dict[MemberId, bytes] = {}

    @property
    def progress(self) -> int:
        return len(self._confirmed)

    @property
    def pairs(self) -> Pairs | None:
        """The secrets, once every other member has shown that it holds ours."""
        if len(self._confirmed) < len(self._roster) - 1:
            return None
        ordered = sorted(self._confirmed.items())
        return Pairs(
            [secret for member, secret in ordered if self._me < member],
            [secret for member, secret in ordered if self._me > member],
        )

    def awaited(self) -> set[MemberId]:
        roster = self._roster
        if self._me in roster:
            return set(roster) - self._confirmed.keys() - {self._me}
        return {
            low if (high, low) in self._proofs else high
            for low, high in combinations(roster, 2)
            if (low, high) not in self._proofs
        }

    def note_party(self, party: Party) -> None:
        self._parties[party.member] = party

    def note_proof(self, proof: KeyProof) -> bool:
        """Returns whether it is the first from its sender to its recipient."""
        return self._proofs.setdefault((proof.member, proof.to), proof) is proof

    def advance(self, other: MemberId) -> KeyProof | None:
        """What we now owe that member. Raises ValueError if its keys or its proof are no good."""
        party, theirs = self._parties.get(other), self._proofs.get((other, self._me))
        if party is None or other in self._confirmed:
            return None
        attempt = self._attempt
        if other < self._me and other not in self._offered:
            self._offered[other], ciphertext = self._secrets.encapsulate(attempt, party)
            return KeyProof(attempt, self._me, other, self._offered[other].high_proof, ciphertext)
        if theirs is None:
            return None
        if other < self._me:
            key = self._offered[other]
            self._confirm(theirs, key.low_proof, key)
            return None
        key = self._secrets.decapsulate(attempt, party, theirs.ciphertext)
        self._confirm(theirs, key.high_proof, key)
        return KeyProof(attempt, self._me, other, key.low_proof)

    def _confirm(self, theirs: KeyProof, expected: bytes, key: PairKey) -> None:
        if not compare_digest(theirs.proof, expected):
            raise ValueError("the two ends hold different keys")
        self._confirmed[theirs.member] = key.secret
