"""Members that keep failing attempts are left out for a growing time."""

from collections.abc import Collection
from dataclasses import dataclass

from peerd.membership.seats import MemberId
from peerd.protocol.messages import MAX_REASON_CHARACTERS

FIRST_BAN_SECONDS = 10.0
MAX_BAN_SECONDS = 900.0
MAX_STRIKES = 9


@dataclass
class _Record:
    strikes: int = 0
    until: float = 0.0
    rounds: int = 0  # that it has yet to sit out
    reason: str = ""


class Penalties:
    def __init__(self) -> None:
        self._records: dict[MemberId, _Record] = {}

    def blame(self, members: Collection[MemberId], reason: str, now: float) -> None:
        for record in map(self._strike, sorted(members)):
            if record.strikes > 1:  # anyone may blink once
                seconds = min(FIRST_BAN_SECONDS * 2 ** (record.strikes - 2), MAX_BAN_SECONDS)
                record.until = now + seconds
                record.reason = f"for {seconds:.0f} s, since {reason}"[:MAX_REASON_CHARACTERS]

    def bar(self, members: Collection[MemberId], reason: str) -> None:
        """For a spoiled mean. That costs a round's training, which may outlast any ban by time."""
        for record in map(self._strike, sorted(members)):
            record.rounds = 2 ** (record.strikes - 1)
            record.reason = f"since {reason}"[:MAX_REASON_CHARACTERS]

    def credit(self, members: Collection[MemberId]) -> None:
        """These saw a round through."""
        for member, record in self._records.items():
            record.rounds = max(record.rounds - 1, 0)
            if member in members:
                record.strikes, record.until, record.rounds = record.strikes // 2, 0.0, 0

    def strikes(self, member: MemberId) -> int:
        return self._records[member].strikes if member in self._records else 0

    def shunned(self, now: float) -> dict[MemberId, str]:
        return {m: r.reason for m, r in self._records.items() if now < r.until or r.rounds}

    def _strike(self, member: MemberId) -> _Record:
        record = self._records.setdefault(member, _Record())
        record.strikes = min(record.strikes + 1, MAX_STRIKES)
        return record
