"""Holding the next round back until this one's scores are in, so that all sites stop together."""

from peerd.protocol.head import Head

MAX_UNAWAITED_ROUNDS = 64


class ScoreGate:
    """After a wait in vain it lets ever more rounds pass, so a slow site costs the rest little."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._waiting: tuple[Head, float] | None = None
        self._skipped, self._open_until = 1, 0

    def holds(self, head: Head, now: float, *, always: bool = False) -> bool:
        """While this site has nothing else to wait for, and a figure is expected."""
        if head.round < self._open_until and not always:
            return False
        if self._waiting is None or self._waiting[0] != head:
            self._waiting = head, now
        if now - self._waiting[1] < self._patience:
            return True
        if head.round >= self._open_until:
            self._skipped = min(2 * self._skipped, MAX_UNAWAITED_ROUNDS)
            self._open_until = head.round + self._skipped
        return False

    def note_pooled(self) -> None:
        self._skipped, self._open_until = 1, 0
