"""What the round machine shows of itself, for status and warnings."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from peerd.membership.seats import MemberId
from peerd.protocol.head import Head
from peerd.protocol.messages import Activity, Status


@dataclass(frozen=True)
class View:
    head: Head | None
    head_bytes: int
    finished: bool
    activity: Activity
    paused: bool
    trouble: Exception | None  # why a job failed here a short while ago
    statuses: Mapping[MemberId, Status]  # of all that run this task, this node included
    heard: Mapping[MemberId, Status]  # of the others, whatever task they run
    awaited: tuple[str, Set[MemberId]] | None  # what the attempt lacks, and from whom
    left_out: Mapping[MemberId, str]  # who is kept out of rosters, and why
    differences: Mapping[MemberId, str]  # whose model is not ours, and how
    statistics_roster: tuple[MemberId, ...] | None  # the only one that they may be summed with
    withholds_statistics: bool  # since the record of that roster was lost
    forgotten: int | None  # a round that this site was in and has no mark of
    lacks_source: bool  # no linked member holds one of the task's files
    task_conflict: bool  # a linked member runs another task of the same version
