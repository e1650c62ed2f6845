"""The key that two members share for one attempt, from X25519 and ML-KEM-768 (FIPS 203) together.

Whoever breaks only one of the two learns nothing. The key is derived over both ids, both members'
public keys and the ciphertext, so a member that pledges another's keys gets no pair's stream twice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from peerd.membership.keys import sha256, statement

KEM_KEY_BYTES, CIPHERTEXT_BYTES = 1184, 1088


class Party(NamedTuple):
    """One end of a pair."""

    member: str
    exchange_key: bytes
    kem_key: bytes

    def pledged(self) -> "Party":
        """With the digest of its ML-KEM key, which is all that lower ids need of it."""
        return self._replace(kem_key=sha256(self.kem_key))


@dataclass(frozen=True, repr=False)
class PairKey:
    """A damaged ciphertext gives another secret in silence, so each end sends its proof."""

    secret: bytes
    low_proof: bytes
    high_proof: bytes


class Secrets:
    """What a member draws afresh for each attempt.

    Agreeing raises ValueError for a malformed key, or one of small order, whose secret is known.
    """

    def __init__(self, member: str, random: Callable[[int], bytes]) -> None:
        self._exchange = X25519PrivateKey.from_private_bytes(random(32))
        self._kem = MLKEM768PrivateKey.from_seed_bytes(random(64))
        self.seed = random(32)
        self.party = Party(
            member,
            self._exchange.public_key().public_bytes_raw(),
            self._kem.public_key().public_bytes_raw(),
        )

    def encapsulate(self, attempt: bytes, low: Party) -> tuple[PairKey, bytes]:
        """At the pair's higher id: the key, and the ciphertext for the lower."""
        lattice, ciphertext = MLKEM768PublicKey.from_public_bytes(low.kem_key).encapsulate()
        high = self.party.pledged()
        return derive(self._curve(low), lattice, attempt, low, high, ciphertext), ciphertext

    def decapsulate(self, attempt: bytes, high: Party, ciphertext: bytes) -> PairKey:
        """At the lower id, with the higher as it is pledged."""
        lattice = self._kem.decapsulate(ciphertext)
        return derive(self._curve(high), lattice, attempt, self.party, high, ciphertext)

    def _curve(self, other: Party) -> bytes:
        return self._exchange.exchange(X25519PublicKey.from_public_bytes(other.exchange_key))


def derive(
    curve: bytes, lattice: bytes, attempt: bytes, low: Party, high: Party, ciphertext: bytes
) -> PairKey:
    ends = [(end.member, end.exchange_key, end.kem_key) for end in (low, high)]
    transcript = sha256(statement("pair", (attempt, ends, ciphertext)))
    keys = HKDF(hashes.SHA256(), 96, salt=None, info=transcript).derive(lattice + curve)
    return PairKey(keys[:32], keys[32:64], keys[64:])
