"""Fetching one file from whoever holds it, in chunks, from where an earlier try stopped."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.context import Context
from peerd.protocol.effects import SendBulk
from peerd.protocol.messages import Bulk, BulkHeader, Fetch, Missing

CHUNK_BYTES = 1 << 18
WINDOW_CHUNKS = 16  # asked for or not yet on disk
SILENCE_SECONDS = 10.0  # after which a holder's chunks are asked of another

T = TypeVar("T")


class Download(Generic[T]):
    """`take` runs in a job, and gives the result once the file is on disk and whole."""

    def __init__(self, ctx: Context, file: FileRef, take: Callable[[], T | None]) -> None:
        self.file = file
        self.result: T | None = None
        self.unhelpful: set[MemberId] = set()  # they lack the file, or sent a damaged one
        self._ctx, self._take = ctx, take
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

    def step(self, holders: Sequence[MemberId]) -> None:
        ctx = self._ctx
        if self._working or self.result is not None or ctx.now < ctx.troubled_until:
            return
        if self._written is None or self._written == self._chunks:
            self._working = True
            ctx.job(self._inspect, self._inspected, self._failed)
        elif self._written in self._arrived:
            self._write(self._written)
        else:
            self._ask(self._written, [m for m in holders if m not in self.unhelpful])

    def on_chunk(self, sender: MemberId, number: int, payload: memoryview) -> None:
        if sender not in self._asked.get(number, ()):
            return
        if len(payload) != min(CHUNK_BYTES, self.file.size - number * CHUNK_BYTES):
            raise PeerError("it sent a chunk of the wrong size")
        del self._asked[number]
        self._pending.pop(number, None)
        self._arrived[number] = bytes(payload)
        self._heard[sender] = self._ctx.now
        self._silent.discard(sender)
        self._sources.add(sender)
        self._ctx.chunks_fetched += 1

    def _ask(self, written: int, holders: list[MemberId]) -> None:
        ctx = self._ctx
        for number, holder in list(self._pending.items()):
            if holder not in holders or ctx.now - self._heard[holder] > SILENCE_SECONDS:
                del self._pending[number]
                self._silent.add(holder)
        holders = [holder for holder in holders if holder not in self._silent] or holders
        if self._one_source:
            holders = holders[:1]
        for number in range(written, min(written + WINDOW_CHUNKS, self._chunks) if holders else 0):
            if number not in self._pending and number not in self._arrived:
                holder = holders[number % len(holders)]
                if holder not in self._pending.values():
                    self._heard[holder] = ctx.now
                self._pending[number] = holder
                self._asked.setdefault(number, set()).add(holder)
                ctx.send([holder], Fetch(self.file.digest, number))

    def _write(self, number: int) -> None:
        run = []
        while number in self._arrived:
            run.append(self._arrived.pop(number))
            number += 1

        def written(_: None) -> None:
            self._written, self._working = number, False

        self._working = True
        self._ctx.job(
            lambda: self._ctx.round_store.append(self.file.digest, b"".join(run)),
            written,
            self._failed,
        )

    def _inspect(self) -> tuple[T | None, int]:
        result = self._take()
        return result, 0 if result is not None else self._ctx.round_store.resume(
            self.file, CHUNK_BYTES
        )

    def _inspected(self, found: tuple[T | None, int]) -> None:
        damaged = found[0] is None and self._written == self._chunks
        if damaged and self._one_source and len(self._sources) == 1:
            self.unhelpful |= self._sources
        self._one_source |= damaged
        self.result, self._written = found
        self._working = False
        self._sources.clear()

    def _failed(self) -> None:
        self._written, self._working = None, False
        for table in (self._asked, self._pending, self._arrived):
            table.clear()


def serve(ctx: Context, sender: MemberId, fetch: Fetch) -> None:
    """Answer one request. The head comes from memory, where no disk fault can have touched it."""
    peer, offset = ctx.peers[sender], fetch.chunk * CHUNK_BYTES
    if peer.fetches >= 4 * WINDOW_CHUNKS:
        return
    held = ctx.state if ctx.head is not None and ctx.head.digest == fetch.digest else None

    def read() -> bytes | None:
        if held is not None:
            return held.data[offset : offset + CHUNK_BYTES].tobytes()
        return ctx.round_store.read(fetch.digest, offset, CHUNK_BYTES)

    def answer(data: bytes | None) -> None:
        peer.fetches -= 1
        if data:
            header = BulkHeader(fetch.digest, Bulk.CHUNK, fetch.chunk)
            ctx.effects.append(SendBulk((sender,), header, memoryview(data)))
        else:
            ctx.send([sender], Missing(fetch.digest))

    peer.fetches += 1
    ctx.job(read, answer, lambda: answer(None), paced=True)
