"""The owner's tasks that wait their turn. Each is signed only when its turn comes."""

import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from peerd.config.home import Home
from peerd.errors import PeerdError
from peerd.membership.keys import sha256
from peerd.membership.signed_task import FileRef
from peerd.store import admin, statements
from peerd.store.files import Damaged, listing, read_record, sync, write_record


class QueuedTask(Struct, frozen=True):
    name: str
    text: str
    files: dict[str, FileRef]
    new_statistics: bool
    version: int | None = None  # noted before it is signed, so that a crash cannot repeat it


def enqueue(
    home: Home, text: str, source: str, files: Mapping[str, bytes], *, new_statistics: bool = False
) -> int:
    """Returns its place in the queue, from 1."""
    with admin.as_owner(home):
        task = admin.publishable(home, text, source, files)
        numbers = [int(path.stem) + 1 for path in _paths(home)]
        entry = QueuedTask(task.name, text, admin.attach(home, files), new_statistics)
        write_record(_folder(home) / f"{max([time.time_ns(), *numbers]):020}.json", entry)
        return len(_waiting(home))


def queued_names(home: Home) -> list[str]:
    return [entry.name if entry else "(damaged)" for entry in _waiting(home).values()]


def drop(home: Home, place: int) -> None:
    with admin.as_owner(home):
        paths = list(_waiting(home))
        if not 1 <= place <= len(paths):
            raise PeerdError(f"The queue has no task {place}; `peerd task queue` lists them.")
        paths[place - 1].unlink()
        sync(_folder(home))


def publish_next(home: Home, finished_version: int) -> None:
    """Sign the first task that waits, unless one newer than `finished_version` was published."""
    with admin.as_owner(home) as owner:
        waiting = _waiting(home)
        if not waiting or statements.load_signed_task(home).version != finished_version:
            return
        path, entry = next(iter(waiting.items()))
        if entry is None:
            raise Damaged(f"{path} is damaged.")
        files = {role: home.file(ref.digest).read_bytes() for role, ref in entry.files.items()}
        if any(sha256(files[role]) != ref.digest for role, ref in entry.files.items()):
            raise Damaged(f"A file that comes with {path} is damaged.")
        write_record(path, replace(entry, version=finished_version + 1))
        source = f"The queued task {path}"
        admin.sign_next(home, owner, entry.text, source, files, entry.new_statistics)
        path.unlink()


def _waiting(home: Home) -> dict[Path, QueuedTask | None]:
    """In their order, with None for one that is damaged."""
    found: dict[Path, QueuedTask | None] = {}
    for path in _paths(home):
        try:
            entry = read_record(path, QueuedTask)
        except FileNotFoundError:
            continue
        except Damaged:
            found[path] = None
            continue
        is_taken = entry.version and (home.tasks / f"{entry.version}.json").exists()
        if not (is_taken and statements.load_signed_task(home, entry.version).task == entry.text):
            found[path] = entry
    return found


def _paths(home: Home) -> list[Path]:
    return [path for path in listing(_folder(home), ".json") if path.stem.isdecimal()]


def _folder(home: Home) -> Path:
    return home.path / "queue"
