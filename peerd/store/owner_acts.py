"""What the owner's commands reported as done in this home, to be held against what members know.

The commands need no daemon, so a home that was restored from a backup signs in ignorance.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.membership.seats import MemberId, Seat
from peerd.membership.signed_task import SignedTask
from peerd.store.records import Damaged, read_record, write_record


class Published(Struct, frozen=True):
    version: int
    digest: bytes
    name: str
    rounds: int


class OwnerActs(Struct, frozen=True):
    published: Published | None = None  # the last task
    seats: dict[str, MemberId | None] = {}  # the seat that each name was left with


def read_acts(home: Home) -> OwnerActs:
    """The record only feeds warnings, so its loss must not stop the owner."""
    try:
        return read_record(home.owner_acts, OwnerActs)
    except (FileNotFoundError, Damaged):
        return OwnerActs()


def note_task(home: Home, task: Published) -> None:
    write_record(home.owner_acts, replace(read_acts(home), published=task))


def note_seat(home: Home, name: str, member: MemberId | None) -> None:
    acts = read_acts(home)
    write_record(home.owner_acts, replace(acts, seats=acts.seats | {name: member}))


def undone(
    home: Home, signed_tasks: Iterable[SignedTask], live: Mapping[MemberId, Seat]
) -> Iterator[Problem]:
    """The acts that did not take effect, given the newest tasks and the seats in force."""
    acts, path = read_acts(home), home.owner_acts
    if own := acts.published:
        others = [
            c.version for c in signed_tasks if c.version >= own.version and c.digest != own.digest
        ]
        if others and not _finished(home, own):
            yield kinds.TASK_DISPLACED(
                name=printable(own.name), version=own.version, theirs=max(others), path=path
            )
    for member, seat in live.items():
        meant = acts.seats.get(seat.name, member)
        if meant is None or (meant != member and meant in live):
            act = "invited" if meant else "revoked"
            yield kinds.SEAT_UNEXPECTED(
                name=printable(seat.name), act=act, member=member, path=path
            )


def _finished(home: Home, task: Published) -> bool:
    from peerd.store.checkpoints import committed_checkpoints  # numpy is slow to import

    with suppress(PeerdError):
        return any(
            checkpoint.certificate().outcome.task_digest == task.digest
            for checkpoint in committed_checkpoints(home)
            if (checkpoint.task_version, checkpoint.round) == (task.version, task.rounds)
        )
    return False
