"""What members and the signaling server say to each other, one WebSocket message each."""

import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from peerd.membership.keys import Bytes32, Signature
from peerd.membership.seats import Credential, MemberId

SIGNALING_VERSION = 1
MAX_PACKET_BYTES = 1 << 16
MAX_SIGNAL_BYTES = 1 << 15
MAX_PROCESSES_PER_SEAT = 4
PING_SECONDS = 20.0
LOGIN_PURPOSE = "signaling login"

Text = Annotated[str, Meta(max_length=1024)]
Version = Annotated[int, Meta(ge=0, le=2**31)]
SealedSignal = Annotated[bytes, Meta(max_length=MAX_SIGNAL_BYTES)]


class Packet(Struct, frozen=True, tag=True):
    """A MessagePack map. Unknown fields are skipped, so adding one needs no new version."""


class Versioned(Struct, frozen=True):
    """The part of each side's first packet that every version must keep."""

    version: Version


class Challenge(Packet, frozen=True):
    version: Version
    nonce: Bytes32


class Login(Packet, frozen=True):
    version: Version
    credential: Credential
    signature: Signature  # of the challenge's nonce
    probe: bool = False  # a passing check of the network, which others are not told about


class Refused(Packet, frozen=True):
    reason: Text
    remedy: Text


class Services(Packet, frozen=True):
    """What the server offers. It admits the member, and comes again whenever it changes."""

    your_address: Text = ""
    stun_port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # on the server's own host
    stun_url: Text | None = None
    turn_url: Text | None = None
    turn_username: Text | None = None
    turn_password: Text | None = None
    relay: bool = False
    relay_quota_spent: bool = False


class Presence(Packet, frozen=True):
    """One credential for each process that is connected with this seat; none once it has left."""

    member: MemberId
    credentials: Annotated[list[Credential], Meta(max_length=MAX_PROCESSES_PER_SEAT)]


class Forward(Packet, frozen=True):
    to: MemberId
    signal: SealedSignal


ToMember = Refused | Services | Presence | Forward

encode = msgspec.msgpack.Encoder().encode
decode_version = msgspec.msgpack.Decoder(Versioned).decode
decode_challenge = msgspec.msgpack.Decoder(Challenge).decode
decode_login = msgspec.msgpack.Decoder(Login).decode
decode_to_member: Callable[[bytes], ToMember] = msgspec.msgpack.Decoder(ToMember).decode
decode_forward = msgspec.msgpack.Decoder(Forward).decode

# Invalid UTF-8 and deep nesting in a skipped field do not raise msgspec's own error.
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# A relay packet starts with a byte that starts no map. The member is the recipient on the way to
# the server, and the sender on the way from it.
RELAY_MARK = b"\0"
RELAY_HEADER = struct.Struct("!c16s8sB")  # mark, member, stream, kind


class RelayKind(IntEnum):
    OPEN = 0
    DATA = 1
    CREDIT = 2
    CLOSE = 3


def is_relayed(packet: bytes) -> bool:
    return packet.startswith(RELAY_MARK) and len(packet) >= RELAY_HEADER.size


def version_mismatch(ours: int, theirs: int, us: str, them: str) -> tuple[str, str]:
    """The cause and the remedy, which names the side that is behind."""
    return (
        f"Wire versions differ: {us} speaks {ours} and {them} speaks {theirs}.",
        f"Upgrade peerd on {us if ours < theirs else them}.",
    )
