"""Getting level with the swarm: the task's files, and the highest head that anyone can prove."""

from collections import Counter
from collections.abc import Iterable

from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.bulk import Bulk, BulkHeader
from peerd.protocol.download import WINDOW_CHUNKS, Download
from peerd.protocol.effects import Outbox
from peerd.protocol.head import Certificate, Head
from peerd.protocol.messages import Fetch, Missing, Votes
from peerd.protocol.peers import Peers
from peerd.protocol.storage import ReadChunk
from peerd.weights.values import Weights


class Catchup:
    """Fetches what this node lacks, and serves what others lack. The task's files come first."""

    def __init__(self, files: Iterable[FileRef], peers: Peers, outbox: Outbox) -> None:
        self._peers, self._outbox = peers, outbox
        self.target: Certificate | None = None  # the highest proven head above ours
        self.chunks_fetched = 0
        self._files = [Download(file, None, outbox) for file in dict.fromkeys(files)]
        self._fetching: tuple[Certificate, Download] | None = None
        self._told: dict[MemberId, Head] = {}
        self._unanswered: Counter[MemberId] = Counter()

    @property
    def active(self) -> bool:
        return bool(self.target or self._fetching or self._files)

    @property
    def has_files(self) -> bool:
        return not self._files

    @property
    def lacks_source(self) -> bool:
        return any(file.unhelpful >= self._peers.statuses.keys() for file in self._files[:1])

    def link_down(self, member: MemberId) -> None:
        self._told.pop(member, None)

    def aim_at(self, certificate: Certificate) -> None:
        if self.target is None or certificate.head > self.target.head:
            self.target = certificate

    def receive_chunk(
        self, sender: MemberId, header: BulkHeader, data: memoryview, now: float
    ) -> None:
        if download := self._download_of(header.subject):
            self.chunks_fetched += download.receive(sender, header.number, data, now)

    def receive_missing(self, sender: MemberId, missing: Missing) -> None:
        if download := self._download_of(missing.digest):
            download.unhelpful.add(sender)

    def serve(self, sender: MemberId, fetch: Fetch, held: Weights | None) -> None:
        def answer(data: bytes | None) -> None:
            self._unanswered[sender] -= 1
            if data:
                header = BulkHeader(fetch.digest, Bulk.CHUNK, fetch.chunk)
                self._outbox.send_bulk([sender], header, memoryview(data))
            else:
                self._outbox.send([sender], Missing(fetch.digest))

        if self._unanswered[sender] < 4 * WINDOW_CHUNKS:
            self._unanswered[sender] += 1
            job = ReadChunk(fetch.digest, fetch.chunk, held)
            self._outbox.start(job, answer, lambda: answer(None))

    def step(
        self, head: Head | None, now: float, *, beat: bool, free: bool, able: bool
    ) -> tuple[Certificate, Weights] | None:
        """Returns a fetched head. `free` is whether the node could commit one, `able` run jobs."""
        self._files = [download for download in self._files if not download.whole]
        for download in self._files[:1] if able else ():
            if beat:  # they may have fetched it themselves by now
                download.unhelpful.clear()
            download.step(list(self._peers.statuses), now)
        if self.target and not self.target.head.outranks(head):
            self.target = None
        if self._fetching is None and self.target and free and not self._files:
            download = Download(self.target.outcome.file, self.target.head, self._outbox)
            self._fetching = self.target, download
        if self._fetching is None or not free:
            return None
        certificate, download = self._fetching
        statuses, news = self._peers.statuses.items(), certificate.head.outranks(head)
        holders = [m for m, status in statuses if not certificate.head.outranks(status.head)]
        if news and not download.whole and (download.checking or set(holders) - download.unhelpful):
            if able:
                download.step(holders, now)
            return None
        # Done, or nobody in reach has it. Then we go on from our own head until someone does.
        self._fetching = None
        if self.target is certificate:
            self.target = None
        return (certificate, download.weights) if news and download.weights else None

    def tell_laggards(self, certificate: Certificate, *, beat: bool) -> None:
        """Those still in an attempt are about to commit by themselves, so they wait a beat."""
        head = certificate.head
        for member, status in self._peers.statuses.items():
            untold = self._told.get(member) != head and status.activity != "aggregating"
            if head.outranks(status.head) and (beat or untold):
                self._told[member] = head
                self._outbox.send([member], Votes(certificate))

    def _download_of(self, digest: bytes) -> Download | None:
        downloads = [self._fetching[1]] if self._fetching else self._files
        return next((download for download in downloads if download.file.digest == digest), None)
