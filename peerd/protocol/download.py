"""Fetching one file from whoever holds it, in chunks, from where an earlier try stopped."""

from collections.abc import Sequence

from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.effects import Outbox
from peerd.protocol.head import Head
from peerd.protocol.messages import Fetch
from peerd.protocol.storage import CHUNK_BYTES, Append, Inspect
from peerd.weights.values import Weights

WINDOW_CHUNKS = 16  # asked for or not yet on disk
SILENCE_SECONDS = 10.0  # after which a holder's chunks are asked of another


class Download:
    """Of a head, or else of a task's file. It is whole only once its digest is checked on disk."""

    def __init__(self, file: FileRef, head: Head | None, outbox: Outbox) -> None:
        self.file, self._head, self._outbox = file, head, outbox
        self.whole = False
        self.weights: Weights | None = None  # of a whole head
        self.unhelpful: set[MemberId] = set()  # they lack the file, or sent a damaged one
        self._chunks = -(-file.size // CHUNK_BYTES)
        self._written: int | None = None  # unknown until the disk was asked
        self._asked: dict[int, set[MemberId]] = {}
        self._pending: dict[int, MemberId] = {}
        self._arrived: dict[int, bytes] = {}
        self._heard: dict[MemberId, float] = {}
        self._silent: set[MemberId] = set()
        self._sources: set[MemberId] = set()
        self._one_source = False  # after a damaged file, to learn whose it was
        self._working = False

    @property
    def checking(self) -> bool:
        return self._written is None or self._written == self._chunks

    def step(self, holders: Sequence[MemberId], now: float) -> None:
        if self._working or self.whole:
            return
        if self._written is None or self._written == self._chunks:
            self._working = True
            self._outbox.start(Inspect(self.file, self._head), self._inspected, self._failed)
        elif self._written in self._arrived:
            self._write(self._written)
        else:
            self._ask(self._written, [m for m in holders if m not in self.unhelpful], now)

    def receive(self, sender: MemberId, number: int, payload: memoryview, now: float) -> bool:
        """Returns whether the chunk was wanted."""
        if sender not in self._asked.get(number, ()):
            return False
        if len(payload) != min(CHUNK_BYTES, self.file.size - number * CHUNK_BYTES):
            raise PeerError("it sent a chunk of the wrong size")
        del self._asked[number]
        self._pending.pop(number, None)
        self._arrived[number] = bytes(payload)
        self._heard[sender] = now
        self._silent.discard(sender)
        self._sources.add(sender)
        return True

    def _ask(self, written: int, holders: list[MemberId], now: float) -> None:
        for number, holder in list(self._pending.items()):
            if holder not in holders or now - self._heard[holder] > SILENCE_SECONDS:
                del self._pending[number]
                self._silent.add(holder)
        holders = [holder for holder in holders if holder not in self._silent] or holders
        if self._one_source:
            holders = holders[:1]
        for number in range(written, min(written + WINDOW_CHUNKS, self._chunks) if holders else 0):
            if number not in self._pending and number not in self._arrived:
                holder = holders[number % len(holders)]
                if holder not in self._pending.values():
                    self._heard[holder] = now
                self._pending[number] = holder
                self._asked.setdefault(number, set()).add(holder)
                self._outbox.send([holder], Fetch(self.file.digest, number))

    def _write(self, number: int) -> None:
        run = []
        while number in self._arrived:
            run.append(self._arrived.pop(number))
            number += 1

        def written(_: None) -> None:
            self._written, self._working = number, False

        self._working = True
        self._outbox.start(Append(self.file.digest, run), written, self._failed)

    def _inspected(self, found: Weights | int | None) -> None:
        if not isinstance(found, int):
            self.whole, self.weights = True, found
            return
        damaged = self._written == self._chunks
        if damaged and self._one_source and len(self._sources) == 1:
            self.unhelpful |= self._sources
        self._one_source |= damaged
        self._written = found
        self._working = False
        self._sources.clear()

    def _failed(self) -> None:
        self._written, self._working = None, False
        for table in (self._asked, self._pending, self._arrived):
            table.clear()
