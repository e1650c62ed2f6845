"""Writes that survive a crash or a power loss: a file is whole or absent.

A record is a small JSON file, written that way, that carries the store's format version.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from peerd.errors import ConfigError, PeerdError

FORMAT = 1

T = TypeVar("T")


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def listing(folder: Path, suffix: str = "") -> list[Path]:
    """A folder's entries, sorted. Unlike `glob`, it never takes an unreadable folder for empty."""
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return [folder / name for name in sorted(names) if name.endswith(suffix) and name[0] != "."]


def is_present(path: Path) -> bool:
    """Unlike `exists`, it never takes a file that it cannot look at for absent."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hand_over(path: Path) -> None:
    """Give what root made in a service's home to that service's user."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        hand_over(path)
        sync(path.parent)
    return path


def write_atomically(path: Path, data: bytes | memoryview | Iterator[bytes | memoryview]) -> None:
    """Replace `path` with a file that only its owner can read."""
    descriptor, name = tempfile.mkstemp(dir=make_folder(path.parent), prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(data if isinstance(data, Iterator) else [data])
            file.flush()
            os.fsync(descriptor)
        hand_over(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync(path.parent)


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
