"""What the members of one sum say to each other."""

from typing import Annotated

from msgspec import Meta, Struct

from peerd.aggregation.pairs import CIPHERTEXT_BYTES, KEM_KEY_BYTES
from peerd.membership.keys import Bytes32, Plain, Signature
from peerd.membership.seats import MAX_ROSTER, MemberId

MAX_DECLARED_BYTES = 1 << 16
MAX_BITMAP_BYTES = 1 << 17

AttemptId = Bytes32


class Pledge(Struct, frozen=True):
    """A member's part of an attempt's terms. The defaults serve the first release's stored ones."""

    exchange_key: Bytes32
    seed_hash: Bytes32
    # The key's digest. A stored pledge may hold the key itself.
    kem_key: Annotated[bytes, Meta(max_length=KEM_KEY_BYTES)] = b""
    declared: Annotated[bytes, Meta(max_length=MAX_DECLARED_BYTES)] = b""  # for the caller

    def plain(self) -> Plain:
        return self.exchange_key, self.seed_hash, self.kem_key, self.declared


class Keys(Struct, frozen=True, tag=True):
    attempt: AttemptId
    member: MemberId
    pledge: Pledge
    signature: Signature
    kem_key: Annotated[bytes, Meta(max_length=KEM_KEY_BYTES)] = b""  # only higher ids need it


class KeyProof(Struct, frozen=True, tag=True):
    """Shows the other end of a pair that `member` holds their key."""

    attempt: AttemptId
    member: MemberId
    to: MemberId
    proof: Bytes32
    ciphertext: Annotated[bytes, Meta(max_length=CIPHERTEXT_BYTES)] = b""  # from the higher id


class Confirm(Struct, frozen=True, tag=True):
    attempt: AttemptId
    member: MemberId
    digest: Bytes32  # of the pledges and the whole masked sum
    signature: Signature


class Seeds(Struct, frozen=True, tag=True):
    """Anyone may pass seeds on, since each is checked against its pledged hash."""

    attempt: AttemptId
    seeds: Annotated[dict[MemberId, Bytes32], Meta(max_length=MAX_ROSTER)]


class WantSum(Struct, frozen=True, tag=True):
    """From a member that restarted after it revealed its seed."""

    attempt: AttemptId


class WantBlocks(Struct, frozen=True, tag=True):
    """After a link came back: a bit for each block whose share or sum the recipient still owes."""

    attempt: AttemptId
    blocks: Annotated[bytes, Meta(max_length=MAX_BITMAP_BYTES)]


SumMessage = Keys | KeyProof | Confirm | Seeds | WantSum | WantBlocks
