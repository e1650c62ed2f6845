"""What the owner signs besides seats: tasks and revocations."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from peerd.membership.keys import Bytes32, Plain, Signature, SigningKey, sha256, statement, verify
from peerd.membership.seats import MemberId, Name

MAX_FILE_BYTES = 1 << 38
MAX_SERIAL = 2**53

Serial = Annotated[int, Meta(ge=0, le=MAX_SERIAL)]
FileRole = Annotated[str, Meta(pattern=r"^[a-z]{1,32}\Z")]


class FileRef(Struct, frozen=True):
    """A file that members pass to each other, known by its SHA-256."""

    digest: Bytes32
    size: Annotated[int, Meta(ge=1, le=MAX_FILE_BYTES)]

    def plain(self) -> Plain:
        return {"digest": self.digest, "size": self.size}


class SignedTask(Struct, frozen=True, omit_defaults=True):
    """One version of the swarm's task. A higher version replaces a lower one, never the reverse."""

    version: Serial
    task: str  # the text of the task file
    files: dict[FileRole, FileRef]  # "tokenizer", "weights", "statistics"
    signature: Signature
    revoked: tuple[MemberId, ...] = ()  # before this task, so their signatures do not count on it

    def plain(self) -> Plain:
        return {
            "version": self.version,
            "task": self.task,
            "files": _plain_files(self.files),
            "signature": self.signature,
            **({"revoked": self.revoked} if self.revoked else {}),
        }

    @property
    def digest(self) -> bytes:
        return sha256(statement("charter", self.plain()))

    def is_signed_by(self, owner: bytes) -> bool:
        content = _task_content(self.version, self.task, self.files, self.revoked)
        return verify(owner, self.signature, "task", content)


class Revocation(Struct, frozen=True):
    """Takes a seat away for good. Revocations only accumulate, so no replay can undo one."""

    member: MemberId
    name: Name
    # The member's signatures count on no task after this one. An owner may not know the newest
    # task, so `peerd revoke` sets no such bound, and later tasks list the seat instead.
    task_version: Serial
    signature: Signature

    def is_signed_by(self, owner: bytes) -> bool:
        content = (self.member, self.name, self.task_version)
        return verify(owner, self.signature, "revocation", content)


def sign_task(
    owner: SigningKey,
    version: int,
    task: str,
    files: dict[str, FileRef],
    revoked: Iterable[MemberId] = (),
) -> SignedTask:
    seats = tuple(sorted(revoked))
    signature = owner.sign("task", _task_content(version, task, files, seats))
    return SignedTask(version, task, files, signature, seats)


def sign_revocation(
    owner: SigningKey, member: str, name: str, task_version: int = MAX_SERIAL
) -> Revocation:
    signature = owner.sign("revocation", (member, name, task_version))
    return Revocation(member, name, task_version, signature)


def _task_content(
    version: int, task: str, files: dict[str, FileRef], revoked: tuple[MemberId, ...]
) -> Plain:
    content = (version, task, _plain_files(files))
    return (*content, revoked) if revoked else content


def _plain_files(files: dict[str, FileRef]) -> Plain:
    return {role: files[role].plain() for role in sorted(files)}
