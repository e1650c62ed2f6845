"""An invitation: one line of text that holds a seat, its secret and the current task."""

import base64
import re
import zlib

import msgspec

from peerd.errors import ConfigError
from peerd.membership.keys import Bytes32, SigningKey
from peerd.membership.seats import Seat
from peerd.membership.signed_task import SignedTask

VERSION = 1
MAX_INVITATION_BYTES = 1 << 20

_LINE = re.compile(r"peerd(\d{1,4})-([A-Za-z0-9_-]+)")


class Invitation(msgspec.Struct, frozen=True):
    signaling: str
    seat: Seat
    secret: Bytes32
    signed_task: SignedTask = msgspec.field(name="charter")

    def line(self) -> str:
        content = {
            "signaling": self.signaling,
            "seat": self.seat.plain(),
            "secret": self.secret,
            "charter": self.signed_task.plain(),
        }
        packed = zlib.compress(msgspec.msgpack.encode(content), level=9)
        return f"peerd{VERSION}-{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"


def parse_invitation(text: str, source: str) -> Invitation:
    """Read and verify an invitation. Line breaks and quotes that mail adds do no harm."""
    if len(text) > MAX_INVITATION_BYTES:
        raise ConfigError(f"{source} is too long for an invitation; check the file's name.")
    match = _LINE.fullmatch(re.sub(r"""[\s>"'\ufeff]""", "", text))
    if match is None:
        raise ConfigError(
            f"{source} is not an invitation, which is one line that starts with 'peerd{VERSION}-';"
            " ask the owner for the output of `peerd invite`."
        )
    if (version := int(match[1])) != VERSION:
        outdated = "this site" if version > VERSION else "the owner's site"
        raise ConfigError(
            f"{source} is an invitation of version {version}, and this peerd reads version"
            f" {VERSION}; upgrade peerd at {outdated}."
        )
    invitation = _unpack(match[2])
    if invitation is None:
        raise ConfigError(f"{source} is cut short or damaged; copy the whole line again.")
    seat = invitation.seat
    if not (
        seat.is_genuine()
        and invitation.signed_task.is_signed_by(seat.swarm)
        and SigningKey(invitation.secret).public == seat.key
    ):
        raise ConfigError(f"{source} was changed after the owner signed it; ask for a new one.")
    return invitation


def _unpack(body: str) -> Invitation | None:
    unpacker = zlib.decompressobj()
    try:
        packed = base64.urlsafe_b64decode(body + "=" * (-len(body) % 4))
        raw = unpacker.decompress(packed, MAX_INVITATION_BYTES)
        return msgspec.msgpack.decode(raw, type=Invitation) if unpacker.eof else None
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):
        return None
