"""Small JSON files that carry the store's format version."""

from pathlib import Path
from typing import TypeVar

import msgspec

from peerd.errors import ConfigError, PeerdError
from peerd.store.files import write_atomically

FORMAT = 1

T = TypeVar("T")


class Damaged(PeerdError):
    """A stored file is not what peerd wrote."""


class Unreadable(PeerdError):
    """A stored file may be whole, but cannot be read now. The exit code lets systemd try again."""


class _Envelope(msgspec.Struct):
    format: int
    content: msgspec.Raw = msgspec.Raw()  # a later format may have none


def write_record(path: Path, content: object) -> None:
    write_atomically(path, msgspec.json.encode({"format": FORMAT, "content": content}) + b"\n")


def read_record(path: Path, kind: type[T]) -> T:
    try:
        envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
        if envelope.format > FORMAT:
            raise ConfigError(
                f"{path} has format {envelope.format}, and this peerd reads format {FORMAT};"
                " upgrade peerd at this site."
            )
        return msgspec.json.decode(envelope.content, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Damaged(f"{path} is damaged ({error}); restore it from a backup.") from None
