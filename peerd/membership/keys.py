"""Ed25519 keys, and signatures that are bound to a purpose."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Self, TypeAlias

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

Bytes32 = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Signature = Annotated[bytes, msgspec.Meta(min_length=64, max_length=64)]

# All that may be signed or hashed. No struct is among it, so that adding or renaming a field can
# void no stored signature: each type spells out its `plain` form, and that form never changes.
# A mapping is encoded in the order given.
Plain: TypeAlias = bytes | str | int | Sequence["Plain"] | Mapping[str, "Plain"] | None


def sha256(*parts: bytes | memoryview) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.digest()


def statement(purpose: str, content: Plain) -> bytes:
    """The bytes that get signed or hashed. The purpose keeps one use from serving as another."""
    return msgspec.msgpack.encode(("peerd", purpose, content))


def verify(public: bytes, signature: bytes, purpose: str, content: Plain) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, statement(purpose, content))
    except (InvalidSignature, ValueError):
        return False
    return True


def fingerprint(public: bytes) -> str:
    """A key's id for people: six groups of four. The first two groups are its short form."""
    digits = sha256(public).hex()[:24].upper()
    return "-".join(digits[start : start + 4] for start in range(0, 24, 4))


class SigningKey:
    def __init__(self, secret: bytes) -> None:
        self.private = Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self.private.public_key().public_bytes_raw()

    @classmethod
    def generate(cls) -> Self:
        return cls(Ed25519PrivateKey.generate().private_bytes_raw())

    @property
    def secret(self) -> bytes:
        return self.private.private_bytes_raw()

    def sign(self, purpose: str, content: Plain) -> bytes:
        return self.private.sign(statement(purpose, content))
