"""A cheap start: members compare their first weights with the donor's, and a few fetch them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from peerd.aggregation.codecs.first import Setup
from peerd.membership.keys import sha256, statement
from peerd.membership.seats import MemberId
from peerd.membership.signed_task import FileRef
from peerd.protocol.catchup import SILENCE_SECONDS, Download
from peerd.protocol.effects import BulkHeader, Computation, Job, Outbox
from peerd.protocol.members import Members
from peerd.protocol.messages import FirstClaim, Missing, Status
from peerd.protocol.peers import Peers
from peerd.protocol.storage import CHUNK_BYTES
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout
from peerd.weights.values import Weights

COMPARE_SECONDS = 5.0  # that a proposer waits for members to compare
FETCH_SECONDS = SILENCE_SECONDS + 5.0  # and for a download that does not move


def tag_of(member: MemberId, model_digest: bytes) -> bytes:
    """Names a member's first weights. Repeating another's tag does not get its weights served."""
    return sha256(statement("first weights", (member, model_digest)))


@dataclass(frozen=True, eq=False)
class Place(Computation[None]):
    weights: Weights
    number: int
    chunks: list[bytes]

    def run(self) -> None:
        data = np.frombuffer(b"".join(self.chunks), np.uint8)
        self.weights.data[self.number * CHUNK_BYTES :][: len(data)] = data


@dataclass(frozen=True, eq=False)
class CheckFirst(Computation[Weights | int | None]):
    weights: Weights | None  # none while there is nothing to check
    donor: MemberId
    tag: bytes

    def run(self) -> Weights | int:
        weights = self.weights
        return weights if weights and tag_of(self.donor, weights.digests()[1]) == self.tag else 0


class FirstDownload(Download):
    """Into memory, since the weights are no head yet."""

    def __init__(self, layout: ModelLayout, donor: MemberId, tag: bytes, outbox: Outbox) -> None:
        self._blank, self._donor = Weights.blank(layout), donor
        self.subject = layout.digest, donor, tag  # a liar can copy a tag for another model
        super().__init__(FileRef(tag, len(self._blank.data)), None, outbox)

    def _inspection(self) -> Job[Weights | int | None]:
        return CheckFirst(self._blank if self._written else None, self._donor, self.file.digest)

    def _appending(self, number: int, chunks: list[bytes]) -> Job[None]:
        return Place(self._blank, number, chunks)


class CommonStart:
    """Works towards a roster whose members all hold their donor's weights.

    A member stays ready meanwhile. If this does not work out, or if most would have to fetch from
    a few, the sum of round 0 carries the weights, which spreads that load over all links.
    """

    def __init__(self, members: Members, task: Task, peers: Peers, outbox: Outbox) -> None:
        self._members, self._task, self._peers, self._outbox = members, task, peers, outbox
        self.claim: FirstClaim | None = None
        self.chunks_fetched = 0
        self._held: Weights | None = None  # the donor's
        self._download: FirstDownload | None = None
        self._seen: dict[MemberId, int] = {}
        self._moved_at: float | None = None

    def held(self, tag: bytes | None) -> Weights | None:
        return self._held if self.claim and self.claim.donor == tag else None

    def served(self, tag: bytes) -> Weights | None:
        return self.held(tag) if self.claim and self.claim.serves else None

    def step(
        self,
        setup: Setup | None,
        layout: ModelLayout | None,  # none once there is a head
        statuses: Mapping[MemberId, Status],
        now: float,
        *,
        ready: bool,
    ) -> None:
        members, me = self._members, self._members.me
        self.claim = self._held = None
        if layout is None:
            self._download = None
            return
        own = tag_of(me, setup.model_digest) if setup else None
        alike = {
            member: status
            for member, status in statuses.items()
            if member != me and members.admitted(member) and not members.evaluates(member)
            if status.layout in (layout.digest, None)
        }
        tags = {m: s.first.own for m, s in alike.items() if s.first and members.trains(m)}
        if not (tags := {m: tag for m, tag in (tags | {me: own}).items() if tag}):
            return
        tag = tags[donor := members.donor(tags)]
        if self._download and self._download.subject != (layout.digest, donor, tag):
            self._download = None
        if setup and tag_of(donor, setup.model_digest) == tag:
            self._held = setup.first
        elif self._download and self._download.whole:
            self._held = self._download.weights
        elif ready:
            holders = [member for member, status in alike.items() if _serves(status, tag)]
            if self._download is None and _few_lack(len(holders), len(alike) + 1):
                self._download = FirstDownload(layout, donor, tag, self._outbox)
            if self._download:
                self._download.step([m for m in holders if m in self._peers.linked], now)
        # Until the real donor is heard, any site takes itself for the donor.
        absent = members.missing(self._task.aggregation.required, tags)
        serves = ready and len(tags) >= self._task.min_peers and not absent
        self.claim = FirstClaim(own, tag, self._held is not None, serves)

    def receive_chunk(
        self, sender: MemberId, header: BulkHeader, data: memoryview, now: float
    ) -> None:
        if self._download and self._download.file.digest == header.subject:
            self.chunks_fetched += self._download.receive(sender, header.number, data, now)

    def receive_missing(self, sender: MemberId, missing: Missing) -> None:
        if self._download and self._download.file.digest == missing.digest:
            self._download.unhelpful.add(sender)

    def common(self, roster: Sequence[MemberId], heard: Mapping[MemberId, Status]) -> bytes | None:
        """The donor's tag, if its weights are held by the whole roster and by this node."""
        tag = self._donors_tag(roster, heard)
        return tag if not self._lacking(roster, heard, tag) else None

    def is_near(
        self, roster: Sequence[MemberId], heard: Mapping[MemberId, Status], size: int, now: float
    ) -> bool:
        """Whether a proposal should wait for members that compare or fetch `size` bytes."""
        tag = self._donors_tag(roster, heard)
        if not (lacking := self._lacking(roster, heard, tag)):
            return False
        most = 2 * (size // CHUNK_BYTES + 2)  # so that a liar cannot hold us for ever
        progress = {m: min(heard[m].progress, most) for m in lacking}
        if self._moved_at is None or any(n > self._seen.get(m, 0) for m, n in progress.items()):
            self._moved_at = now
        self._seen |= {m: max(n, self._seen.get(m, 0)) for m, n in progress.items()}
        everyone = len({*roster, self._members.me})
        if _few_lack(everyone - len(lacking), everyone):
            return now - self._moved_at < FETCH_SECONDS
        undecided = any((claim := heard[m].first) is None or claim.donor != tag for m in lacking)
        return undecided and now - self._moved_at < COMPARE_SECONDS

    def _donors_tag(
        self, roster: Sequence[MemberId], heard: Mapping[MemberId, Status]
    ) -> bytes | None:
        claim = heard[self._members.donor(roster)].first
        return claim.own if claim else None

    def _lacking(
        self, roster: Sequence[MemberId], heard: Mapping[MemberId, Status], tag: bytes | None
    ) -> set[MemberId]:
        return {member for member in (*roster, self._members.me) if not _holds(heard[member], tag)}


def _holds(status: Status, tag: bytes | None) -> bool:
    return status.first is not None and status.first.holds and status.first.donor == tag


def _serves(status: Status, tag: bytes) -> bool:
    return _holds(status, tag) and status.first is not None and status.first.serves


def _few_lack(holders: int, everyone: int) -> bool:
    """Then no holder sends more than one model's size, which is less than the sum would."""
    return 2 * holders >= everyone
