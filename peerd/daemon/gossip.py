"""Passing on what the owner and the members have signed: tasks, seats, claims, revocations."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import structlog

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, PeerError, printable
from peerd.membership.seats import Credential, Seat
from peerd.membership.signed_task import Revocation, SignedTask
from peerd.protocol.messages import News
from peerd.store import admin, statements
from peerd.store.audit import AuditLog
from peerd.store.files import listing

ENTRIES_PER_MESSAGE = 512

log = structlog.get_logger()


class Gossip:
    """`changed` hears of each piece of news once, and `record` gets it for the audit log."""

    def __init__(
        self, home: Home, changed: Callable[[News], None], record: Callable[..., None]
    ) -> None:
        self._home, self._changed, self._record = home, changed, record
        self.registry = statements.load_registry(home)
        self.signed_task = statements.load_signed_task(home)
        self.task = statements.task_of(self.signed_task)
        self.registry.note_task(self.signed_task)
        self._seat_files = listing(home.seats, ".json")
        self._seats = self.registry.issued
        self._seats |= {seat.id: seat for seat in statements.load_seats(home)}
        self._other_signed_task: SignedTask | None = None  # signed too, but not taken up
        self.unreadable: str | None = None  # why a newer task could not be taken up
        self._unsaved: list[Callable[[], None]] = []

    def everything(self) -> list[News]:
        """For a new link. Revocations go first, so that no revoked seat is ever admitted."""
        registry = self.registry
        revoked = iter(registry.revoked.values())
        claims = iter([*registry.members.values(), *registry.rivals.values()])
        news = [
            News(revoked=r) for r in iter(lambda: tuple(islice(revoked, ENTRIES_PER_MESSAGE)), ())
        ]
        news += [
            News(members=c) for c in iter(lambda: tuple(islice(claims, ENTRIES_PER_MESSAGE)), ())
        ]
        settled = registry.members.keys() | registry.revoked.keys()
        unused = (seat for seat in self._seats.values() if seat.id not in settled)
        news += [
            News(seats=s) for s in iter(lambda: tuple(islice(unused, ENTRIES_PER_MESSAGE)), ())
        ]
        return [*news, News(signed_task=self.signed_task)]

    def hear(self, news: News) -> None:
        revoked: list[Revocation] = []
        members: list[Credential] = []
        seats: list[Seat] = []
        signed_task = None
        try:
            revoked.extend(filter(self._revoke, news.revoked))
            members.extend(filter(self._add, news.members))
            seats.extend(filter(self._note_seat, news.seats))
            if news.signed_task is not None and self._adopt(news.signed_task):
                signed_task = news.signed_task
        finally:  # what was genuine stays so, even if the rest was not
            if revoked or members or seats or signed_task:
                self._changed(News(signed_task, tuple(members), tuple(revoked), tuple(seats)))

    def problems(self) -> Iterator[Problem]:
        if self.unreadable is not None:
            yield kinds.TASK_UNREADABLE(cause=printable(self.unreadable))
        seats = [*self._seats.values(), *(claim.seat for claim in self.registry.members.values())]
        live = {seat.id: seat for seat in seats if seat.id not in self.registry.revoked}
        with suppress(OSError, PeerdError):  # status must answer on a failing disk
            signed_tasks = filter(None, [self.signed_task, self._other_signed_task])
            yield from admin.undone_acts(self._home, signed_tasks, live)

    def reread(self) -> None:
        """Take up what the owner's commands have stored in the home."""
        revoked = tuple(statements.load_registry(self._home).revoked.values())
        self.hear(News(statements.load_signed_task(self._home), revoked=revoked))

    def record_missed(self, audit: AuditLog) -> None:
        """What commands stored while no daemon ran."""
        recorded = audit.values("revocation", "member")
        for member, revocation in self.registry.revoked.items():
            if member not in recorded:
                self._record_revocation(revocation)
        if self.signed_task.digest.hex() not in audit.values("task", "digest"):
            self._record_task()

    def save(self) -> None:
        """Called every second: retry writes, and pass on the seats that `peerd invite` stored."""
        self._write_unsaved()
        with suppress(OSError, PeerdError):  # tried again
            if (files := listing(self._home.seats, ".json")) != self._seat_files:
                for seat in statements.load_seats(self._home):
                    if self._seats.setdefault(seat.id, seat) is seat:
                        self._changed(News(seats=(seat,)))
                self._seat_files = files

    def _write_unsaved(self) -> None:
        """A full disk must not keep a revocation from taking effect, so writes are retried."""
        try:
            while self._unsaved:
                self._unsaved[0]()
                del self._unsaved[0]
        except OSError as error:
            log.debug("could not store news yet", error=str(error))

    def _store(self, write: Callable[[], None]) -> None:
        self._unsaved.append(write)
        self._write_unsaved()

    def _revoke(self, revocation: Revocation) -> bool:
        if not self.registry.revoke(revocation):
            return False
        log.warning("seat revoked", name=revocation.name)
        self._store(partial(statements.save_revocation, self._home, revocation))
        self._record_revocation(revocation)
        return True

    def _add(self, credential: Credential) -> bool:
        if not self.registry.add(credential):
            return False
        rival = self.registry.rivals.get(credential.id) is credential
        who = {"name": credential.name, "fingerprint": credential.fingerprint}
        if rival:
            log.warning("seat claimed twice", **who)
        self._store(partial(statements.save_member, self._home, credential, rival=rival))
        self._record("double_claim" if rival else "member", member=credential.id, **who)
        return True

    def _note_seat(self, seat: Seat) -> bool:
        if seat.id in self._seats:
            return False
        if seat.swarm != self.registry.swarm or not seat.is_genuine():
            raise PeerError("it sent a seat that the owner did not sign")
        self._seats[seat.id] = seat
        self._store(partial(statements.save_seat, self._home, seat))
        return True

    def _adopt(self, signed_task: SignedTask) -> bool:
        if signed_task.version < self.signed_task.version or signed_task == self.signed_task:
            return False
        if not signed_task.is_signed_by(self.registry.swarm):
            raise PeerError("it sent a task that the owner did not sign")
        if signed_task.version == self.signed_task.version:
            self._other_signed_task = signed_task
            return False
        try:
            self.task = statements.task_of(signed_task)
        except ConfigError as error:
            self.unreadable, self._other_signed_task = str(error), signed_task
            return False
        self.signed_task, self.unreadable = signed_task, None
        self.registry.note_task(signed_task)
        log.info("new task", name=self.task.name, version=signed_task.version)
        self._store(partial(statements.save_signed_task, self._home, signed_task))
        self._record_task()
        return True

    def _record_revocation(self, revocation: Revocation) -> None:
        self._record("revocation", name=revocation.name, member=revocation.member)

    def _record_task(self) -> None:
        digest = self.signed_task.digest.hex()
        self._record("task", name=self.task.name, version=self.signed_task.version, digest=digest)
