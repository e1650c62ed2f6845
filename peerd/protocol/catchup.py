"""Getting level with the swarm: the task's files, and the highest head that anyone can prove."""

from collections.abc import Callable, Iterable
from typing import Any

from peerd.errors import PeerError
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.context import Context
from peerd.protocol.download import Download
from peerd.protocol.head import Certificate
from peerd.protocol.messages import Votes
from peerd.weights.values import Weights


def checked(ctx: Context, certificate: Certificate) -> Certificate | None:
    """The certificate with only the signatures that count; none if it is of another task."""
    outcome, registry = certificate.outcome, ctx.registry
    if outcome.task_digest != ctx.task_digest:
        return None
    if (
        outcome.head.task != ctx.signed_task.version
        or outcome.head.round > ctx.task.training.rounds
        or outcome.head.digest != outcome.file.digest
        or not certificate.votes.keys() <= set(outcome.roster)
    ):
        raise PeerError("it sent a head that contradicts itself or the task")
    votes = {}
    for member, vote in certificate.votes.items():
        if not registry.was_admitted(member, outcome.head.task) or ctx.is_hub(member):
            continue
        if registry.voted(member, vote, outcome.plain()):
            votes[member] = vote
        elif member not in registry.rivals:  # or else the sender may have admitted another claim
            raise PeerError("it sent a head with a forged signature")
    return Certificate(outcome, votes)


def commits(ctx: Context, certificate: Certificate) -> bool:
    """Revoked and unlisted members count toward the threshold, but never by themselves."""
    votes = certificate.votes
    return len(votes) >= ctx.task.min_peers and any(map(ctx.admitted, votes))


class Catchup:
    def __init__(
        self, ctx: Context, files: Iterable[FileRef], commit: Callable[[Certificate, Weights], None]
    ) -> None:
        self._ctx, self._commit = ctx, commit
        self.target: Certificate | None = None  # the highest proven head above ours
        self._fetching: tuple[Certificate, Download[Weights]] | None = None
        self.files = [self._file_download(file) for file in dict.fromkeys(files)]

    @property
    def active(self) -> bool:
        return bool(self.target or self._fetching or self.files)

    @property
    def lacks_source(self) -> bool:
        return any(file.unhelpful >= self._ctx.statuses().keys() for file in self.files[:1])

    def download_of(self, digest: bytes) -> Download[Any] | None:
        downloads: list[Download[Any]] = [self._fetching[1]] if self._fetching else [*self.files]
        return next((download for download in downloads if download.file.digest == digest), None)

    def aim_at(self, certificate: Certificate) -> None:
        if self.target is None or certificate.head > self.target.head:
            self.target = certificate

    def step(self, *, beat: bool, may_fetch: bool) -> None:
        ctx = self._ctx
        self.files = [download for download in self.files if download.result is None]
        for download in self.files[:1]:
            if beat:  # they may have fetched it themselves by now
                download.unhelpful.clear()
            download.step(list(ctx.statuses()))
        if self.target and not ctx.is_news(self.target.head):
            self.target = None
        if self._fetching is None and self.target and may_fetch and not self.files:
            head = self.target.head
            fetch = Download(ctx, self.target.outcome.file, lambda: ctx.round_store.load(head))
            self._fetching = self.target, fetch
        if self._fetching is not None:
            self._follow(*self._fetching)

    def tell_laggards(self, *, beat: bool) -> None:
        """Those still in an attempt are about to commit by themselves, so they wait a beat."""
        ctx = self._ctx
        if ctx.certificate is None:
            return
        for member, status in ctx.statuses().items():
            peer = ctx.peers[member]
            behind = status.head is None or status.head < ctx.certificate.head
            if behind and (
                beat or (peer.told_head != ctx.head and status.activity != "aggregating")
            ):
                peer.told_head = ctx.head
                ctx.send([member], Votes(ctx.certificate))

    def _follow(self, certificate: Certificate, download: Download[Weights]) -> None:
        holders = self._holders(certificate)
        if download.result is not None:
            self._commit(certificate, download.result)
        elif self._ctx.is_news(certificate.head) and (
            download.checking or set(holders) - download.unhelpful
        ):
            download.step(holders)
            return
        # Done, or nobody in reach has it. Then we go on from our own head until someone does.
        self._fetching = None
        if self.target is certificate:
            self.target = None

    def _holders(self, certificate: Certificate) -> list[MemberId]:
        statuses = self._ctx.statuses().items()
        return [m for m, s in statuses if s.head is not None and s.head >= certificate.head]

    def _file_download(self, file: FileRef) -> Download[bool]:
        return Download(self._ctx, file, lambda: self._ctx.round_store.keep(file) or None)
